"""What a task does itself, remembered across its attempts: steps, timers, the time and chance.

Outside a task nothing is remembered, so code that uses these can be unit-tested as it is.
"""

import hashlib
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from random import Random
from typing import Any, TypeVar, TypeVarTuple

import msgpack

from byway.client import cells
from byway.library import values
from byway.library.classes import Classes
from byway.library.context import current
from byway.library.errors import TaskLost, Unsendable
from byway.library.failures import account_of, failure_of, own_secrets
from byway.library.memory import write
from byway.library.options import Duration, seconds_in, text_in
from byway.protocol.cells import FACT

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def step(
    key: str, function: Callable[[*Arguments], T], /, *args: *Arguments, repeatable: bool = False
) -> T:
    """Call a function here, once. A later attempt gets what it returned.

    If it raises, that comes as a TaskFailed, then and in every replay. If an attempt is cut off
    in it, the next gets a TaskLost, unless it is `repeatable`.
    """
    context, name = current(), f"the step {text_in(key)!r}"
    if not context.in_task:
        outcome = _attempt(name, function, args, lambda content: {"inline": content})
    else:
        digest = _digest(function, args)
        with context.session() as session:
            earlier = cells.begin_step(session, key, digest, repeatable=repeatable)
        if earlier == cells.CUT_OFF:
            hint = "if it is safe to run twice, give it repeatable=True"
            raise TaskLost(name, "lost", "it began earlier and did not report back", hint=hint)
        if not (outcome := earlier or {}):
            outcome = _attempt(name, function, args, context.store)
            with context.session() as session:
                outcome = cells.end_step(session, key, digest, outcome)
    if outcome["state"] != "succeeded":
        node = os.environ.get("BYWAY_NODE", "")
        raise failure_of(name, outcome, lambda part: context.load(outcome.get(part, {})), node=node)
    result: T = values.decode(context.load(outcome["value"]), Classes(function))
    return result


def _attempt(
    name: str, function: Callable[..., object], args: Any, store: Callable[[bytes], Any]
) -> dict[str, Any]:
    try:
        payload, state = encode_result(function(*args), name), "succeeded"
    except Exception as error:  # noqa: BLE001 - it is recorded, and raised as a TaskFailed
        payload, state = msgpack.packb(account_of(error)), "failed"
    return {"state": state, "value": store(payload)}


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
    if not context.in_task:
        time.sleep(seconds)
        return
    with context.session() as session:
        cells.sleep(session, seconds)


def _fact(name: str, value: T) -> T:
    return write(FACT + name, value, counted=True) if current().in_task else value


def now() -> datetime:
    """The time in UTC. In a replay, the same call gives the same time."""
    return datetime.fromtimestamp(_fact("now", time.time()), UTC)


def random() -> Random:
    """A generator with a fresh seed. In a replay, the same call gives the same seed."""
    return Random(_fact("seed", os.urandom(32)))
