"""`byway.run`: one run for all that a block of a program delegates."""

from __future__ import annotations

import threading
from types import TracebackType
from typing import Self, Unpack

from byway.client.promises import in_thread
from byway.client.session import new_nonce
from byway.library.context import Scope, current, own_scope
from byway.library.failures import account_of
from byway.library.options import RunOptions, add_policies, read_options, text_in
from byway.protocol.errors import BywayError
from byway.protocol.limits import LOST_AFTER_SECONDS_ONCE_ONLY, TEXT_CHARS_MAX
from byway.protocol.text import clip


class Run:
    """Leaving the block waits for its tasks. Leaving it by an exception cancels them.

    Inside a task or another run, there is one run already, and this adds nothing.
    """

    def __init__(self, name: str, options: RunOptions, *, joins: bool = False) -> None:
        self._joins = joins  # Whether the run of the main thread will do.
        self._name = text_in(name)
        self._options = read_options(options, RunOptions)
        self._scope: Scope | None = None
        self.id = ""  # For `gather`. Empty if it was opened inside a task or another run.

    def _open(self) -> None:
        context = current()
        if context.in_task or own_scope.get() or (self._joins and context.scope):
            return
        spec = {**self._options, "argv": [self._name.encode()], "name": self._name, "scope": True}
        if context.via:
            spec.setdefault("lost_after", LOST_AFTER_SECONDS_ONCE_ONLY)
        add_policies(spec)
        call = context.submit(spec, spec.pop("owner", ""))
        if not (match := call.located.get()):
            refusal = call.ended.get()
            raise BywayError(refusal["message"], refusal.get("hint", ""))
        self._scope, self.id = Scope(match), match["run"]

    def _enter(self) -> Self:
        if self._scope:
            own_scope.set(self._scope)
            if threading.current_thread() is threading.main_thread():
                current().main_scope = self._scope
        return self

    def _leave(self) -> None:
        if self._scope:
            own_scope.set(None)
            if current().main_scope is self._scope:
                current().main_scope = None

    def _close(self, error: BaseException | None) -> None:
        if not (scope := self._scope):
            return
        try:
            for call in [] if error else list(scope.unfinished):
                call.ended.wait()
            current().flush()
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            request = {"kind": "cancel", "match": scope.match}
            if not isinstance(error, KeyboardInterrupt):
                summary = clip(account_of(error)["summary"], TEXT_CHARS_MAX) if error else ""
                request.update(kind="dissolve", nonce=new_nonce(), error=summary)
            with current().session() as session:
                session.call(request)

    def __enter__(self) -> Self:
        self._open()
        return self._enter()

    def __exit__(
        self, kind: object, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self._leave()
        self._close(_unless_clean_exit(error))

    async def __aenter__(self) -> Self:
        await in_thread(self._open)
        return self._enter()

    async def __aexit__(
        self, kind: object, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self._leave()
        try:
            for call in list(self._scope.unfinished) if self._scope and not error else ():
                await call.ended.arrival()
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            self._close(_unless_clean_exit(error))  # Brief, and must happen even when cancelled.


def _unless_clean_exit(error: BaseException | None) -> BaseException | None:
    return None if isinstance(error, SystemExit) and not error.code else error


def run(name: str, **options: Unpack[RunOptions]) -> Run:
    """`with byway.run(name):` makes one run, where each call would otherwise be its own."""
    return Run(name, options)
