"""From the end of an attempt's processes to its Outcome, with all that this names made durable."""

import logging

import trio

from byway.daemon.engine import Engine
from byway.daemon.jobs import Job
from byway.daemon.ordering import Ordering
from byway.daemon.outcomes import outcome_of, with_ending, with_value
from byway.daemon.transfers import Transfers, until_it_works
from byway.daemon.worker.orders import Exit
from byway.daemon.worker.processes import boot_id, kill_marked
from byway.daemon.workspace import Workspaces, spool_path, value_path
from byway.files.blobs import Blobs, NoRoom, read_piece
from byway.files.home import Home
from byway.protocol.errors import BywayError
from byway.protocol.limits import INLINE_BYTES_MAX
from byway.protocol.tasks import NO_DATA, Data, Outcome, State

log = logging.getLogger(__name__)


def _small(path: str, size: int) -> Data:
    return Data(len(content := read_piece(path, 0, size)), content) if size else NO_DATA


class Conclusions:
    def __init__(
        self,
        home: Home,
        engine: Engine,
        workspaces: Workspaces,
        ordering: Ordering,
        transfers: Transfers,
    ) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._engine = engine
        self._workspaces = workspaces
        self._ordering = ordering
        self._transfers = transfers

    def at_once(self, job: Job, ended: Exit) -> Outcome | None:
        """For a bare attempt, unless it wrote so much that a blob has to be made."""
        home, node, value_size = self._home, self._engine.life.name, ended.get("value", 0)
        if max(ended["stdout"], ended["stderr"], value_size) > INLINE_BYTES_MAX:
            return None
        try:
            stdout = _small(spool_path(home, job.id, "stdout"), ended["stdout"])
            stderr = _small(spool_path(home, job.id, "stderr"), ended["stderr"])
            value = _small(value_path(home, job.id), value_size)
        except OSError:
            return None
        outcome = outcome_of(ended, stdout, stderr, self._blobs, node)
        if job.start.definition.spec.function:
            return with_value(outcome, ended, value, self._blobs, node)
        return outcome

    async def conclude(self, job: Job, ended: Exit | None) -> Outcome:
        """`ended` is None if its worker vanished."""
        if ended is None:
            log.warning("attempt %s is lost: its worker is gone", job.id)
            await trio.to_thread.run_sync(kill_marked, self._ordering.marked_by(job.start))
        stdout = await self._transfers.seal(spool_path(self._home, job.id, "stdout"))
        stderr = await self._transfers.seal(spool_path(self._home, job.id, "stderr"))
        spec, node = job.start.definition.spec, self._engine.life.name
        if ended and ended["boot"] != boot_id() and (spec.fetch or spec.patch):
            ended = None  # Its files were never flushed, and may not be what it wrote.
        outcome = outcome_of(ended, stdout, stderr, self._blobs, node)
        if spec.function and ended:
            value = await self._transfers.seal(value_path(self._home, job.id))
            outcome = with_value(outcome, ended, value, self._blobs, node)
        if spec.agent and ended and outcome.state is not State.LOST:
            value = await self._transfers.seal(value_path(self._home, job.id))
            outcome = with_ending(outcome, value, self._blobs)
        if not (spec.fetch or spec.patch):
            return outcome
        try:
            return await until_it_works(self._harvest, job, outcome)
        except (BywayError, RecursionError) as error:
            if outcome.state is State.SUCCEEDED:
                why = error.message if isinstance(error, BywayError) else "they lie too deep"
                outcome.state = State.FAILED
                outcome.reason = f"its files could not be fetched: {why}"
            return outcome

    async def _harvest(self, job: Job, outcome: Outcome) -> Outcome:
        """A full disk is waited out. Files too large for a disk that is not full will never fit."""
        spec = job.start.definition.spec
        try:
            return await trio.to_thread.run_sync(self._workspaces.harvest, spec, job.id, outcome)
        except OSError as error:
            too_large = isinstance(error, NoRoom) and self._engine.disk_state() == "ok"
            if too_large or job.stop.is_set():
                raise BywayError(error.strerror or str(error)) from None
            raise
