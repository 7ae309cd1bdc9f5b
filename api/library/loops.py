"""Running an `async def` task to its end, under asyncio or trio."""

import inspect
import signal
from collections.abc import Callable, Coroutine
from typing import Any

from byway.library.errors import Cancelled


def loop_of(function: Callable[..., object]) -> str:
    """A guess from what its module imports, for a task with no `loop=`."""
    used = {
        getattr(thing, "__name__", "")
        for thing in inspect.unwrap(function).__globals__.values()
        if inspect.ismodule(thing)
    }
    return "trio" if "trio" in used and "asyncio" not in used else "asyncio"


def run_async(coroutine: Coroutine[Any, Any, object], loop: str) -> object:
    """A TERM becomes the loop's own kind of cancellation."""
    if loop == "trio":
        import trio

        async def under_trio() -> object:
            with trio.CancelScope() as scope:
                token = trio.lowlevel.current_trio_token()
                signal.signal(signal.SIGTERM, lambda *_: token.run_sync_soon(scope.cancel))
                return await coroutine
            raise Cancelled

        return trio.run(under_trio)
    import asyncio

    async def under_asyncio() -> object:
        task, stopped = asyncio.ensure_future(coroutine), []
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, lambda: stopped.append(task.cancel())
        )
        try:
            return await task
        except asyncio.CancelledError:
            if stopped:
                raise Cancelled from None
            raise

    return asyncio.run(under_asyncio())
