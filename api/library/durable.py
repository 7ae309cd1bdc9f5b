"""What a task does itself, remembered across its attempts: steps, timers, the time and chance.

Outside a task nothing is remembered, so code that uses these can be unit-tested as it is.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

import msgpack

from byway.client import cells
from byway.library import values
from byway.library.classes import Classes
from byway.library.context import current
from byway.library.errors import TaskLost, Unsendable
from byway.library.failures import account_of, failure_of, own_secrets
from byway.library.memory import in_step, is_remembering, write
from byway.library.options import Duration, seconds_in, text_in
from byway.protocol.cells import FACT

if TYPE_CHECKING:
    from byway.client.connection import Map

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def step(
    key: str, function: Callable[[*Arguments], T], /, *args: *Arguments, repeatable: bool = False
) -> T:
    """Call a function here, once. A later attempt gets what it returned.

    If it raises, that comes as a TaskFailed, then and in every replay. If an attempt is cut off
    in it, the next gets a TaskLost, unless it is `repeatable`.
    """
    if any(map(inspect.iscoroutinefunction, (function, getattr(function, "function", None)))):
        raise TypeError("byway.step cannot wait for an `async def`; use `await byway.aio.step`")
    this = Step(key, function, args)
    if this.begin(repeatable=repeatable):
        with this.calling():
            this.note(function(*args))
    this.end()
    result: T = this.result()
    return result


class Step:
    """All of a step but the call itself, which may be plain or awaited."""

    def __init__(self, key: str, function: Callable[..., object], args: tuple[object, ...]) -> None:
        if not callable(function):
            kind = type(function).__name__
            raise TypeError(f"a step takes a function and then its arguments, not a {kind}")
        self._context = current()
        self._key = text_in(key)
        self._name = f"the step {key!r}"
        self._classes = Classes(inspect.unwrap(function))
        self._digest = _digest(function, args) if self._context.in_task else ""
        self._outcome: Map = {}
        self._state, self._payload = "", b""

    def begin(self, *, repeatable: bool) -> bool:
        """Whether the function is to be called."""
        if self._context.in_task:
            with self._context.session() as session:
                earlier = cells.begin_step(session, self._key, self._digest, repeatable=repeatable)
            if earlier == cells.CUT_OFF:
                message = "it began earlier and did not report back"
                hint = "if it is safe to run twice, give it repeatable=True"
                raise TaskLost(self._name, "lost", message, hint=hint)
            self._outcome = earlier or {}
        return not self._outcome

    def note(self, result: object) -> None:
        self._state, self._payload = "succeeded", encode_result(result, self._name)

    @contextmanager
    def calling(self) -> Iterator[None]:
        token = in_step.set(True)
        try:
            yield
        except Exception as error:  # noqa: BLE001 - it is recorded, and raised as a TaskFailed
            self._state, self._payload = "failed", msgpack.packb(account_of(error))
        finally:
            in_step.reset(token)

    def end(self) -> None:
        if self._outcome:
            return
        if not self._context.in_task:
            self._outcome = {"state": self._state, "value": {"inline": self._payload}}
            return
        outcome = {"state": self._state, "value": self._context.store(self._payload)}
        with self._context.session() as session:
            self._outcome = cells.end_step(session, self._key, self._digest, outcome)

    def result(self) -> Any:
        """The one that counts, as every attempt sees it."""
        outcome, load = self._outcome, self._context.load
        if outcome["state"] != "succeeded":
            node = os.environ.get("BYWAY_NODE", "")
            raise failure_of(self._name, outcome, lambda it: load(outcome.get(it, {})), node=node)
        return values.decode(load(outcome["value"]), self._classes)


def encode_result(value: object, name: str) -> bytes:
    payload = values.encode(value, f"the result of {name}")
    if any(secret in payload for secret in own_secrets()):
        raise Unsendable(f"the result of {name} holds a secret's value, and would be journalled")
    return payload


def _digest(function: Callable[..., object], args: tuple[object, ...]) -> str:
    """Of the arguments that could be sent. A step may also take a connection, say."""
    digests = [getattr(function, "__qualname__", "")]
    for value in args:
        try:
            digests.append(values.encode_arguments({"": value}, "")[1])
        except Unsendable:
            digests.append("")
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def sleep(duration: Duration) -> None:
    """Wait without holding a slot. A later attempt waits only for what is left."""
    context, seconds = current(), seconds_in(duration)
    if not is_remembering():
        time.sleep(seconds)
        return
    with context.session() as session:
        cells.sleep(session, seconds)


def _fact(name: str, value: T) -> T:
    return write(FACT + name, value, counted=True) if is_remembering() else value


def now() -> datetime:
    """The time in UTC. In a replay, the same call gives the same time."""
    return datetime.fromtimestamp(_fact("now", time.time()), UTC)


def random() -> Random:
    """A generator with a fresh seed. In a replay, the same call gives the same seed."""
    return Random(_fact("seed", os.urandom(32)))
