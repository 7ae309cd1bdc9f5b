"""Saying and listening, in plain maps, from inside a run or from outside."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from byway.client.session import Session, new_nonce
from byway.protocol.errors import BywayError
from byway.protocol.limits import SPEECH_BYTES_MAX, TEXT_CHARS_MAX

if TYPE_CHECKING:
    from byway.client.connection import Map


def _topic(text: str) -> str:
    if not (text.isprintable() and 0 < len(text) <= TEXT_CHARS_MAX):
        raise BywayError(f"a topic has from 1 to {TEXT_CHARS_MAX} printable characters")
    return text


def say(session: Session, topic: str, text: bytes, to: str | None, scope: str | None) -> bool:
    """False if it was for whoever listens outside any run, and nobody does."""
    speech = {"topic": _topic(topic), "text": text}
    if len(text) > SPEECH_BYTES_MAX:
        hint = "pass larger things as a task's output or files"
        raise BywayError(f"the message is over the limit of {SPEECH_BYTES_MAX} bytes", hint)
    if to or scope or session.in_task:
        match = session.persist(lambda: _addressee(session, to)) if to else None
        request = {"kind": "speak", "nonce": new_nonce(), "speech": speech}
        session.call({**request, "to": match, "scope": scope})
        return True
    from byway.client.calls import on_every_node

    shout = {"kind": "ask", "query": {"kind": "shout", "speech": speech}}
    answers = on_every_node(session.home, lambda line, peer: line.call({**shout, "node": peer.id}))
    return any(reached and reached["listeners"] for _, reached in answers)


def _addressee(session: Session, text: str) -> Map:
    from byway.client.calls import find_task

    task = find_task(session.home, text)
    return {"task": task.task, "run": task.run, "owner": find_task(session.home, task.run).owner}


def listen(session: Session, topic: str, due: float | None, scope: str | None) -> Iterator[Map]:
    """Speeches, until the monotonic clock reaches `due`."""
    if not (scope or session.in_task):
        yield from _outside(session, _topic(topic), due)
        return
    request = {"kind": "listen", "topic": _topic(topic), "scope": scope}
    # Only the run's owner says that the time is up, so that a replay stops at the same message.
    while "speech" in (
        heard := session.call({**request, "nonce": new_nonce(), "timeout": _left(due)})
    ):
        yield heard["speech"]


def _left(due: float | None) -> float | None:
    return None if due is None else max(0.0, due - time.monotonic())


def _outside(session: Session, topic: str, due: float | None) -> Iterator[Map]:
    tuned = None

    def receive() -> Map:
        nonlocal tuned
        if (left := _left(due)) == 0:
            raise TimeoutError
        if (connection := session.connect()) is not tuned:
            connection.call({"kind": "tunein", "topic": topic})
            tuned = connection
        connection.set_timeout(left)
        return connection.receive()

    try:
        while True:
            yield session.persist(receive)["speech"]
    except TimeoutError:
        return
