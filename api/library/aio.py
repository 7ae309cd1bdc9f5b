"""The calls that wait, for `async` code under asyncio or trio. A Handle is awaited as it is."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar, TypeVarTuple, overload

from byway.client.promises import in_thread
from byway.library import durable, joins, topics
from byway.library.handles import Handle
from byway.library.joins import A, B, C, D, E, F
from byway.library.options import Duration
from byway.library.tasks import TakesOne, TakesTwo

P = ParamSpec("P")
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def _awaitable(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(lambda: function(*args, **kwargs))

    return twin


say = _awaitable(topics.say)
sleep = _awaitable(durable.sleep)


@overload
async def join(a: Handle[A], /) -> tuple[A]: ...
@overload
async def join(a: Handle[A], b: Handle[B], /) -> tuple[A, B]: ...
@overload
async def join(a: Handle[A], b: Handle[B], c: Handle[C], /) -> tuple[A, B, C]: ...
@overload
async def join(a: Handle[A], b: Handle[B], c: Handle[C], d: Handle[D], /) -> tuple[A, B, C, D]: ...
@overload
async def join(
    a: Handle[A], b: Handle[B], c: Handle[C], d: Handle[D], e: Handle[E], /
) -> tuple[A, B, C, D, E]: ...
@overload
async def join(
    a: Handle[A], b: Handle[B], c: Handle[C], d: Handle[D], e: Handle[E], f: Handle[F], /
) -> tuple[A, B, C, D, E, F]: ...
@overload
async def join(*handles: Handle[T]) -> tuple[T, ...]: ...
async def join(*handles: Handle[Any]) -> tuple[Any, ...]:
    return await in_thread(lambda: joins.join(*handles))


async def first(*handles: Handle[T], cancel: bool = True) -> T:
    return await in_thread(lambda: joins.first(*handles, cancel=cancel))


@overload
async def map(task: TakesOne[A, T], items: Iterable[A], /) -> list[T]: ...
@overload
async def map(task: TakesTwo[A, B, T], items: Iterable[A], more: Iterable[B], /) -> list[T]: ...
async def map(task: Any, *columns: Iterable[Any]) -> list[Any]:
    return list(await in_thread(lambda: task.map(*columns)))


@overload
async def step(
    key: str,
    function: Callable[[*Arguments], Awaitable[T]],
    /,
    *args: *Arguments,
    repeatable: bool = False,
) -> T: ...
@overload
async def step(
    key: str, function: Callable[[*Arguments], T], /, *args: *Arguments, repeatable: bool = False
) -> T: ...
async def step(
    key: str, function: Callable[[*Arguments], Any], /, *args: *Arguments, repeatable: bool = False
) -> Any:
    """A plain function runs in a thread, and an `async def` in the caller's loop."""
    this = durable.Step(key, function, args)

    def call() -> Awaitable[object] | None:
        """A plain function's step is recorded even if the caller is no longer waiting."""
        if this.begin(repeatable=repeatable):
            with this.calling():
                if inspect.isawaitable(result := function(*args)):
                    return result
                this.note(result)
        this.end()
        return None

    if awaitable := await in_thread(call):
        with this.calling():
            this.note(await awaitable)
        await in_thread(this.end)
    return await in_thread(this.result)


async def listen(topic: str, timeout: Duration | None = None) -> str:
    """If this is cancelled, the message that it was waiting for goes to the next listen."""
    listening = topics.Listening(topic, timeout)
    while listening.text is None:
        with listening.turn(in_background=True) as over:
            await over.arrival()
    return listening.text
