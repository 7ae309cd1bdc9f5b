"""Bulk bytes between nodes. The receiver pulls, a piece at a time, straight into a file.

So nothing piles up in memory, and an interrupted transfer goes on from the size of that file.
"""

import logging
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

import trio

from byway.daemon.cluster import Cluster
from byway.files.blobs import Blobs, size_of
from byway.files.home import Home, remove
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.limits import INLINE_BYTES_MAX
from byway.protocol.queries import Chunk, ReadBlob
from byway.protocol.tasks import Data

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
RETRY_SECONDS = 0.25

log = logging.getLogger(__name__)


async def until_it_works(action: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
    """For work that has been promised: wait out a full disk or a lost link."""
    reported = False
    while True:
        try:
            return await action(*arguments)
        except (OSError, Unreachable) as error:
            if isinstance(error, OSError) and not reported:
                reported = True
                log.warning("%s; trying until it works", error)
            await trio.sleep(RETRY_SECONDS)


def append(path: str, content: bytes) -> None:
    if content:
        with open(path, "ab") as file:
            file.write(content)


class Transfers:
    def __init__(self, home: Home, cluster: Cluster) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._cluster = cluster
        self._locks = weakref.WeakValueDictionary[str, trio.Lock]()

    async def seal(self, path: str) -> Data:
        if size_of(path) <= INLINE_BYTES_MAX:
            return self._blobs.seal(path)
        return await until_it_works(lambda: trio.to_thread.run_sync(self._blobs.seal, path))

    async def fetch(self, data: Data, holder: str) -> None:
        """Have the blob here, however long its holder is away."""

        async def attempt() -> None:
            await self._cluster.wait_for(holder)
            await self.pull(data, holder)

        if not self._blobs.has(data):
            await until_it_works(attempt)

    async def pull(self, data: Data, holder: str) -> None:
        partial = f"{self._home.spool}/{data.blob}.part"
        async with self._locks.setdefault(data.blob, trio.Lock()):
            await self.complete(data, holder, partial, lambda: None)
            remove(partial)

    async def complete(self, data: Data, holder: str, path: str, grew: Callable[[], None]) -> None:
        """Make the blob out of a file that holds the start of it."""
        for _ in range(2):  # A power cut may have spoilt what the file held.
            if self._blobs.has(data):
                return
            while (offset := size_of(path)) < data.size:
                chunk = await self._cluster.ask(holder, ReadBlob(data, offset), Chunk)
                if not chunk.content:
                    break
                append(path, chunk.content)
                grew()
            if await trio.to_thread.run_sync(self._blobs.seal, path) == data:
                return
            remove(path)
        raise BywayError(f"the blob {data.blob[:12]} does not match its hash where it is kept")
