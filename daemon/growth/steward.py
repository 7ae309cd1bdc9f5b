"""Looks after one pool: submits its jobs, and follows each loan to its end."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import trio

from byway.daemon.core.owner import RELINK_SECONDS
from byway.daemon.growth import scaling
from byway.daemon.growth.books import Books
from byway.daemon.growth.copier import Copier
from byway.daemon.growth.ledger import Loan, Pool
from byway.daemon.growth.lenders import lender_for
from byway.daemon.growth.lookout import Lookout
from byway.daemon.growth.queues import DEMAND_SECONDS, count_queues
from byway.daemon.growth.script import EXIT_CAUSES, write_script
from byway.peers.invitations import admitted
from byway.protocol.errors import BywayError
from byway.protocol.growth import ReadDemand, ReadTail
from byway.protocol.text import format_duration

TICK_SECONDS = 0.25
UNWANTED_SECONDS = 15.0  # A job that has not started is cancelled after this long with no queue.
PARTING_SECONDS = 30.0  # For a node to hand over once it has been told to stop.
SILENCE_SECONDS_MAX = 3600.0  # Of a node whose engine cannot be asked either.

log = logging.getLogger(__name__)


@dataclass
class Watch:
    """What is known of a loan's node, and need not outlast the daemon. Times are trio's."""

    changed_at: float  # When `linked` last did.
    linked: bool = False
    copier: Copier | None = None
    ordered_at: float = math.inf  # When it was told to leave at once.


class Steward:
    def __init__(self, books: Books, pool: Pool, nursery: trio.Nursery) -> None:
        self.pool = pool
        self.lookout = Lookout(books, pool)
        self.trouble = ""  # With this node's own files.
        self._books = books
        self._nursery = nursery
        self._watches: dict[str, Watch] = {}
        self._counting = trio.Lock()  # From counting the loans to adding those that lack.
        self._running = False
        self._demand = 0
        self._started_at = trio.current_time()

    def live(self) -> list[Loan]:
        return self._books.ledger.live_loans(self.pool)

    def watch(self, loan: Loan) -> Watch:
        return self._watches.setdefault(loan.name, Watch(trio.current_time()))

    def is_leaving(self, loan: Loan) -> bool:
        copier = self.watch(loan).copier
        return bool(loan.leave or (copier and copier.tail and copier.tail.leaving))

    def time_left(self, loan: Loan) -> float | None:
        order, limit_at = self.pool.order, self.lookout.of(loan).limit_at
        if order.engine == "ray" and order.time and loan.joined:  # It has no limits of its own.
            return loan.joined + order.time - time.time()
        return None if limit_at is None else limit_at - trio.current_time()

    def stir(self) -> None:
        self.lookout.stir()
        if not self._running:
            self._running = True
            self._nursery.start_soon(self._run)

    async def _run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.lookout.run)
            nursery.start_soon(self._follow_queues)
            while self._tick():
                await trio.sleep(TICK_SECONDS)
            self._running = False
            nursery.cancel_scope.cancel()

    def _tick(self) -> bool:
        """Whether anything is left to look after."""
        pool = self.pool
        if not (lasting := bool(pool.most or self._books.ledger.open_loans(pool))):
            pool.order.env.pop("SLURM_JWT", None)
        try:
            self._advance()
            self.trouble = ""
        except BywayError as error:
            if error.message != self.trouble:
                log.warning("%s", error.message)
            self.trouble = error.message
        return lasting or bool(self.trouble) or self._counting.locked()

    # Submitting

    async def top_up(self, nodes: int, still_wanted: Callable[[], bool]) -> int:
        """Gives how many jobs that took."""
        async with self._counting:
            await self.lookout.look()  # One may have ended, or a crash may have cut it off.
            self._advance()
            staying = [loan for loan in self.live() if not self.is_leaving(loan)]
            for loan in staying[:nodes]:
                loan.automatic = False
            lacking = max(0, nodes - len(staying))
            self._books.check_room(lacking)
            for done in range(lacking):
                try:
                    if not still_wanted():
                        raise BywayError("the order was called off by `release --all`")
                    await self._submit(automatic=False)
                except BywayError as error:
                    after = f" (after {done} of {lacking} jobs were submitted)" if done else ""
                    raise BywayError(error.message + after, error.hint) from None
            return lacking

    async def _submit(self, *, automatic: bool) -> None:
        books, order = self._books, self.pool.order
        lender = lender_for(order, books.home)
        loan, token = books.open_loan(self.pool, automatic=automatic)
        script = write_script(order, loan.name, lender.shape(), books.mesh.identity, token)
        self.lookout.submitting.add(loan.name)
        self.stir()
        try:
            loan.job = await lender.submit(loan.name, script)
        except BywayError as error:
            if loan.ended is None:
                self._end(loan, error.message, failed=True)
            raise
        finally:
            self.lookout.submitting.remove(loan.name)
            self.stir()
        books.save()

    async def _follow_queues(self) -> None:
        pool, wanted_at = self.pool, trio.current_time()
        while True:
            before, books = self._demand, self._books
            query = ReadDemand(pool.prospect, scaling.rivals(books.ledger, pool, time.time()))
            self._demand = await count_queues(books.cluster, query) if pool.most else 0
            if self._demand:
                wanted_at = trio.current_time()
            try:
                if not pool.most or trio.current_time() >= wanted_at + UNWANTED_SECONDS:
                    self._cancel_unwanted()
                await self._meet(min(before, self._demand))
            except BywayError as error:
                pool.problem = error.message
            await trio.sleep(DEMAND_SECONDS)

    def _cancel_unwanted(self) -> None:
        for loan in self.live():
            job = self.lookout.of(loan).job
            if loan.automatic and job and not (job.running or loan.node):
                self._end(loan, "no task waited for it any more", failed=False)

    async def _meet(self, demand: int) -> None:
        async with self._counting:
            settled_at = trio.current_time() - 2 * DEMAND_SECONDS
            live = self.live()
            coming = sum(not loan.node or self.watch(loan).changed_at > settled_at for loan in live)
            for _ in range(scaling.shortfall(self.pool, live, coming, demand, time.time())):
                if self.pool.most:  # It may be stopped between two of them.
                    await self._submit(automatic=True)

    # Following

    def _advance(self) -> None:
        books = self._books
        joined = admitted(books.home) if any(not loan.node for loan in self.live()) else {}
        for loan in self.live():
            if not loan.node and loan.invitation in joined:
                loan.node, loan.joined = joined[loan.invitation], time.time()
            if loan.node:
                self._attend(loan, self.watch(loan))
            if end := self._ending(loan, self.watch(loan)):
                self._end(loan, end[0], failed=end[1])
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
            self.lookout.stir()
        if watch.copier.worked and not loan.worked:
            loan.worked, pool.failures, pool.problem = True, 0, ""
        if member := books.engine.node.context.alive.get(loan.node):
            pool.prospect = scaling.learnt(pool.prospect, member)

    def _terms(self, loan: Loan, after: int) -> ReadTail:
        return ReadTail(after, self.time_left(loan), loan.leave)

    def _ending(self, loan: Loan, watch: Watch) -> tuple[str, bool] | None:
        """Why the loan is over, if it is, and whether that is a failure."""
        now, copier, seen = trio.current_time(), watch.copier, self.lookout.of(loan)
        in_touch = watch.linked or (loan.node and now < self._started_at + RELINK_SECONDS)
        patience = PARTING_SECONDS if in_touch else 0.0
        if loan.leave == "now":
            watch.ordered_at = min(watch.ordered_at, now)
        if copier and copier.done and copier.tail:
            loan.handed_over, loan.whole = True, not copier.skipped
            return copier.tail.leaving, False
        if loan.node in self._books.cluster.revocations:
            return "it was revoked", False
        if loan.leave and not loan.node:
            return "it was released before it began", False
        if now >= watch.ordered_at + patience:
            return "it was released with --now, and did not hand over", False
        if now >= seen.over_at + patience:
            if not seen.job:
                return "its engine " + ("has forgotten it" if loan.job else "never got it"), True
            cause = EXIT_CAUSES.get(seen.job.exit_code)
            return f"its job ended as {seen.job.reason}" + (f": {cause}" if cause else ""), True
        silence = now - max(self.lookout.heard_at, watch.changed_at)
        if self.lookout.trouble and not watch.linked and silence >= SILENCE_SECONDS_MAX:
            return f"neither it nor its engine answered for {format_duration(silence)}", True
        return None

    def _end(self, loan: Loan, why: str, *, failed: bool) -> None:
        if failed:
            scaling.note_failure(self.pool, loan.submitted, why, time.time())
        elif self._demand and loan.node and not (loan.worked or loan.leave):
            futile = f"{loan.name} got none of the queued tasks; can their owners reach it?"
            scaling.note_failure(self.pool, loan.submitted, futile, time.time())
        self._books.end_loan(loan, why, failed=failed)
        if (watch := self._watches.pop(loan.name, None)) and watch.copier:
            watch.copier.scope.cancel()
        self.stir()
        self._books.save()
