"""Small decisions that a task's later attempts must make alike. Outside a task, none is kept."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import msgpack

from byway.client.cells import keep
from byway.library.context import current

T = TypeVar("T")

# A replay skips a step's function, so what that took of the counted cells would shift the rest.
in_step = ContextVar("in_step", default=False)


def is_remembering() -> bool:
    return current().in_task and not in_step.get()


def write(key: str, value: object, *, counted: bool = False) -> Any:
    """What the cell holds afterwards, which is the first value that it was ever given."""
    context = current()
    outcome = {"state": "succeeded", "value": context.store(msgpack.packb(value))}
    with context.session() as session:
        return _value_in(keep(session, key, {"outcome": outcome}, counted=counted)["value"])


def read_next(key: str) -> tuple[str, Any]:
    """This attempt's next cell of that name: its own key, and its value if it has one yet."""
    with current().session() as session:
        recall = keep(session, key, None, counted=True)
    return recall["key"], _value_in(recall["value"]) if "value" in recall else None


def recorded(key: str, decide: Callable[[], T]) -> T:
    """For a decision that takes time, and so is not even begun in a replay."""
    if not is_remembering():
        return decide()
    key, known = read_next(key)
    value: T = write(key, decide()) if known is None else known
    return value


def _value_in(cell: dict[str, Any]) -> Any:
    return msgpack.unpackb(current().load(cell["outcome"]["value"]))
