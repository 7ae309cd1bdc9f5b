"""Answers queries from what is committed, without the core, so a slow reader delays no task."""

import os

from byway.daemon.broadcast import Broadcast
from byway.daemon.collector import Collector
from byway.daemon.core.events import SecretsChanged
from byway.daemon.core.reconciling import compare
from byway.daemon.core.rows import Hosted, Tombstone
from byway.daemon.engine import Engine
from byway.daemon.growth.branch import Branch
from byway.daemon.outputs import Outputs, decode_owned
from byway.daemon.reconciler import Reconciler
from byway.daemon.reports import list_gates, list_rules, report_hosted, report_owned
from byway.daemon.transfers import Transfers
from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.files.secrets import Secrets
from byway.journal.copies import read_copy
from byway.journal.reader import Reader
from byway.protocol import queries, upkeep
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.queries import Answer, Listing, Match, Query
from byway.protocol.readable import timestamp
from byway.protocol.records import Shelf
from byway.protocol.tasks import Checkpoint, Data, Task

MATCHES_MAX = 8  # Enough to show that a prefix is ambiguous.
CHECKPOINTS_PER_PAGE_MAX = 32

_decode_checkpoint = Decoder[Checkpoint](Checkpoint)
_decode_hosted = Decoder[Hosted](Hosted)
_decode_task = Decoder[Task](Task)
_decode_tombstone = Decoder[Tombstone](Tombstone)


class Reads:
    def __init__(
        self,
        home: Home,
        reader: Reader,
        engine: Engine,
        outputs: Outputs,
        transfers: Transfers,
        broadcast: Broadcast,
        collector: Collector,
        reconciler: Reconciler,
        branch: Branch,
    ) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._reader = reader
        self._engine = engine
        self._context = engine.node.context
        self._outputs = outputs
        self._transfers = transfers
        self._broadcast = broadcast
        self._collector = collector
        self._reconciler = reconciler
        self._branch = branch
        self._secrets = Secrets(home)

    async def answer(self, query: Query) -> Answer:
        try:
            return await self._answer(query)
        except OSError as error:
            problem = f"{self._context.me.name} cannot use its disk: {error.strerror}"
            raise BywayError(problem, f"check {self._home.path} there") from None

    async def _answer(self, query: Query) -> Answer:
        match query:
            case queries.Find():
                return self._find(query.prefix)
            case queries.ListTasks():
                return self._list(query)
            case queries.ReadRecords(of=str(node)):
                return read_copy(self._home, node, query.run, query.after)
            case queries.ReadRecords():
                return self._reader.page(query.run, query.after)
            case queries.ReadOutput():
                self._refuse_collected(query.task)
                return await self._outputs.read_output(query)
            case queries.ListGates():
                return list_gates(self._context, query.after)
            case queries.ReadRules():
                return list_rules(self._context, query.ids)
            case queries.ReadEnd():
                return await self._outputs.read_end(query)
            case queries.ReadSpool():
                return await self._outputs.read_spool(query)
            case queries.ReadItems():
                self._refuse_collected(query.task)
                return await self._outputs.read_items(query)
            case queries.ReadBlobs():
                return self._read_blobs(query.blobs)
            case queries.ReadCheckpoints():
                return self._read_checkpoints(query)
            case queries.Shout():
                return queries.Reached(self._broadcast.shout(query))
            case queries.SetSecret():
                return await self._set_secret(query)
            case queries.ListSecrets():
                return queries.Secrets(self._secrets.names())
            case queries.ReadBlob():
                return queries.Chunk(self._blobs.read(query.data, query.offset))
            case queries.Recheck():
                return await self._transfers.recheck(query.data)
            case queries.Pull():
                return await self._pull(query)
            case upkeep.ReadActivity():
                return await self._collector.activities(query.runs)
            case upkeep.Reconcile():
                return await self._reconciler.reconcile(query.run)
            case upkeep.Compare():
                return compare(self._context, query)
            case upkeep.Collect():
                return await self._collector.collect(query)
            case _:
                return self._branch.answer(query)

    def _refuse_collected(self, run: str) -> None:
        if row := self._reader.row(Shelf.TOMBSTONES, run):
            when = timestamp(_decode_tombstone(row).collected)[:10]
            raise BywayError(
                f"run {short(run)} was collected on {self._context.me.name} on {when}, "
                "so its outcome and output are gone",
                "to keep runs for longer, raise keep_for and keep_size in config.toml there",
            )

    def _find(self, prefix: str) -> queries.Matches:
        def rows(shelf: Shelf) -> list[bytes]:
            return self._reader.rows_starting(shelf, prefix, MATCHES_MAX)

        tasks = [
            *(_decode_task(row) for row in rows(Shelf.ROOTS)),
            *(_decode_hosted(row).definition for row in rows(Shelf.ATTEMPTS)),
            *(decode_owned(row).definition for row in rows(Shelf.TASKS)),
            *(decode_owned(row).definition for row in rows(Shelf.INHERITED)),
        ]
        matches = [Match(task.id, task.run, task.owner) for task in tasks]
        for tombstone in map(_decode_tombstone, rows(Shelf.TOMBSTONES)):
            if tombstone.owned:
                matches.append(Match(tombstone.run, tombstone.run, self._context.me.id))
        return queries.Matches(matches)

    def _list(self, query: queries.ListTasks) -> Listing:
        listing, room = Listing([]), CHUNK_BYTES
        for position, row in self._reader.tasks(is_open=not query.finished, before=query.before):
            listing.tasks.append(report_owned(decode_owned(row), self._engine.node))
            room -= len(encode(listing.tasks[-1]))
            if room <= 0:
                listing.next = position
                break
        if not query.finished and query.before is None:
            listing.guests = [
                report_hosted(attempt, self._context)
                for attempt in self._context.tables.attempts.open.values()
                if not (attempt.lined_up or self._context.reachable(attempt.definition.owner))
            ]
        return listing

    async def _pull(self, query: queries.Pull) -> queries.Done:
        problem = BywayError(f"no node is known to hold the blob {query.data.blob[:12]}")
        for holder in query.holders:
            try:
                await self._transfers.pull(query.data, holder)
                return queries.Done()
            except BywayError as error:
                problem = error
        raise problem

    def _read_blobs(self, blobs: list[Data]) -> queries.Chunk:
        if sum(data.size for data in blobs) > CHUNK_BYTES:
            raise BywayError("more blobs were asked for than fit one chunk")
        return queries.Chunk(b"".join(self._blobs.read(data, 0) for data in blobs))

    def _read_checkpoints(self, query: queries.ReadCheckpoints) -> queries.Checkpoints:
        if not query.of:
            rows = self._reader.rows_starting(Shelf.CHECKPOINTS, f"id/{query.prefix}", MATCHES_MAX)
            return queries.Checkpoints([_decode_checkpoint(row) for row in rows])
        numbers = range(query.after + 1, query.after + 1 + CHECKPOINTS_PER_PAGE_MAX)
        kept = (self._reader.row(Shelf.CHECKPOINTS, f"{query.of}/{number}") for number in numbers)
        found = [_decode_checkpoint(row) for row in kept if row]
        return queries.Checkpoints(found, more=len(found) == CHECKPOINTS_PER_PAGE_MAX)

    async def _set_secret(self, query: queries.SetSecret) -> queries.Secrets:
        self._secrets.set(query.name, query.value)
        names = self._secrets.names()
        await self._engine.call(SecretsChanged(os.urandom(12).hex(), names))
        await self._collector.take_outdated_setups()
        return queries.Secrets(names)
