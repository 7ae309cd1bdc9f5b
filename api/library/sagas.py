"""`byway.saga`: steps that are undone, last first, if the block fails or its task is stopped.

Each step and each compensation is a keyed child, so no replay repeats either. A compensation is
an `--undoes` child, which tells `byway resume` that its step has to be done afresh.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, ParamSpec, TypeVar

from byway.library import memory
from byway.library.code import locate
from byway.library.context import current
from byway.library.errors import TaskFailed
from byway.library.failures import account_of
from byway.library.handles import Handle
from byway.library.stopping import cancellable, shielded
from byway.library.tasks import Remote, TakesOne
from byway.protocol.text import clip

P = ParamSpec("P")
T = TypeVar("T")

NAME_CHARS_MAX = 100


class _Step(NamedTuple):
    key: str
    handle: Handle[Any]
    undo: Remote[Any, Any]


class Saga:
    def __init__(self) -> None:
        self._context = current()
        self._steps: list[_Step] = []
        # Set once it has begun to roll back, in any attempt: how many steps it had, and why.
        self._cell, self._given_up = "", None
        if self._context.in_task:
            self._cell, self._given_up = memory.read_next("saga")

    def step(
        self, do: Remote[P, T], undo: TakesOne[T, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run the task `do`, and give its result. To take it back, `undo` gets that result."""
        if not (isinstance(do, Remote) and isinstance(undo, Remote)):
            raise TypeError("a saga's step takes two tasks: one that does, and one that undoes")
        # A compensation that cannot start must come to light before there is anything to undo.
        locate(undo.function)
        undo._encode((None,), {})
        if self._given_up and len(self._steps) >= self._given_up[0]:
            raise self._earlier_failure()
        work = f"{do.function.__name__[:NAME_CHARS_MAX]}/{do._encode(args, kwargs)[2][:12]}"
        key = do.given.get("key") or f"{work}/{self._context.count(work)}"
        with shielded():  # A step must not start without being on the list.
            more = {"key": key} if self._context.in_task else {}
            handle = do._start(do._order(), args, kwargs, more)
            self._steps.append(_Step(key, handle, undo))
        return handle.result()

    def _earlier_failure(self) -> TaskFailed:
        assert self._given_up
        hint = "`byway resume` does the undone steps afresh"
        message = f"an earlier attempt rolled it back, after {self._given_up[1]}"
        return TaskFailed("the saga", "failed", message, hint=hint)

    def _roll_back(self, error: BaseException) -> None:
        """It stops at a compensation that fails, since the steps before may be needed by that."""
        in_task = self._context.in_task
        if in_task and not self._given_up:
            why = clip(account_of(error)["summary"], 500)
            memory.write(self._cell, [len(self._steps), why])
        for key, handle, undo in reversed(self._steps):
            if handle._succeeded():
                more = {"undoes": key, "key": f"undo/{key}"[-256:]} if in_task else {}
                undo._start(undo._order(), (handle.result(),), {}, more).result()


@contextmanager
def saga() -> Iterator[Saga]:
    """`with byway.saga() as trip:`, and then `trip.step(book, refund, ...)` for each step."""
    with cancellable():
        this = Saga()
        try:
            yield this
            if this._given_up:
                raise this._earlier_failure()
        except BaseException as error:
            with shielded():
                this._roll_back(error)
            raise
