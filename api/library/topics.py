"""`byway.say` and `byway.listen`: the bus, from Python."""

import time
from typing import Any

from byway.client import bus
from byway.library.context import current
from byway.library.handles import Handle
from byway.library.options import Duration, seconds_in


def _scope() -> str | None:
    scope = current().scope
    return scope.match["task"] if scope else None


def say(topic: str, text: str, *, to: Handle[Any] | str | None = None) -> None:
    """To this run's listeners, or only to the task `to`. Outside a run, to whoever is listening."""
    addressee = to.id if isinstance(to, Handle) else to
    with current().session() as session:
        bus.say(session, topic, text.encode(errors="surrogateescape"), addressee, _scope())


def listen(topic: str, timeout: Duration | None = None) -> str:
    """The next message, or TimeoutError. It holds no slot, and a replay hears the same."""
    due = None if timeout is None else time.monotonic() + seconds_in(timeout)
    with current().session() as session:
        for speech in bus.listen(session, topic, due, _scope()):
            return str(speech["text"].decode(errors="surrogateescape"))
    raise TimeoutError(f"nothing was said on {topic!r} in time")
