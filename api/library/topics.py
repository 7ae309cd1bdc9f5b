"""`byway.say` and `byway.listen`: the bus, from Python."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from byway.client import bus
from byway.client.promises import Promise
from byway.library.context import current
from byway.library.handles import Handle
from byway.library.memory import in_step
from byway.library.options import Duration, seconds_in, text_in
from byway.protocol.errors import BywayError


def _scope() -> str | None:
    scope = current().scope
    return scope.match["task"] if scope else None


def say(topic: str, text: str, *, to: Handle[Any] | str | None = None) -> None:
    """To this run's listeners, or only to the task `to`. Outside a run, to whoever is listening."""
    if not isinstance(text, str):
        raise TypeError(f"byway.say takes text, not {type(text).__name__}; try json.dumps")
    addressee = to.id if isinstance(to, Handle) else to
    with current().session() as session:
        bus.say(session, text_in(topic), text.encode(errors="surrogateescape"), addressee, _scope())


def listen(topic: str, timeout: Duration | None = None) -> str:
    """The next message, or TimeoutError. It holds no slot, and a replay hears the same."""
    listening = Listening(topic, timeout)
    while listening.text is None:
        with listening.turn(in_background=False) as over:
            over.wait()
    return listening.text


class Listening:
    """A wait for one message, from plain or `async` code.

    A run's owner uses up a message for each request. So the request of a wait that is cancelled
    stays open, and the next wait on that topic takes it over.
    """

    def __init__(self, topic: str, timeout: Duration | None) -> None:
        if in_step.get():
            hint = "call it outside the step; what it hears is recorded anyway"
            raise BywayError("a step cannot listen, or a replay would hear that twice", hint)
        self._context, self._scope, self._topic = current(), _scope(), text_in(topic)
        self._due = None if timeout is None else time.monotonic() + seconds_in(timeout)
        in_run = self._scope or self._context.in_task  # Outside, every listener hears everything.
        self._left_open = self._context.open_listens[self._scope, topic] if in_run else deque()
        self.text: str | None = None

    @contextmanager
    def turn(self, *, in_background: bool) -> Iterator[Promise[None]]:
        """Wait for what this gives. Then there is a `text`, an exception, or another turn."""
        over, alarm = Promise[None](), None
        end = partial(over.keep, None)
        try:
            answer, is_own = self._left_open.popleft(), False
        except IndexError:
            answer, is_own = Promise(), True
        if is_own and in_background:
            threading.Thread(target=self._ask, args=[answer], daemon=True).start()
        elif is_own:
            self._ask(answer)
        elif self._due is not None:  # The owner knows only the time-out of the wait that asked.
            (alarm := threading.Timer(self._due - time.monotonic(), end)).start()
        answer.then(end)
        try:
            yield over
            if not answer.kept:
                raise self._silence()
        except BaseException:
            answer.forget(end)
            self._left_open.appendleft(answer)
            raise
        finally:
            if alarm:
                alarm.cancel()
        if isinstance(answer.value, Exception):
            raise answer.value
        if answer.value is None and is_own:
            raise self._silence()
        self.text = answer.value

    def _ask(self, answer: Promise[str | Exception | None]) -> None:
        try:
            with self._context.session() as session:
                speech = next(bus.listen(session, self._topic, self._due, self._scope), None)
            answer.keep(speech["text"].decode(errors="surrogateescape") if speech else None)
        except Exception as error:  # noqa: BLE001 - it is raised again in whoever waits
            answer.keep(error)

    def _silence(self) -> TimeoutError:
        return TimeoutError(f"nothing was said on {self._topic!r} in time")
