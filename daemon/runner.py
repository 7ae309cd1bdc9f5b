"""Carries out the core's Start, Signal and Retire: one trio task for each attempt, or convoy.

An attempt goes to a second worker only on proof that the first never began it.
"""

import errno
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from byway.daemon.bells import ATTEMPT_ENDED, Bells
from byway.daemon.callers import ancestry, is_stray
from byway.daemon.conclusions import Conclusions
from byway.daemon.convoy import Convoy
from byway.daemon.core.events import Leaving, Lingering, Overdue, Returned, Start
from byway.daemon.engine import Engine
from byway.daemon.jobs import Job
from byway.daemon.ordering import Ordering
from byway.daemon.pool import Pool, WorkerHandle
from byway.daemon.transfers import Transfers, until_it_works
from byway.daemon.worker.orders import Exit
from byway.daemon.worker.processes import boot_id
from byway.daemon.workspace import Workspaces
from byway.files.blobs import Blobs
from byway.files.home import Home, remove
from byway.files.removal import remove_tree
from byway.files.trees import Corrupt
from byway.journal.writer import CannotWrite
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.ids import attempt_id
from byway.protocol.tasks import Outcome, State

WORKER_FAILURES_MAX = 32  # Workers that die before they begin one attempt. Then it is refused.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
DISBAND_SECONDS_MAX = 2.0
SURVEY_SECONDS = 5.0  # How long clients are kept waiting for an earlier life's workers to answer.

log = logging.getLogger(__name__)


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
        self._conclusions = Conclusions(home, engine, workspaces, ordering, transfers)
        self._convoy_of: dict[str, Convoy] = {}
        self._convoys: set[Convoy] = set()
        self._attempts_by_pid: dict[int, str] = {}
        self._surveyed = trio.Event()
        self._marker_damaged = False
        self._began = engine.clock.now()

    def start(self, start: Start) -> None:
        job = Job(start, attempt_id(start.definition.id, start.number))
        self._jobs[job.id] = job
        if start.recovered or not start.unsynced_in:
            self._nursery.start_soon(self._conduct, job, self._run)
        elif convoy := self._convoy_of.get(start.after) if start.after else self._new_convoy(job):
            self._convoy_of[job.id] = convoy
            convoy.join(job)
        else:
            self._return(job)

    def _new_convoy(self, first: Job) -> Convoy | None:
        try:
            if Blobs(self._home).lacking(first.start.definition.spec.blobs):
                return None
        except OSError:
            return None  # That is waited out when the attempt is started alone.
        convoy = Convoy(self._engine, self._ordering, self._bells, self._on_end, self._return)

        async def run() -> None:
            self._convoys.add(convoy)
            await convoy.run(self._pool, first)
            self._convoys.remove(convoy)

        self._nursery.start_soon(run)
        return convoy

    def _return(self, job: Job) -> None:
        del self._jobs[job.id]
        self._convoy_of.pop(job.id, None)
        self._workspaces.unprepare(job.id)
        self._engine.post(Returned(job.id))
        self._bells.ring(ATTEMPT_ENDED)

    def _on_end(self, job: Job, hurry: bool) -> None:
        job.ended_by = self._engine.clock.now()
        if job.exit and (outcome := self._conclusions.at_once(job, job.exit)):
            self._engine.post(job.exited(outcome), hurry=hurry)
        else:
            self._nursery.start_soon(self._conduct, job, self._conclude)

    def signal(self, attempt: str) -> None:
        if job := self._jobs.get(attempt):
            job.stop.set()
            if job.preparing:
                job.preparing.cancel()
            if convoy := self._convoy_of.get(attempt):
                convoy.stop(attempt)

    def retire(self, attempt: str) -> None:
        job = self._jobs.pop(attempt)
        self._bells.ring(job.start.definition.id)
        self._bells.ring(ATTEMPT_ENDED)
        if job.worker:
            job.worker.forget(attempt)
        if convoy := self._convoy_of.pop(attempt, None):
            convoy.leave_if_done()
        elif job.worker and not job.worker.attempts:
            self._pool.release(job.worker)
        self._clear(attempt, job.exit)

    async def disband(self) -> None:
        """Give back all that is lined up, which a reboot would otherwise leave in doubt."""
        attempts = self._engine.node.context.tables.attempts.open
        if not any(attempt.lined_up for attempt in attempts.values()):
            return
        self._engine.post(Leaving())
        with trio.move_on_after(DISBAND_SECONDS_MAX), suppress(CannotWrite):
            while True:
                for convoy in list(self._convoys):
                    convoy.stop("")
                await self._engine.between_steps(lambda _: None)
                if not any(attempt.lined_up for attempt in attempts.values()):
                    await self._engine.between_steps(lambda _: None)  # Then that is committed.
                    return

    def is_running(self, attempt: str) -> bool:
        return attempt in self._jobs

    def workers(self) -> list[tuple[int, str]]:
        """The pid of each that is busy, and its attempt."""
        convoys = [(c.worker.pid, c.running.id) for c in self._convoys if c.worker and c.running]
        return [*self._attempts_by_pid.items(), *convoys]

    def attempt_above(self, pid: int) -> str | None:
        """The attempt that a process is part of. Workers adopt orphans, so none gets away."""
        if not pid:
            return None  # It is outside our pid namespace, where no task can go.
        line = ancestry(pid)
        for ancestor in line:
            if ancestor in self._attempts_by_pid:
                return self._attempts_by_pid[ancestor]
        for convoy in self._convoys:
            if convoy.worker and convoy.worker.pid in line and (job := convoy.caller()):
                if line := ancestry(pid):  # Or its attempt has just ended, and this is the next.
                    return job.id
                break
        marked_by = self._ordering.marked_by
        workerless = [marked_by(job.start) for job in self._jobs.values() if job.workerless]
        if not line or is_stray(line, self._home, workerless):
            # Either its worker will answer, or it is about to be killed.
            raise Unreachable("this task's worker does not answer", f"see {self._home.log}")
        return None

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
        for attempt in sorted(stale - self._jobs.keys()):
            self._clear(attempt)

    async def _identify(self, worker: WorkerHandle) -> None:
        """Once it has answered it begins nothing more, so its marker then has all that it did."""
        latest = await worker.listen()
        running = latest["attempt"] if latest else ""
        worker.reusable = False
        for attempt, heard in (worker.marked() | ({running: latest} if latest else {})).items():
            if (job := self._jobs.get(attempt)) and job.start.recovered:
                job.worker, job.heard = worker, heard
                worker.attempts[attempt] = 0
                if "exit" in heard:  # It has heard of nothing that this life has decided.
                    job.ended_by = self._began
        self._marker_damaged |= worker.damaged
        if running in worker.attempts:
            self._attempts_by_pid[worker.pid] = running
            if self._jobs[running].start.unsynced_in:
                self._engine.post(Lingering(running))
        elif running:
            await worker.send({"kind": "stop"})  # The journal was restored from before its start.
        if not worker.attempts:
            worker.dismiss()

    async def _conduct(self, job: Job, to_end: Callable[[Job], Awaitable[Outcome | None]]) -> None:
        try:
            outcome = await to_end(job)
        except BywayError as error:
            outcome = Outcome(State.REFUSED, reason=error.message, hint=error.hint)
        except (OSError, RecursionError) as error:
            outcome = await self._write_off(job, error)
        if outcome:
            self._engine.post(job.exited(outcome))
        else:
            self._return(job)

    async def _conclude(self, job: Job) -> Outcome:
        return await self._conclusions.conclude(job, job.exit)

    async def _write_off(self, job: Job, error: Exception) -> Outcome:
        """What a task does to its files may cost it its outcome, but must not cost the node."""
        log.exception("attempt %s cannot be seen through", job.id)
        node, hint = self._engine.life.name, f"see {self._home.log}"
        if not (job.worker or job.start.recovered):
            return Outcome(State.REFUSED, reason=f"{node} could not start it: {error}", hint=hint)
        if job.worker:
            job.worker.reusable = False
            if self._attempts_by_pid.get(job.worker.pid) == job.id:
                del self._attempts_by_pid[job.worker.pid]
                await job.worker.send({"kind": "stop"})
        reason = f"{node} could not take in its result: {error}"
        return Outcome(State.LOST, reason=reason, hint=f"it may have run; {hint}")

    def _clear(self, attempt: str, ended: Exit | None = None) -> None:
        try:
            folders = self._workspaces.clear(attempt, ended)
        except OSError as error:
            log.warning("attempt %s cannot be cleared away: %s", attempt, error)
            return
        for folder in folders:
            self._nursery.start_soon(self._remove, folder)

    async def _remove(self, folder: str) -> None:
        await trio.to_thread.run_sync(remove_tree, folder, abandon_on_cancel=True)

    async def _run(self, job: Job) -> Outcome | None:
        """None for an attempt of an earlier life's convoy that surely never began."""
        if job.start.definition.spec.tool:
            return Outcome(State.SUCCEEDED, 0)  # Getting past the policy is all that it is for.
        if job.start.recovered:
            await self._surveyed.wait()
            if job.worker and self._attempts_by_pid.get(job.worker.pid) == job.id:
                await self._attend(job, job.worker)
            if job.worker or self._marker_damaged or job.start.unsynced_in not in ("", boot_id()):
                return await self._conclude(job)
            if job.start.unsynced_in:
                return None
        with trio.CancelScope() as job.preparing:
            if job.stop.is_set():
                job.preparing.cancel()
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
            await self._attend(job, worker)
            if job.heard or worker.damaged:
                return await self._conclude(job)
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

    async def _attend(self, job: Job, worker: WorkerHandle) -> None:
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
                heard = await worker.listen() or worker.marked().get(job.id)
                if heard and heard["attempt"] == job.id:
                    job.heard = heard
                    if "exit" not in heard:
                        self._bells.ring(job.start.definition.id)
            nursery.cancel_scope.cancel()
        job.ended_by = min(job.ended_by, self._engine.clock.now())
        self._attempts_by_pid.pop(worker.pid, None)
