"""Answers queries from what is committed, without the core, so a slow reader delays no task."""

import os

from byway.daemon.bells import Bells
from byway.daemon.core.events import Delivered
from byway.daemon.core.rows import Hosted, Owned
from byway.daemon.engine import Engine
from byway.daemon.reports import describe, report_hosted, report_owned, verdict_of
from byway.daemon.runner import Runner
from byway.daemon.transfers import Transfers
from byway.daemon.workspace import spool_path
from byway.files.blobs import Blobs, read_piece
from byway.files.home import Home
from byway.journal.reader import Reader
from byway.protocol import queries
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.ids import attempt_id, short
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.queries import Answer, Cursor, Listing, Match, Output, Query, Stream
from byway.protocol.records import Shelf
from byway.protocol.tasks import NO_DATA, Outcome, Task

MATCHES_MAX = 8  # Enough to show that a prefix is ambiguous.

_decode_owned = Decoder[Owned](Owned)
_decode_hosted = Decoder[Hosted](Hosted)
_decode_task = Decoder[Task](Task)


class Reads:
    def __init__(
        self,
        home: Home,
        reader: Reader,
        engine: Engine,
        runner: Runner,
        transfers: Transfers,
        bells: Bells,
    ) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._reader = reader
        self._engine = engine
        self._context = engine.node.context
        self._runner = runner
        self._transfers = transfers
        self._bells = bells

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
            case queries.ReadRecords():
                return self._reader.page(query.run, query.after)
            case queries.ReadOutput():
                return await self._read_output(query)
            case queries.ReadSpool():
                return await self._read_spool(query)
            case queries.ReadBlob():
                return queries.Chunk(self._blobs.read(query.data, query.offset))
            case queries.Pull():
                return await self._pull(query)

    def _find(self, prefix: str) -> queries.Matches:
        def rows(shelf: Shelf) -> list[bytes]:
            return self._reader.rows_starting(shelf, prefix, MATCHES_MAX)

        tasks = [
            *(_decode_task(row) for row in rows(Shelf.ROOTS)),
            *(_decode_hosted(row).definition for row in rows(Shelf.ATTEMPTS)),
            *(_decode_owned(row).definition for row in rows(Shelf.TASKS)),
        ]
        return queries.Matches([Match(task.id, task.run, task.owner) for task in tasks])

    def _list(self, query: queries.ListTasks) -> Listing:
        listing, room = Listing([]), CHUNK_BYTES
        for position, row in self._reader.tasks(is_open=not query.finished, before=query.before):
            listing.tasks.append(report_owned(_decode_owned(row), self._context))
            room -= len(encode(listing.tasks[-1]))
            if room <= 0:
                listing.next = position
                break
        if not query.finished and query.before is None:
            listing.guests = [
                report_hosted(attempt, self._context)
                for attempt in self._context.tables.attempts.open.values()
                if not self._context.reachable(attempt.definition.owner)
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

    async def _read_output(self, query: queries.ReadOutput) -> Output:
        while True:
            if (row := self._reader.row(Shelf.TASKS, query.task)) is None:
                raise BywayError(
                    f"{self._context.me.name} has no record of task {short(query.task)}",
                    "its journal may have been restored from a backup; see `gather`",
                )
            output = self._output_after(_decode_owned(row), query.cursor)
            if output.verdict and query.wait:
                await self._engine.call(Delivered(os.urandom(12).hex(), query.task))
            if not (output.idle and query.wait):
                return output
            await self._bells.wait(query.task)

    def _output_after(self, task: Owned, cursor: Cursor) -> Output:
        """Every attempt's stderr, but the stdout only of an attempt that is known to count."""
        attempt = attempt_id(task.definition.id, cursor.attempt)
        this = task.tries[cursor.attempt - 1] if 0 < cursor.attempt <= len(task.tries) else None
        retried = this.outcome if this and this.retried else None
        outcome = retried or task.outcome
        counts = not retried and (task.outcome or not task.definition.spec.retries)
        stdout = self._piece(attempt, "stdout", outcome, cursor.stdout) if counts else b""
        stderr = self._piece(attempt, "stderr", outcome, cursor.stderr)
        after = Cursor(cursor.attempt, cursor.stdout + len(stdout), cursor.stderr + len(stderr))
        output = Output(after, stdout, stderr)
        if CHUNK_BYTES in (len(stdout), len(stderr)):
            return output
        if this and retried:
            where = self._context.name_of(this.node)
            output.remark = f"attempt {this.number} on {where} {describe(retried)}; trying again"
            output.cursor = Cursor(cursor.attempt + 1)
        elif outcome:
            output.verdict = verdict_of(task, outcome, self._context)
        else:
            output.idle = not (stdout or stderr)
        return output

    def _piece(self, attempt: str, stream: Stream, outcome: Outcome | None, offset: int) -> bytes:
        data = getattr(outcome, stream) if outcome else NO_DATA
        if data.size:
            return self._blobs.read(data, offset)
        return read_piece(spool_path(self._home, attempt, stream), offset)

    async def _read_spool(self, query: queries.ReadSpool) -> Output:
        cursor = query.cursor
        attempt = attempt_id(query.task, cursor.attempt)
        while self._runner.is_running(attempt):
            stdout = self._piece(attempt, "stdout", None, cursor.stdout)
            stderr = self._piece(attempt, "stderr", None, cursor.stderr)
            if stdout or stderr:
                return Output(cursor, stdout, stderr)
            await self._bells.wait(query.task)
        return Output(cursor, idle=True)
