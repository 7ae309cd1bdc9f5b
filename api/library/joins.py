"""Waiting for several tasks: for all of them, or for the first."""

import hashlib
import queue
from collections.abc import Iterator, ValuesView
from functools import partial
from typing import Any, TypeVar, overload

from byway.library.handles import Handle, cancelling_on_interrupt
from byway.library.memory import recorded
from byway.protocol.cells import FACT

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")

_SEVERAL = (list, tuple, set, Iterator, ValuesView)


@overload
def join(a: Handle[A], /) -> tuple[A]: ...
@overload
def join(a: Handle[A], b: Handle[B], /) -> tuple[A, B]: ...
@overload
def join(a: Handle[A], b: Handle[B], c: Handle[C], /) -> tuple[A, B, C]: ...
@overload
def join(a: Handle[A], b: Handle[B], c: Handle[C], d: Handle[D], /) -> tuple[A, B, C, D]: ...
@overload
def join(
    a: Handle[A], b: Handle[B], c: Handle[C], d: Handle[D], e: Handle[E], /
) -> tuple[A, B, C, D, E]: ...
@overload
def join(
    a: Handle[A], b: Handle[B], c: Handle[C], d: Handle[D], e: Handle[E], f: Handle[F], /
) -> tuple[A, B, C, D, E, F]: ...
@overload
def join(*handles: Handle[T]) -> tuple[T, ...]: ...
def join(*handles: Handle[Any]) -> tuple[Any, ...]:
    """All results, in order. Every task ends first, and then the leftmost failure is raised."""
    _check("join", handles)
    with cancelling_on_interrupt(*handles):
        for handle in handles:
            handle._call.ended.wait()
    return tuple(handle.result() for handle in handles)


def first(*handles: Handle[T], cancel: bool = True) -> T:
    """The result of the first to succeed, after cancelling the rest. A replay has the same winner.

    If none succeeds, the leftmost failure is raised.
    """
    _check("first", handles)
    if not handles:
        raise ValueError("byway.first needs at least one handle")

    def race() -> int:
        ended = queue.SimpleQueue[int]()
        for index, handle in enumerate(handles):
            handle._call.ended.then(partial(ended.put, index))
        for _ in handles:
            if handles[index := ended.get()]._succeeded():
                return index
        handles[0].result()
        raise AssertionError("a task that did not succeed gave a result")

    # The winner goes by its work, not its place: the handles may come from a set.
    works = [handle._work for handle in handles]
    entrants = hashlib.sha256(" ".join(sorted(works)).encode()).hexdigest()[:24]

    def decide() -> tuple[str, int]:
        index = race()
        return works[index], works[:index].count(works[index])

    with cancelling_on_interrupt(*handles):
        work, copy = recorded(f"{FACT}race/{entrants}", decide)
    winner = [handle for handle in handles if handle._work == work][copy]
    for handle in handles if cancel else ():
        if handle is not winner:
            handle.cancel()
    return winner.result()


def _check(name: str, handles: tuple[object, ...]) -> None:
    for handle in handles:
        if not isinstance(handle, Handle):
            fix = "put * before it" if isinstance(handle, _SEVERAL) else "use .delegate(...)"
            raise TypeError(f"byway.{name} takes handles, not a {type(handle).__name__}; {fix}")
