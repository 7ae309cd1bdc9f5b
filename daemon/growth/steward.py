"""Looks after one pool: submits its jobs, follows each to its end, and keeps up with the queues.

An engine tells nobody of a change, so it is asked: soon after anything has happened, and less
and less often while nothing does.
"""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio

from byway.daemon.growth import scaling
from byway.daemon.growth.books import Books
from byway.daemon.growth.copier import Copier
from byway.daemon.growth.ledger import Loan, Pool
from byway.daemon.growth.lenders import ANSWER_SECONDS, Job, Lender, lender_for
from byway.daemon.growth.script import EXIT_CAUSES, write_script
from byway.peers.invitations import admitted
from byway.protocol.errors import BywayError
from byway.protocol.growth import Demand, ReadDemand, ReadTail
from byway.protocol.text import format_duration

TICK_SECONDS = 0.5
LOOK_SECONDS_MIN = 1.0
LOOK_SECONDS_MAX = 30.0
DEMAND_SECONDS = 2.0  # Between two counts of the queues. Only what both show is acted on.
UNWANTED_SECONDS = 15.0  # A job that has not started is cancelled after this long with no queue.
PARTING_SECONDS = 30.0  # For a node to hand over once its job is stopped, and for a job to exit.
SILENCE_SECONDS_MAX = 3600.0  # Of a node whose engine cannot be asked either.

log = logging.getLogger(__name__)


@dataclass
class Watch:
    """What is known of an open loan, and need not outlast the daemon. Times are trio's."""

    job: Job | None = None
    over_at: float = math.inf  # Since when the engine has had the job as over, or not at all.
    limit_at: float | None = None
    copier: Copier | None = None
    linked: bool = False
    changed_at: float = 0.0  # When `linked` last did.
    ordered_at: float = math.inf  # When it was told to leave at once.
    cancelled_at: float = -math.inf


class Steward:
    def __init__(self, books: Books, pool: Pool, nursery: trio.Nursery) -> None:
        self.pool = pool
        self.watches: dict[str, Watch] = {}
        self.trouble = ""  # Why the last round failed, if it did.
        self.busy = trio.Lock()  # No look may meet a job that is just being submitted.
        self._books = books
        self._nursery = nursery
        self._running = False
        self._look_at = self._count_at = 0.0
        self._heard_at = self._wanted_at = trio.current_time()
        self._pause = LOOK_SECONDS_MIN
        self._demand = 0

    @property
    def _lender(self) -> Lender:
        return lender_for(self.pool.order, self._books.home)

    def live(self) -> list[Loan]:
        return [loan for loan in self._books.ledger.open_loans(self.pool) if loan.ended is None]

    def watch(self, loan: Loan) -> Watch:
        return self.watches.setdefault(loan.name, Watch(changed_at=trio.current_time()))

    def is_leaving(self, loan: Loan) -> bool:
        copier = self.watch(loan).copier
        return bool(loan.leave or (copier and copier.tail and copier.tail.leaving))

    def stir(self) -> None:
        self._look_at, self._pause = 0.0, LOOK_SECONDS_MIN
        if not self._running:
            self._running = True
            self._nursery.start_soon(self._run)

    async def top_up(self, nodes: int) -> int:
        """Gives how many jobs that took."""
        async with self.busy:
            if self.live():  # One may have ended, or a crash may have cut its submission off.
                await self._look()
                await self._advance_all()
            lacking = max(0, nodes - sum(not self.is_leaving(loan) for loan in self.live()))
            self._books.check_room(lacking)
            for done in range(lacking):
                try:
                    await self._submit()
                except BywayError as error:
                    after = f" (after {done} of {lacking} jobs were submitted)" if done else ""
                    raise BywayError(error.message + after, error.hint) from None
            return lacking

    async def _submit(self) -> None:
        books, lender = self._books, self._lender
        loan, token = books.open_loan(self.pool)
        script = write_script(
            self.pool.order, loan.name, lender.shape(), books.mesh.identity, token
        )
        self.stir()
        try:
            loan.job = await lender.submit(loan.name, script)
        except BywayError as error:
            self._end(loan, error.message, failed=True)
            raise
        books.save()

    async def _run(self) -> None:
        books = self._books
        while self.pool.most or books.ledger.open_loans(self.pool):
            async with self.busy:
                await self._round()
            await trio.sleep(TICK_SECONDS)
        self._running = False

    async def _round(self) -> None:
        """An engine that cannot be asked holds up nothing but what needs its answer."""
        now, troubles = trio.current_time(), []
        due = now >= self._look_at and self._books.ledger.open_loans(self.pool)
        steps = [self._look] if due else []
        steps += [self._advance_all]
        steps += [self._follow_queues] if self.pool.most and now >= self._count_at else []
        for step in steps:
            try:
                await step()
            except BywayError as error:
                troubles.append(error.message)
        if troubles and troubles[0] != self.trouble:
            log.warning("%s", troubles[0])
        if troubles or due:
            self.trouble = troubles[0] if troubles else ""

    async def _look(self) -> None:
        asked_at, loans = trio.current_time(), self._books.ledger.open_loans(self.pool)
        self._look_at = asked_at + self._pause
        self._pause = min(2 * self._pause, LOOK_SECONDS_MAX)
        jobs = await self._lender.look([loan.name for loan in loans])
        self._heard_at = trio.current_time()
        for loan in loans:
            watch = self.watch(loan)
            watch.job = job = jobs.get(loan.name)
            if not job or job.over:
                watch.over_at = min(watch.over_at, asked_at)
            else:
                watch.over_at = math.inf
            if job:
                loan.job, loan.host = job.id, job.host or loan.host
                if job.time_left is not None:
                    watch.limit_at = asked_at + job.time_left

    async def _advance_all(self) -> None:
        books = self._books
        joined = admitted(books.home) if any(not loan.node for loan in self.live()) else {}
        for loan in self.live():
            if not loan.node and loan.invitation in joined:
                loan.node, loan.joined = joined[loan.invitation], time.time()
            if loan.node:
                self._attend(loan, self.watch(loan))
            if end := self._ending(loan, self.watch(loan)):
                self._end(loan, end[0], failed=end[1])
        for loan in books.ledger.open_loans(self.pool):
            if loan.ended is not None:
                await self._close(loan, self.watch(loan))
        books.save()

    def _attend(self, loan: Loan, watch: Watch) -> None:
        books, pool = self._books, self.pool
        if not watch.copier:
            watch.copier = Copier(
                books.home, books.engine, books.cluster, books.transfers, loan.node
            )
            self._nursery.start_soon(watch.copier.run, loan.name, partial(self._terms, loan))
        if watch.linked != (loan.node in books.cluster.alive):
            watch.linked, watch.changed_at = not watch.linked, trio.current_time()
            self.stir()
        if watch.copier.worked and not loan.worked:
            loan.worked, pool.failures, pool.problem = True, 0, ""
        if member := books.engine.node.context.alive.get(loan.node):
            pool.prospect = scaling.learnt(pool.prospect, member)

    def _terms(self, loan: Loan, after: int) -> ReadTail:
        return ReadTail(after, self.time_left(loan), loan.leave)

    def time_left(self, loan: Loan) -> float | None:
        order, limit_at = self.pool.order, self.watch(loan).limit_at
        if order.engine == "ray" and order.time and loan.joined:  # It has no limits of its own.
            return loan.joined + order.time - time.time()
        return None if limit_at is None else limit_at - trio.current_time()

    def _ending(self, loan: Loan, watch: Watch) -> tuple[str, bool] | None:
        """Why the loan is over, if it is, and whether that is a failure."""
        now, copier, job = trio.current_time(), watch.copier, watch.job
        if loan.leave == "now":
            watch.ordered_at = min(watch.ordered_at, now)
        if copier and copier.whole:
            loan.whole = True
            return (copier.tail.leaving if copier.tail else "it left"), False
        if loan.node in self._books.cluster.revocations:
            return "it was revoked", False
        if loan.leave and not loan.node:
            return "it was released before it began", False
        if now >= watch.ordered_at + (PARTING_SECONDS if watch.linked else 0):
            return "it was released with --now, and did not hand over", False
        if now >= watch.over_at + (PARTING_SECONDS if watch.linked else 0):
            if not job:
                return "its engine " + ("has forgotten it" if loan.job else "never got it"), True
            cause = EXIT_CAUSES.get(job.exit_code)
            return f"its job ended as {job.reason}" + (f": {cause}" if cause else ""), True
        silence = now - max(self._heard_at, watch.changed_at)
        if self.trouble and not watch.linked and silence >= SILENCE_SECONDS_MAX:
            return f"neither it nor its engine answered for {format_duration(silence)}", True
        return None

    def _end(self, loan: Loan, why: str, *, failed: bool) -> None:
        watch = self.watch(loan)
        if failed:
            scaling.note_failure(self.pool, loan.submitted, why, time.time())
        elif self._demand and loan.node and not (loan.worked or loan.leave):
            futile = f"{loan.name} got none of the queued tasks; can their owners reach it?"
            scaling.note_failure(self.pool, loan.submitted, futile, time.time())
        self._books.end_loan(loan, why, failed=failed)
        if watch.copier:
            watch.copier.scope.cancel()
        self.stir()

    async def _close(self, loan: Loan, watch: Watch) -> None:
        """A job that has handed over exits by itself. Any other is cancelled."""
        now, since = trio.current_time(), abs(time.time() - (loan.ended or 0.0))
        unsure = not (loan.job or watch.job)  # A submission that timed out may yet arrive.
        gone = watch.over_at <= now and not unsure
        patient = now < watch.cancelled_at + PARTING_SECONDS or (
            loan.whole and since < PARTING_SECONDS
        )
        if gone or since >= (2 * ANSWER_SECONDS if unsure else SILENCE_SECONDS_MAX):
            loan.closed = True
            del self.watches[loan.name]
        elif watch.job and not patient:
            watch.cancelled_at = now
            await self._lender.cancel(loan.name)
            self.stir()

    async def _follow_queues(self) -> None:
        now, before = trio.current_time(), self._demand
        self._count_at = now + DEMAND_SECONDS
        self._demand = await self._count_queues()
        if self._demand:
            self._wanted_at = now
        live = self.live()
        coming = [loan for loan in live if self._is_coming(loan)]
        if now >= self._wanted_at + UNWANTED_SECONDS:
            for loan in coming:
                if (job := self.watch(loan).job) and not (job.running or loan.node):
                    self._end(loan, "no task waited for it any more", failed=False)
        demand = min(before, self._demand)
        for _ in range(scaling.shortfall(self.pool, live, len(coming), demand, time.time())):
            if self.pool.most:  # It may be stopped between two of them.
                await self._submit()

    def _is_coming(self, loan: Loan) -> bool:
        watch = self.watch(loan)
        return not loan.node or trio.current_time() < watch.changed_at + 2 * DEMAND_SECONDS

    async def _count_queues(self) -> int:
        cluster, query, slots = self._books.cluster, ReadDemand(self.pool.prospect), []

        async def ask(node: str) -> None:
            with trio.move_on_after(DEMAND_SECONDS), suppress(BywayError):
                slots.append((await cluster.ask(node, query, Demand)).slots)

        async with trio.open_nursery() as nursery:
            for node in sorted({cluster.me, *cluster.alive}):
                nursery.start_soon(ask, node)
        return sum(slots)
