"""Long polls for what tasks have written. They read committed rows and files, never the core."""

import os

import trio

from byway.daemon.bells import SETTLED, Bells
from byway.daemon.core.batches import end_key, item_key
from byway.daemon.core.events import Attending, Delivered
from byway.daemon.core.rows import Listed, Owned
from byway.daemon.engine import Engine
from byway.daemon.reports import describe, harvest_of, holdup, verdict_of
from byway.daemon.runner import Runner
from byway.daemon.workspace import spool_path
from byway.files.blobs import Blobs, read_piece
from byway.files.home import Home
from byway.journal.reader import Reader
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.ids import attempt_id, child_id, short
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.queries import (
    Cursor,
    End,
    ItemEnd,
    Items,
    Output,
    ReadEnd,
    ReadItems,
    ReadOutput,
    ReadSpool,
    Stream,
)
from byway.protocol.records import Shelf
from byway.protocol.tasks import NO_DATA, Outcome

ITEMS_PER_PAGE_MAX = 256
INHERITED_ITEM = "item/"  # Before its key, on that shelf.
HOLDUP_CHECK_SECONDS = 2.0  # Time and lost links ring no bell.

decode_owned = Decoder[Owned](Owned)
_decode_listed = Decoder[Listed](Listed)
_decode_count = Decoder[int](int)


def deliver_end(task: Owned, outcome: Outcome, engine: Engine) -> End:
    engine.post(Delivered("", task.definition.id), hurry=False)
    ran_on = engine.node.context.name_of(task.tries[-1].node) if task.tries else ""
    return End(outcome, task.seed.node if task.seed else ran_on, harvest_of(task, outcome))


class Outputs:
    def __init__(
        self, home: Home, reader: Reader, engine: Engine, runner: Runner, bells: Bells
    ) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._reader = reader
        self._engine = engine
        self._context = engine.node.context
        self._runner = runner
        self._bells = bells

    def _task_row(self, task: str) -> bytes | None:
        return self._reader.row(Shelf.TASKS, task) or self._reader.row(Shelf.INHERITED, task)

    def _owned(self, task: str) -> Owned:
        if (row := self._task_row(task)) is None:
            raise BywayError(
                f"{self._context.me.name} has no record of task {short(task)}",
                "`byway gc` may have taken it, or it was lost with a journal; see `gather`",
            )
        return decode_owned(row)

    async def _note_delivery(self, task: str) -> None:
        await self._engine.call(Delivered(os.urandom(12).hex(), task))

    async def read_output(self, query: ReadOutput) -> Output:
        """A holdup is told at once if it is new or the reader does not wait, and else repeated."""
        known: str | None = None
        while True:
            task = self._owned(query.task)
            if task.definition.spec.batch and query.cursor.attempt:
                return Output(query.cursor, idle=True, batch=task.definition.spec.batch)
            output = self._output_after(task, query.cursor)
            if output.verdict and query.wait:
                await self._note_delivery(query.task)
            if not output.idle:
                return output
            output.remark, output.idle = holdup(task, self._engine.node), not query.wait
            if output.idle or (output.remark and known not in (None, output.remark)):
                return output
            with trio.move_on_after(HOLDUP_CHECK_SECONDS) as quiet:
                await self._bells.wait(query.task)
            known = "" if quiet.cancelled_caught else output.remark

    async def read_end(self, query: ReadEnd) -> End:
        if query.attending:
            self._engine.post(Attending(query.task, present=True))
        try:
            while not (outcome := (task := self._owned(query.task)).outcome):
                await self._bells.wait(f"{query.task}{SETTLED}")
        finally:
            if query.attending:
                self._engine.post(Attending(query.task, present=False))
        return deliver_end(task, outcome, self._engine)

    def _output_after(self, task: Owned, cursor: Cursor) -> Output:
        """Every attempt's stderr, but the stdout only of an attempt that is known to count."""
        attempt = attempt_id(task.definition.id, cursor.attempt)
        this = task.tries[cursor.attempt - 1] if 0 < cursor.attempt <= len(task.tries) else None
        retried = this.outcome if this and this.retried else None
        outcome = retried or task.outcome
        provisional = task.definition.spec.retries or task.definition.spec.agent or task.checks
        counts = not retried and (task.outcome or not provisional)
        if task.checks and outcome and not outcome.stdout.size:
            counts = False  # What was rejected may still lie in the spool.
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
            output.verdict = verdict_of(task, outcome, self._engine.node)
        else:
            output.idle = not (stdout or stderr)
        return output

    def _piece(self, attempt: str, stream: Stream, outcome: Outcome | None, offset: int) -> bytes:
        data = getattr(outcome, stream) if outcome else NO_DATA
        if data.size:
            return self._blobs.read(data, offset)
        return read_piece(spool_path(self._home, attempt, stream), offset)

    async def read_spool(self, query: ReadSpool) -> Output:
        cursor = query.cursor
        attempt = attempt_id(query.task, cursor.attempt)
        while self._runner.is_running(attempt):
            stdout = self._piece(attempt, "stdout", None, cursor.stdout)
            stderr = self._piece(attempt, "stderr", None, cursor.stderr)
            if stdout or stderr:
                return Output(cursor, stdout, stderr)
            await self._bells.wait(query.task)
        return Output(cursor, idle=True)

    async def read_items(self, query: ReadItems) -> Items:
        while True:
            batch = self._owned(query.task)
            if batch.tally is None:
                raise BywayError(f"task {short(query.task)} is not a batch")
            page, room = Items([], batch.tally), CHUNK_BYTES
            inherited = batch.definition.owner != self._context.me.id
            last = min(batch.tally.ended, query.after + ITEMS_PER_PAGE_MAX)
            with self._reader.snapshot():
                for number in range(query.after, last):
                    if room <= 0 or not (end := self._item_end(query, number, inherited)):
                        break
                    page.ends.append(end)
                    room -= len(encode(end))
            if batch.outcome and query.after + len(page.ends) >= batch.tally.ended:
                page.verdict = verdict_of(batch, batch.outcome, self._engine.node)
                await self._note_delivery(query.task)
            if page.ends or page.verdict or batch.tally != query.seen:
                return page
            await self._bells.wait(query.task)

    def _listed(self, query: ReadItems, number: int, inherited: bool) -> bytes | None:
        """An inherited batch has only the order of its list."""
        if inherited:
            return self._reader.row(Shelf.INHERITED, INHERITED_ITEM + item_key(query.task, number))
        if not query.in_order:
            if not (index := self._reader.row(Shelf.COUNTS, end_key(query.task, number))):
                return None
            number = _decode_count(index)
        return self._reader.row(Shelf.ITEMS, item_key(query.task, number))

    def _item_end(self, query: ReadItems, number: int, inherited: bool) -> ItemEnd | None:
        if not (row := self._listed(query, number, inherited)):
            return None
        listed = _decode_listed(row)
        row = self._task_row(child_id(query.task, listed.key))
        if not row or not (outcome := (task := decode_owned(row)).outcome):
            return None
        verdict, copy = (
            verdict_of(task, outcome, self._engine.node),
            int(listed.key.partition("#")[2]),
        )
        return ItemEnd(listed.item, copy, verdict, outcome.stdout, outcome.stderr)
