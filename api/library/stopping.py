"""TERM as an exception in the main thread, so that `finally` and sagas get their turn."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from byway.library.errors import Cancelled


def _raise(number: int, frame: object) -> None:
    raise Cancelled


@contextmanager
def _on_term(handler: object, *, instead_of: tuple[object, ...]) -> Iterator[None]:
    """A handler that the user has set is left alone."""
    before = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or before not in instead_of:
        yield
        return
    signal.signal(signal.SIGTERM, handler)  # type: ignore[arg-type]
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def cancellable() -> AbstractContextManager[None]:
    return _on_term(_raise, instead_of=(signal.SIG_DFL,))


def uncancellable() -> None:
    """TERM kills again."""
    if signal.getsignal(signal.SIGTERM) is _raise:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def shielded() -> Iterator[None]:
    """A TERM that comes within is raised afterwards. The KILL still comes when it is due."""
    heard: list[int] = []
    with _on_term(lambda number, frame: heard.append(number), instead_of=(_raise, signal.SIG_DFL)):
        yield
    if heard:
        raise Cancelled
