"""Carries out the core's Start, Signal and Retire: one trio task for each attempt.

An attempt goes to a second worker only on proof that the first never began it.
"""

import errno
import logging
import math
from dataclasses import dataclass, field

import trio

from byway.daemon.bells import ATTEMPT_ENDED, Bells
from byway.daemon.callers import ancestry, is_stray
from byway.daemon.core.events import Exited, Overdue, Start
from byway.daemon.engine import Engine
from byway.daemon.ordering import Ordering
from byway.daemon.outcomes import outcome_of, with_ending, with_value
from byway.daemon.pool import Pool, WorkerHandle
from byway.daemon.transfers import Transfers, until_it_works
from byway.daemon.worker.orders import Exit, Notice
from byway.daemon.worker.processes import boot_id, kill_marked
from byway.daemon.workspace import Workspaces, spool_path, value_path
from byway.files.blobs import Blobs, NoRoom
from byway.files.home import Home, remove
from byway.files.removal import remove_tree
from byway.files.trees import Corrupt
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.ids import attempt_id
from byway.protocol.tasks import Outcome, State

WORKER_FAILURES_MAX = 32  # Workers that die before they begin one attempt. Then it is refused.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
SURVEY_SECONDS = 5.0  # How long clients are kept waiting for an earlier life's workers to answer.

log = logging.getLogger(__name__)


@dataclass
class Job:
    start: Start
    id: str
    worker: WorkerHandle | None = None
    heard: Notice | None = None
    reusable: bool = True  # Whether its worker is.
    ended_by: float = math.inf
    stop: trio.Event = field(default_factory=trio.Event)
    retired: trio.Event = field(default_factory=trio.Event)
    preparing: trio.CancelScope = field(default_factory=trio.CancelScope)

    @property
    def workerless(self) -> bool:
        """Whether it may have processes with no worker above them."""
        return not self.worker.alive if self.worker else self.start.recovered


class Runner:
    def __init__(
        self,
        home: Home,
        nursery: trio.Nursery,
        engine: Engine,
        pool: Pool,
        workspaces: Workspaces,
        ordering: Ordering,
        transfers: Transfers,
        bells: Bells,
    ) -> None:
        self._home = home
        self._nursery = nursery
        self._engine = engine
        self._pool = pool
        self._workspaces = workspaces
        self._ordering = ordering
        self._transfers = transfers
        self._bells = bells
        self._jobs: dict[str, Job] = {}
        self._attempts_by_pid: dict[int, str] = {}
        self._surveyed = trio.Event()
        self._marker_damaged = False
        self._began = engine.clock.now()

    def start(self, start: Start) -> None:
        job = Job(start, attempt_id(start.definition.id, start.number))
        self._jobs[job.id] = job
        self._nursery.start_soon(self._conduct, job)

    def signal(self, attempt: str) -> None:
        if job := self._jobs.get(attempt):
            job.stop.set()
            job.preparing.cancel()

    def retire(self, attempt: str) -> None:
        self._jobs[attempt].retired.set()

    def is_running(self, attempt: str) -> bool:
        return attempt in self._jobs

    def workers(self) -> list[tuple[int, str]]:
        """The pid of each that is busy, and its attempt."""
        return list(self._attempts_by_pid.items())

    def attempt_above(self, pid: int) -> str | None:
        """The attempt that a process is part of. Workers adopt orphans, so none gets away."""
        if not pid:
            return None  # It is outside our pid namespace, where no task can go.
        line = ancestry(pid)
        for ancestor in line:
            if ancestor in self._attempts_by_pid:
                return self._attempts_by_pid[ancestor]
        workerless = [self._marks(job) for job in self._jobs.values() if job.workerless]
        if not line or is_stray(line, self._home, workerless):
            # Either its worker will answer, or it is about to be killed.
            raise Unreachable("this task's worker does not answer", f"see {self._home.log}")
        return None

    def _marks(self, job: Job) -> set[bytes]:
        return {b"=".join(entry) for entry in self._ordering.marks(job.start).items()}

    async def survey(self) -> None:
        """Match the workers of an earlier life with the attempts that were recovered."""
        self._nursery.start_soon(self._survey, self._pool.leftovers())
        with trio.move_on_after(SURVEY_SECONDS):
            await self._surveyed.wait()

    async def _survey(self, workers: list[WorkerHandle]) -> None:
        stale = self._workspaces.attempts() - self._jobs.keys()
        async with trio.open_nursery() as nursery:
            for worker in workers:
                nursery.start_soon(self._identify, worker)
        self._surveyed.set()
        for attempt in sorted(stale):
            await self._clear(attempt)

    async def _identify(self, worker: WorkerHandle) -> None:
        heard = await worker.listen()
        self._marker_damaged |= worker.damaged
        if heard and (job := self._jobs.get(heard["attempt"])) and job.start.recovered:
            job.worker, job.heard, job.reusable = worker, heard, False
            if "exit" in heard:  # It has heard of nothing that this life has decided.
                job.ended_by = self._began
            if worker.alive:
                self._attempts_by_pid[worker.pid] = job.id
            return
        if heard and heard["attempt"] and worker.alive:
            await worker.send({"kind": "stop"})  # The journal was restored from before its start.
        worker.dismiss()

    async def _conduct(self, job: Job) -> None:
        try:
            outcome = await self._run(job)
        except BywayError as error:
            outcome = Outcome(State.REFUSED, reason=error.message, hint=error.hint)
        except (OSError, RecursionError) as error:
            outcome = await self._write_off(job, error)
        self._engine.post(Exited(job.id, outcome, job.ended_by))
        await job.retired.wait()
        del self._jobs[job.id]
        self._bells.ring(job.start.definition.id)
        self._bells.ring(ATTEMPT_ENDED)
        if job.worker:
            self._pool.release(job.worker, reusable=job.reusable)
        await self._clear(job.id)

    async def _write_off(self, job: Job, error: Exception) -> Outcome:
        """What a task does to its files may cost it its outcome, but must not cost the node."""
        log.exception("attempt %s cannot be seen through", job.id)
        node, hint = self._engine.life.name, f"see {self._home.log}"
        if not (job.worker or job.start.recovered):
            return Outcome(State.REFUSED, reason=f"{node} could not start it: {error}", hint=hint)
        if job.worker:
            job.reusable = False
            self._attempts_by_pid.pop(job.worker.pid, None)
            if job.worker.alive:
                await job.worker.send({"kind": "stop"})
        reason = f"{node} could not take in its result: {error}"
        return Outcome(State.LOST, reason=reason, hint=f"it may have run; {hint}")

    async def _clear(self, attempt: str) -> None:
        try:
            folders = self._workspaces.clear(attempt)
        except OSError as error:
            log.warning("attempt %s cannot be cleared away: %s", attempt, error)
            return
        for folder in folders:
            await trio.to_thread.run_sync(remove_tree, folder, abandon_on_cancel=True)

    async def _run(self, job: Job) -> Outcome:
        if job.start.definition.spec.tool:
            return Outcome(State.SUCCEEDED, 0)  # Getting past the policy is all that it is for.
        if job.start.recovered:
            await self._surveyed.wait()
            if job.worker:
                return await self._conclude(job, await self._attend(job, job.worker))
            if self._marker_damaged:
                return await self._conclude(job, None)
        with job.preparing:
            await until_it_works(self._prepare, job)
        preload, key = self._ordering.warmth(job.start)
        for _ in range(WORKER_FAILURES_MAX):
            if too_late := self._too_late(job):
                return too_late
            job.worker = worker = await until_it_works(self._pool.acquire, preload, key)
            if too_late := self._too_late(job):  # On a full disk that may have taken hours.
                return too_late
            order = self._ordering.order(
                job.start, self._engine.clock.now(), key, worker.code_folder
            )
            self._attempts_by_pid[worker.pid] = job.id
            await worker.send(order)
            ended = await self._attend(job, worker)
            if job.heard or worker.damaged:
                return await self._conclude(job, ended)
            worker.dismiss()
            job.ended_by = math.inf
        raise BywayError(f"workers on {self._engine.life.name} keep dying", f"see {self._home.log}")

    def _too_late(self, job: Job) -> Outcome | None:
        if job.stop.is_set():
            return Outcome(State.CANCELLED)
        if job.start.deadline is not None and job.start.deadline <= self._engine.clock.now():
            return Outcome(State.TIMED_OUT, reason="its deadline passed")
        return None

    async def _prepare(self, job: Job) -> None:
        owner, spec = job.start.definition.owner, job.start.definition.spec
        for data in spec.blobs:
            await self._transfers.fetch(data, owner)
        if not (spec.files or spec.stdin.blob):
            self._workspaces.prepare(spec, job.id)
            return
        try:
            await trio.to_thread.run_sync(self._workspaces.prepare, spec, job.id)
        except Corrupt as error:
            # Without the bad blob its trees are not whole, so they are fetched or sent again.
            for data in (*spec.files, error.data):
                remove(Blobs(self._home).path(data))
            if owner == self._engine.life.node:
                raise
            raise Unreachable(error.message) from None
        except BywayError as error:
            if isinstance(cause := error.__cause__, OSError) and cause.errno in NO_ROOM:
                raise cause from None
            raise

    async def _attend(self, job: Job, worker: WorkerHandle) -> Exit | None:
        """Listen until the attempt or the worker ends. `job.heard` shows whether it began."""

        async def pass_on_stop() -> None:
            await job.stop.wait()
            await worker.send({"kind": "stop"})

        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_on_stop)
            overdue = False
            while True:
                if job.heard and "overdue" in job.heard and not overdue:
                    overdue = True
                    self._engine.post(Overdue(job.id, job.heard["overdue"]))
                if not worker.alive or (job.heard and "exit" in job.heard):
                    break
                if (heard := await worker.listen()) and heard["attempt"] == job.id:
                    job.heard = heard
                    if "exit" not in heard:
                        self._bells.ring(job.start.definition.id)
            nursery.cancel_scope.cancel()
        job.ended_by = min(job.ended_by, self._engine.clock.now())
        self._attempts_by_pid.pop(worker.pid, None)
        return job.heard.get("exit") if job.heard else None

    async def _conclude(self, job: Job, ended: Exit | None) -> Outcome:
        if ended is None:
            log.warning("attempt %s is lost: its worker is gone", job.id)
            await trio.to_thread.run_sync(kill_marked, self._marks(job))
        stdout = await self._transfers.seal(spool_path(self._home, job.id, "stdout"))
        stderr = await self._transfers.seal(spool_path(self._home, job.id, "stderr"))
        spec, node = job.start.definition.spec, self._engine.life.name
        if ended and ended["boot"] != boot_id() and (spec.fetch or spec.patch):
            ended = None  # Its files were never flushed, and may not be what it wrote.
        outcome = outcome_of(ended, stdout, stderr, Blobs(self._home), node)
        if spec.function and ended:
            value = await self._transfers.seal(value_path(self._home, job.id))
            outcome = with_value(outcome, ended, value, Blobs(self._home), node)
        if spec.agent and ended and outcome.state is not State.LOST:
            value = await self._transfers.seal(value_path(self._home, job.id))
            outcome = with_ending(outcome, value, Blobs(self._home))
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
