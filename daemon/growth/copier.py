"""The sponsor's copy of one borrowed node, kept up for as long as that is there.

Records go to a journal of their own, and never wait for blobs. Those go among the sponsor's own,
held by their runs, so `gc` treats them like any others. Until one has come, the copy owes it.
"""

import logging
import os
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial

import trio
from trio.to_thread import run_sync

from byway.daemon.cluster import Cluster
from byway.daemon.engine import Engine
from byway.daemon.transfers import Transfers, until_it_works
from byway.files.home import Home
from byway.journal.copies import Copy, Debt
from byway.journal.writer import Journal
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.growth import SETTLED_ASKED_MAX, ReadSettled, ReadTail, Settled, Tail
from byway.protocol.records import Record, Row, Shelf, blobs_named, decode_body
from byway.protocol.tasks import Data
from byway.protocol.text import plural, printable

PAUSE_SECONDS = 0.25  # Between looks at a node that had no more, and so the most that is not seen.
RETRY_SECONDS = 5.0
SMALL_BYTES_MAX = 4 << 20  # Larger blobs, and trees, wait in a line of their own.
DEBTS_AT_ONCE_MAX = 256
SPARED_BYTES_MAX = 1 << 30  # No copy takes the last tenth of the sponsor's disk, or this.
_NAMING = {"submit", "offer", "result", "settle", "mark", "remember", "plant"}
# What these name is at their sender, and may never come to this node.
_NOT_ITS_OWN = {("offer", "in"), ("result", "in")}

log = logging.getLogger(__name__)


class Copier:
    def __init__(
        self, home: Home, engine: Engine, cluster: Cluster, transfers: Transfers, node: str
    ) -> None:
        self.tail: Tail | None = None  # The latest.
        self.worked = False
        self.done = False  # The node has handed over,
        self.skipped: set[Debt] = set()  # but for these, as for lack of room.
        self.scope = trio.CancelScope()
        self._home = home
        self._engine = engine
        self._cluster = cluster
        self._transfers = transfers
        self._node = node
        self._problem = ""
        self._said: set[str] = set()
        self._runs: set[str] = set()
        self._small, self._large = deque[Debt](), deque[Debt]()
        self._disk = trio.Lock()
        self._grew = trio.lowlevel.ParkingLot()

    @property
    def holdup(self) -> str:
        """For people."""
        if self.skipped:
            return f"{plural(len(self.skipped), 'blob')} of it cannot be copied: {self._problem}"
        if self.tail and self.tail.final and not self._problem:
            return "its last output and files are being copied"
        return self._problem and f"it cannot be copied: {self._problem}"

    async def run(self, name: str, query: Callable[[int], ReadTail]) -> None:
        """Until the node has handed over, or this is cancelled."""
        with self.scope:
            while not self.done:
                try:
                    await self._copy(name, query)
                except* BywayError as errors:
                    if self._node not in self._cluster.revocations:
                        self._complain(f"{name} cannot be copied", errors.exceptions[0])
                    await trio.sleep(RETRY_SECONDS)

    def _complain(self, what: str, error: Exception) -> None:
        self._problem = printable(getattr(error, "strerror", None) or str(error))
        if what not in self._said:
            self._said.add(what)
            log.warning("%s: %s", what, self._problem)

    async def _copy(self, name: str, query: Callable[[int], ReadTail]) -> None:
        opening = partial(run_sync, Copy, self._home, self._node, name)
        with closing(await until_it_works(opening)) as copy:
            self.skipped, self._small, self._large = set(), deque(), deque()
            self._line_up(await run_sync(copy.debts))
            async with trio.open_nursery() as nursery:
                # To the very end, since a node that is not asked takes its sponsor for gone.
                nursery.start_soon(until_it_works, self._follow_records, copy, query)
                async with trio.open_nursery() as pullers:
                    pullers.start_soon(self._follow_blobs, copy, self._small)
                    pullers.start_soon(self._follow_blobs, copy, self._large)
                await self._pay(copy, list(self.skipped))
                nursery.cancel_scope.cancel()
        self.done = True

    async def _follow_records(self, copy: Copy, query: Callable[[int], ReadTail]) -> None:
        await self._cluster.wait_for(self._node)
        retry_at = trio.current_time() + RETRY_SECONDS
        while True:
            tail = await self._cluster.ask(self._node, query(copy.extent.position), Tail)
            debts, extent = _debts_in(tail.records), copy.extent
            if tail.records or (tail.final, tail.open_runs) != (extent.final, extent.open_runs):
                await self._enter(tail.records, debts)
                async with self._disk:
                    await run_sync(copy.extend, tail, debts)
            self.worked |= any(record.kind == "accept" for record in tail.records)
            self.tail = tail
            if trio.current_time() >= retry_at and not (tail.final or self._large):
                retry_at = trio.current_time() + RETRY_SECONDS
                debts += self.skipped
            self._line_up(debts)
            self._problem = self._problem if self.skipped else ""
            if not tail.more:
                await trio.sleep(PAUSE_SECONDS)

    async def _enter(self, records: list[Record], debts: list[Debt]) -> None:
        """In the sponsor's own journal, and first, so that no copied record can be overlooked."""
        node, runs = self._node, {record.run for record in records} - self._runs
        rows = [Row(Shelf.COPIES, f"{run}/{node}", node.encode(), run=run) for run in sorted(runs)]
        rows += [debt.row() for debt in debts]
        tasks = [record.task for record in records if record.kind == "settle"]
        while rows or tasks:
            if tasks:
                query = ReadSettled(tasks[:SETTLED_ASKED_MAX])
                answer = await self._cluster.ask(node, query, Settled)
                rows, tasks = rows + answer.rows, tasks[answer.count :]
            await self._engine.between_steps(partial(_commit, rows=rows))
            rows = []
        self._runs |= runs

    def _line_up(self, debts: list[Debt]) -> None:
        for debt in debts:
            is_small = debt.data.size <= SMALL_BYTES_MAX and not debt.data.tree
            (self._small if is_small else self._large).append(debt)
        self._grew.unpark_all()

    async def _follow_blobs(self, copy: Copy, line: deque[Debt]) -> None:
        at_once = DEBTS_AT_ONCE_MAX if line is self._small else 1
        while line or not (self.tail and self.tail.final):
            if not line:
                await self._grew.park()
                continue
            await self._pay(copy, [line.popleft() for _ in range(min(len(line), at_once))])

    async def _pay(self, copy: Copy, debts: list[Debt]) -> None:
        paid = [debt for debt in debts if await until_it_works(self._pull, debt.data)]
        self.skipped = (self.skipped | set(debts)) - set(paid)
        if paid:
            async with self._disk:
                await until_it_works(partial(run_sync, copy.pay, paid))

    async def _pull(self, data: Data) -> bool:
        """False if it cannot be had, as for lack of room."""
        await self._cluster.wait_for(self._node)
        try:
            disk = os.statvfs(self._home.blobs)
            spare = min(SPARED_BYTES_MAX, disk.f_blocks * disk.f_frsize // 10)
            await self._transfers.pull(data, self._node, spare)
        except Unreachable:
            raise
        except (BywayError, OSError) as error:
            self._complain(f"a borrowed node's blob {data.blob[:12]} is not copied", error)
            return False
        return True


def _debts_in(records: list[Record]) -> list[Debt]:
    named = (
        Debt(record.run, data)
        for record in records
        if record.kind in _NAMING and (record.kind, record.direction) not in _NOT_ITS_OWN
        for data in blobs_named(decode_body(record.body))
    )
    return list(dict.fromkeys(named))


def _commit(journal: Journal, rows: list[Row]) -> None:
    journal.commit([], rows, None)
