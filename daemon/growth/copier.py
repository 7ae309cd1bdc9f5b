"""The sponsor's copy of one borrowed node, kept up for as long as that is there.

Records go to a journal of their own, and never wait for blobs. Those go among the sponsor's own,
held by their runs, so `gc` treats them like any others.
"""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial

import trio
from trio.to_thread import run_sync

from byway.daemon.cluster import Cluster
from byway.daemon.engine import Engine
from byway.daemon.transfers import Transfers, until_it_works
from byway.files.home import Home
from byway.journal.copies import Copy
from byway.journal.writer import Journal
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.growth import SETTLED_ASKED_MAX, ReadSettled, ReadTail, Settled, Tail
from byway.protocol.records import Record, Row, Shelf, blobs_named, decode_body
from byway.protocol.tasks import Data

PAUSE_SECONDS = 0.25  # Between looks at a node that had no more, and so the most that is not seen.
# What an inbound Offer or Result names is at its sender, and may never come to this node.
_NAMING = {"submit", "offer", "result", "settle", "mark", "remember", "plant"}
_NOT_ITS_OWN = {("offer", "in"), ("result", "in")}

log = logging.getLogger(__name__)


class Copier:
    def __init__(
        self, home: Home, engine: Engine, cluster: Cluster, transfers: Transfers, node: str
    ) -> None:
        self.tail: Tail | None = None  # The latest.
        self.worked = False
        self.whole = False
        self.scope = trio.CancelScope()
        self._home = home
        self._engine = engine
        self._cluster = cluster
        self._transfers = transfers
        self._node = node
        self._runs: set[str] = set()
        self._disk = trio.Lock()
        self._grew = trio.Event()

    async def run(self, name: str, query: Callable[[int], ReadTail]) -> None:
        """Until the copy is whole, or the node is revoked."""
        try:
            with self.scope:
                opening = partial(run_sync, Copy, self._home, self._node, name)
                with closing(await until_it_works(opening)) as copy:
                    if not copy.extent.whole:
                        async with trio.open_nursery() as nursery:
                            nursery.start_soon(self._follow_blobs, copy)
                            await until_it_works(partial(self._follow_records, copy, query))
                    self.whole = True
        except* BywayError as errors:
            if self._node not in self._cluster.revocations:
                log.error("%s is no longer being copied: %s", name, errors.exceptions[0])

    async def _follow_records(self, copy: Copy, query: Callable[[int], ReadTail]) -> None:
        await self._cluster.wait_for(self._node)
        while not (self.tail and self.tail.final):
            tail = await self._cluster.ask(self._node, query(copy.extent.position), Tail)
            if tail.records or tail.open_runs != copy.extent.open_runs:
                await self._enter_runs({record.run for record in tail.records})
                async with self._disk:
                    await run_sync(copy.extend, tail)
            self.worked |= any(record.kind == "accept" for record in tail.records)
            self.tail = tail
            if tail.records or tail.final:
                self._grew.set()
            if not (tail.more or tail.final):
                await trio.sleep(PAUSE_SECONDS)

    async def _enter_runs(self, runs: set[str]) -> None:
        """In the sponsor's own journal, and first, so that no copied record can be overlooked."""
        node = self._node
        rows = [Row(Shelf.COPIES, f"{r}/{node}", node.encode(), run=r) for r in runs - self._runs]
        await self._shelve(rows)
        self._runs |= runs

    async def _shelve(self, rows: list[Row]) -> None:
        if rows:
            await self._engine.between_steps(partial(_commit, rows=rows))

    async def _follow_blobs(self, copy: Copy) -> None:
        while True:
            self._grew = trio.Event()
            final = bool(self.tail and self.tail.final)
            async with self._disk:
                page = await run_sync(copy.unexamined)
            if not (page.records or final):
                await self._grew.wait()
                continue
            await until_it_works(partial(self._bring, page.records))
            whole = final and not page.more
            async with self._disk:
                await until_it_works(
                    partial(run_sync, partial(copy.mark, page.position, whole=whole))
                )
            if whole:
                return

    async def _bring(self, records: list[Record]) -> None:
        await self._cluster.wait_for(self._node)
        named: dict[tuple[str, Data], None] = {
            (record.run, data): None
            for record in records
            if record.kind in _NAMING and (record.kind, record.direction) not in _NOT_ITS_OWN
            for data in blobs_named(decode_body(record.body))
        }
        rows = [
            Row(Shelf.HOLDS, f"{run}/{data.blob}/{data.tree}", encode(data), run=run)
            for run, data in named
        ]
        await self._shelve(rows)
        for data in dict.fromkeys(data for _, data in named):
            await self._pull(data)
        tasks = [record.task for record in records if record.kind == "settle"]
        while tasks:
            query = ReadSettled(tasks[:SETTLED_ASKED_MAX])
            answer = await self._cluster.ask(self._node, query, Settled)
            await self._shelve(answer.rows)
            del tasks[: answer.count]

    async def _pull(self, data: Data) -> None:
        try:
            await self._transfers.pull(data, self._node)
        except Unreachable:
            raise
        except BywayError as error:
            if self._node in self._cluster.revocations:
                raise
            log.warning("a borrowed node's blob is not copied: %s", error.message)


def _commit(journal: Journal, rows: list[Row]) -> None:
    journal.commit([], rows, None)
