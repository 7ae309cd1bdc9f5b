"""Bulk bytes between nodes. The receiver pulls, a few pieces ahead, straight into a file.

So nothing piles up in memory, and an interrupted transfer goes on from the size of that file.
"""

import logging
import weakref
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing
from functools import partial
from typing import TypeVar, TypeVarTuple

import trio

from byway.daemon.cluster import Cluster
from byway.files.blobs import Blobs, size_of
from byway.files.home import Home, remove
from byway.files.repair import discard_damage
from byway.files.staging import Inflow
from byway.files.trees import Corrupt, files_of, pages_of, read_blobs, verified
from byway.journal.writer import CannotWrite
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.limits import CHUNK_BYTES, INLINE_BYTES_MAX
from byway.protocol.parcels import parcels, unparcel
from byway.protocol.queries import Chunk, Done, ReadBlob, ReadBlobs, Recheck
from byway.protocol.tasks import Data
from byway.protocol.trees import check_manifest_size

T = TypeVar("T")
Read = TypeVar("Read", ReadBlob, ReadBlobs)
Arguments = TypeVarTuple("Arguments")
RETRY_SECONDS = 0.25
PAGES_AT_ONCE_MAX = 128  # Their small files share a flush.
READS_AHEAD_MAX = 4  # For one transfer, so that the link stays busy while a piece is stored.

log = logging.getLogger(__name__)


async def until_it_works(action: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
    """For work that has been promised: wait out a full disk or a lost link."""
    reported = False
    while True:
        try:
            return await action(*arguments)
        except (OSError, CannotWrite, Unreachable) as error:
            if not (isinstance(error, Unreachable) or reported):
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
        self._locks = weakref.WeakValueDictionary[Data, trio.Lock]()

    async def seal(self, path: str) -> Data:
        if size_of(path) <= INLINE_BYTES_MAX:
            return self._blobs.seal(path)
        return await until_it_works(lambda: trio.to_thread.run_sync(self._blobs.seal, path))

    async def fetch(self, data: Data, holder: str) -> None:
        """Have the blob here, however long its holder is away."""

        async def attempt() -> None:
            await self._cluster.wait_for(holder)
            try:
                await self.pull(data, holder)
            except Unreachable:
                raise
            except BywayError:
                # Or the holder would go on telling its clients that it needs no new copy.
                await self._cluster.ask(holder, Recheck(data), Done)
                raise

        if not self._blobs.has(data):
            await until_it_works(attempt)

    async def recheck(self, data: Data) -> Done:
        await trio.to_thread.run_sync(discard_damage, self._blobs, data)
        return Done()

    async def pull(self, data: Data, holder: str, spare: int = 0) -> None:
        """Have the blob here; or, for a tree, all of its blobs.

        Given `spare`, it raises NoRoom rather than leave fewer bytes than that free.
        """
        async with self._locks.setdefault(data, trio.Lock()):
            if not self._blobs.lacking([data]):
                return
            if data.tree:
                await self._pull_tree(data, holder, spare)
                return
            self._check_room([data], spare)
            part = f"{self._home.spool}/{data.blob}.part"
            await self.complete(data, holder, part, lambda: None)
            remove(part)

    async def _pull_tree(self, tree: Data, holder: str, spare: int) -> None:
        check_manifest_size(tree.size)
        pieces = [
            (await self._cluster.ask(holder, ReadBlob(tree, offset), Chunk)).content
            for offset in range(0, tree.size, CHUNK_BYTES)
        ]
        root = b"".join(verified(tree, pieces))
        pages = pages_of(root)
        await self._pull_all(pages, holder, spare)
        for start in range(0, len(pages), PAGES_AT_ONCE_MAX):
            contents = read_blobs(pages[start : start + PAGES_AT_ONCE_MAX], self._blobs)
            files = [data for page in contents for data in files_of(b"".join(page))]
            await self._pull_all(files, holder, spare)
        await trio.to_thread.run_sync(self._blobs.put_root, root)

    def _check_room(self, blobs: list[Data], spare: int) -> None:
        if spare:
            self._blobs.check_room(blobs, spare)

    async def _pull_all(self, blobs: list[Data], holder: str, spare: int) -> None:
        lacking = await trio.to_thread.run_sync(self._blobs.lacking, blobs)
        self._check_room(lacking, spare)
        if small := [data for data in lacking if data.size <= CHUNK_BYTES]:
            await self._pull_small(small, holder)
        for data in lacking:
            if data.size > CHUNK_BYTES:
                await self.pull(data, holder)

    async def _pull_small(self, blobs: list[Data], holder: str) -> None:
        staging = self._blobs.staging()

        async def take(read: ReadBlobs, joined: bytes) -> None:
            contents = unparcel(read.blobs, joined)
            await trio.to_thread.run_sync(self._blobs.stage, staging, read.blobs, contents)

        try:
            await self._read_ahead(holder, map(ReadBlobs, parcels(blobs)), take)
        finally:
            with trio.CancelScope(shield=True):  # What has come need not come again.
                await trio.to_thread.run_sync(staging.commit)

    async def complete(self, data: Data, holder: str, path: str, grew: Callable[[], None]) -> None:
        """Make the blob out of a file that holds the start of it."""
        for _ in range(2):  # A power cut may have spoilt what the file held.
            if self._blobs.has(data):
                return
            short = size_of(path) < data.size
            known = await self._pull_rest(data, holder, path, grew) if short else None
            seal = partial(self._blobs.seal, path, as_blob=True, known=known)
            if await trio.to_thread.run_sync(seal) == data:
                return
            remove(path)
        raise Corrupt(data)

    async def _pull_rest(
        self, data: Data, holder: str, path: str, grew: Callable[[], None]
    ) -> Data | None:
        async def take(_: ReadBlob, piece: bytes) -> None:
            await trio.to_thread.run_sync(inflow.add, piece)
            grew()

        with closing(Inflow(path)) as inflow:
            offsets = range(inflow.size, data.size, CHUNK_BYTES)
            await self._read_ahead(holder, (ReadBlob(data, offset) for offset in offsets), take)
        return inflow.content

    async def _read_ahead(
        self, holder: str, reads: Iterable[Read], take: Callable[[Read, bytes], Awaitable[None]]
    ) -> None:
        """The answers are taken in order, and one at a time. The first failure ends it all."""
        room = trio.Semaphore(READS_AHEAD_MAX)
        scope = trio.CancelScope()
        failures: list[Exception] = []  # Raised bare, since callers expect no group.

        async def carry(read: Read, turn: trio.Event, taken: trio.Event) -> None:
            try:
                chunk = await self._cluster.ask(holder, read, Chunk)
                await turn.wait()
                await take(read, chunk.content)
            except (BywayError, OSError) as error:
                failures.append(error)
                scope.cancel()
            else:
                taken.set()
                room.release()

        turn = trio.Event()
        turn.set()
        with scope:
            async with trio.open_nursery() as nursery:
                for read in reads:
                    await room.acquire()
                    nursery.start_soon(carry, read, turn, turn := trio.Event())
        if failures:
            raise failures[0]
