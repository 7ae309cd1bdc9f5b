"""Where this process stands: which node it talks to, and the task or scope that it is part of.

A warm interpreter starts each attempt with a new Context, and so does the child of a fork.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from byway.client.pipeline import Call, Pipeline
from byway.client.session import Session
from byway.files.home import Home, find_home
from byway.protocol.errors import BywayError
from byway.protocol.limits import INLINE_BYTES_MAX
from byway.protocol.text import printable

if TYPE_CHECKING:
    from byway.client.connection import Map
    from byway.client.promises import Promise
    from byway.library.code import Code

CODE_CHECK_SECONDS = 60.0  # After that long, `gc` might have taken code that no run uses.


def remark(message: str, hint: str = "") -> None:
    print(f"byway: {printable(message)}" + (f"\nhint: {hint}" if hint else ""), file=sys.stderr)


class Scope:
    """An open `byway.run`."""

    def __init__(self, match: Map) -> None:
        self.match = match
        self.unfinished: dict[Call, None] = {}


class Context:
    def __init__(self, *, in_task: bool | None = None) -> None:
        self.importing = ""  # The user's module, while a task loads it.
        self.main_scope: Scope | None = None  # Threads that the main one starts belong to it.
        # The answers that cancelled listens were waiting for, by scope and topic.
        self.open_listens: dict[tuple[str | None, str], deque[Promise[Any]]] = defaultdict(deque)
        self._in_task = in_task
        self._pipeline: Pipeline | None = None
        self._reached = False
        self._sent: dict[Code, float] = {}
        self._counts = Counter[str]()
        self._lock = threading.RLock()

    @cached_property
    def _home(self) -> Home:
        return find_home()

    @property
    def via(self) -> str:
        return self._home.via

    @property
    def in_task(self) -> bool:
        if self._in_task is None:
            self._in_task = Session(self._home, remark).in_task
        return self._in_task

    @property
    def scope(self) -> Scope | None:
        return None if self.in_task else own_scope.get() or self.main_scope

    def count(self, what: str) -> int:
        with self._lock:
            self._counts[what] += 1
            return self._counts[what]

    def _new_session(self) -> Session:
        if self.importing:
            raise BywayError(
                f"{self.importing} uses Byway as soon as it is imported, so every task would too",
                'put that part under `if __name__ == "__main__":`',
            )
        session = Session(self._home, remark, established=self._reached or self.in_task)
        with self._lock:
            if not (self._reached or self.in_task):
                session.ensure_daemon()
                session.connect()
                self._reached = True
        return session

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Each use has its own connection, so threads never wait for each other."""
        session = self._new_session()
        try:
            yield session
        finally:
            session.disconnect()

    def submit(self, spec: Map, owner: str = "") -> Call:
        with self._lock:
            self._pipeline = pipeline = self._pipeline or Pipeline(self._new_session())
        request: Map = {"spec": spec, "owner": owner}
        if scope := None if spec.get("scope") else self.scope:
            request["scope"] = scope.match["task"]
        call = pipeline.submit(request)
        if scope and not spec.get("detach"):
            scope.unfinished[call] = None
            call.ended.then(lambda: scope.unfinished.pop(call))
        return call

    def send_code(self, code: Code) -> None:
        if code not in self._sent or time.time() - self._sent[code] > CODE_CHECK_SECONDS:
            with self.session() as session:
                code.send(session)
            self._sent[code] = time.time()

    def store(self, content: bytes) -> Map:
        if len(content) <= INLINE_BYTES_MAX:
            return {"size": len(content), "inline": content}
        with self.session() as session:
            return session.upload_pieces(len(content), lambda at, size: content[at : at + size])

    def load(self, data: Map, holder: str = "") -> bytes:
        """From that node, or else from one of the calling task's cells."""
        if not data.get("blob"):
            return bytes(data.get("inline", b""))
        with self.session() as session:
            return b"".join(session.download(data, holder))

    def flush(self) -> None:
        """Returns once every task that was asked for is durable."""
        if self._pipeline:
            self._pipeline.flush()

    def close(self) -> None:
        self.flush()
        if self._pipeline:
            self._pipeline.close()
        self._pipeline = None


own_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)
_current = Context()


def current() -> Context:
    return _current


def renew(*, in_task: bool | None = None) -> Context:
    global _current
    _current = Context(in_task=in_task)
    return _current


atexit.register(lambda: _current.close())
os.register_at_fork(after_in_child=renew)
