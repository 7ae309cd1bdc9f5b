"""What the daemon does for `byway grow`. It holds the authority, and outlasts the command."""

import trio

from byway.daemon.growth import scaling
from byway.daemon.growth.books import CHANGED, Books
from byway.daemon.growth.ledger import Loan, Pool, pool_id
from byway.daemon.growth.lenders import lender_for
from byway.daemon.growth.listing import report_loan, report_pool
from byway.daemon.growth.steward import Steward
from byway.peers.identity import load_authority
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.growth import Grow, GrowthRequest, Loans, Release
from byway.protocol.ids import content_digest
from byway.protocol.limits import LABELS_MAX, POOLS_MAX
from byway.protocol.text import clip


class Sponsor:
    def __init__(self, books: Books, nursery: trio.Nursery) -> None:
        self._books = books
        self._ledger = books.ledger
        self._nursery = nursery
        self._ordering = trio.Lock()
        self._stops = self._releases = 0  # Of all. Each calls off the orders that came before it.
        self._stewards = {
            key: Steward(books, pool, nursery) for key, pool in self._ledger.pools.items()
        }
        for steward in self._stewards.values():
            steward.stir()

    async def answer(self, request: GrowthRequest) -> Loans:
        if isinstance(request, Grow):
            return await self._grow_regardless(request)
        if isinstance(request, Release):
            return self._release(request)
        while (loans := self._report(self._ledger.loans)).edition == request.seen:
            await self._books.bells.wait(CHANGED)
        return loans

    async def _grow_regardless(self, request: Grow) -> Loans:
        """In a task of its own, so that a client's leaving cuts no submission off."""
        sender, receiver = trio.open_memory_channel[Loans | BywayError](1)

        stops, releases = self._stops, self._releases

        async def grow() -> None:
            try:
                async with self._ordering:
                    sender.send_nowait(await self._grow(request, stops, releases))
            except BywayError as error:
                sender.send_nowait(error)

        self._nursery.start_soon(grow)
        if isinstance(result := await receiver.receive(), BywayError):
            raise result
        return result

    async def _grow(self, request: Grow, stops: int, releases: int) -> Loans:
        books, order = self._books, request.order
        try:
            load_authority(books.home)
        except BywayError as error:
            hint = "run `byway grow` where `byway init` was run, or `byway authority import` here"
            raise BywayError(error.message, hint) from None
        lender, key = lender_for(order, books.home), pool_id(order)
        if len({key, *(pool.id for pool in self._ledger.active_pools())}) > POOLS_MAX:
            problem = f"{POOLS_MAX} kinds of machine are being borrowed, which is the limit"
            raise BywayError(problem, "release those of one kind")
        prospect = scaling.guessed(key, order, lender.shape())
        if len(prospect.labels) > LABELS_MAX:
            problem = f"those labels, with os, arch and engine, are over the limit of {LABELS_MAX}"
            raise BywayError(problem, "drop some")
        await lender.check()
        self._forget_pools(but=key)
        if key not in self._stewards:
            pool = Pool(key, order, prospect)
            self._ledger.pools[key], self._stewards[key] = pool, Steward(books, pool, self._nursery)
        steward = self._stewards[key]
        pool = steward.pool
        pool.order, pool.failures, pool.problem = order, 0, ""
        if pool not in self._ledger.active_pools():  # Its machines may have changed since.
            pool.prospect = prospect
        submitted = await steward.top_up(request.nodes, lambda: self._releases == releases)
        if request.most and self._stops == stops:
            pool.most = request.most
        books.save()
        steward.stir()
        await books.engine.between_steps(lambda _: None)  # Then a task may queue for them.
        loans = self._report([loan for loan in steward.live() if not steward.is_leaving(loan)])
        loans.submitted = submitted
        return loans

    def _forget_pools(self, but: str) -> None:
        kept = {but, *(loan.pool for loan in self._ledger.loans)}
        for pool in list(self._ledger.pools.values()):
            if not (pool.most or pool.id in kept):
                del self._ledger.pools[pool.id], self._stewards[pool.id]

    def _release(self, request: Release) -> Loans:
        loans = [self._find(name) for name in dict.fromkeys(request.names)]
        if request.every:
            loans = self._ledger.live_loans()
        self._stops += request.stop
        self._releases += request.every
        for pool in self._ledger.pools.values() if request.stop else ():
            pool.most = 0
        for loan in loans:
            loan.leave = "now" if request.now else loan.leave or "drain"
        self._books.save()
        return self._report(loans)

    def _find(self, text: str) -> Loan:
        for loan in reversed(self._ledger.loans):
            if text and text in (loan.name, loan.job):
                return loan
        problem = f"no borrowed node or job is called {clip(text, 80)!r}"
        raise BywayError(problem, "see `byway grow list`")

    def _report(self, loans: list[Loan]) -> Loans:
        unclosed = {loan.pool for loan in self._ledger.open_loans()}
        report = Loans(
            [report_loan(loan, self._stewards[loan.pool]) for loan in loans],
            [
                report_pool(it)
                for key, it in self._stewards.items()
                if it.pool.most or key in unclosed
            ],
        )
        report.edition = content_digest(encode([(n.state, n.reason) for n in report.nodes]))
        return report
