"""A value that another thread will give, and that plain code, asyncio and trio can all wait for."""

import contextvars
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_lock = threading.RLock()  # Held only for an instant, so one serves all.


class Promise(Generic[T]):
    __slots__ = ("_callbacks", "kept", "value")
    value: T

    def __init__(self) -> None:
        self.kept = False
        self._callbacks: list[Callable[[], object]] = []

    def keep(self, value: T) -> None:
        with _lock:
            if self.kept:
                return
            self.value, self.kept = value, True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def then(self, callback: Callable[[], object]) -> None:
        with _lock:
            if not self.kept:
                self._callbacks.append(callback)
                return
        callback()

    def forget(self, callback: Callable[[], object]) -> None:
        with _lock, suppress(ValueError):
            self._callbacks.remove(callback)

    def wait(self, seconds: float | None = None) -> bool:
        if not self.kept:
            (gate := threading.Lock()).acquire()
            self.then(gate.release)
            try:
                gate.acquire(timeout=-1 if seconds is None else max(0.0, seconds))
            finally:
                self.forget(gate.release)
        return self.kept

    def get(self) -> T:
        self.wait()
        return self.value

    async def arrival(self) -> T:
        trio = sys.modules.get("trio")
        if trio and trio.lowlevel.in_trio_task():
            event, soon = trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
        else:
            import asyncio

            event, soon = asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has just ended.
                soon(event.set)

        self.then(wake)
        try:
            await event.wait()
        finally:
            self.forget(wake)
        return self.value


async def in_thread(action: Callable[[], T]) -> T:
    """If the caller is cancelled, the action is left to end by itself."""
    done = Promise[tuple[T] | BaseException]()

    def work() -> None:
        try:
            done.keep((action(),))
        except BaseException as error:  # noqa: BLE001 - it is raised again in the caller
            done.keep(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    if isinstance(outcome := await done.arrival(), BaseException):
        raise outcome
    return outcome[0]
