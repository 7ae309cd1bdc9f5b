"""Asks one pool's engine about its jobs, and cancels those whose loans have ended.

An engine tells nobody of a change, so it is asked: soon after anything has happened, and less
and less often while nothing does. Nothing else waits for its answers.
"""

import logging
import math
import time
from dataclasses import dataclass

import trio

from byway.daemon.growth.books import Books
from byway.daemon.growth.ledger import Loan, Pool
from byway.daemon.growth.lenders import ANSWER_SECONDS, Job, lender_for
from byway.protocol.errors import BywayError

LOOK_SECONDS_MIN = 1.0
LOOK_SECONDS_MAX = 30.0
EXIT_SECONDS = 30.0  # For a job to end by itself, or after a cancel.
CANCELLING_SECONDS_MAX = 86400.0  # It is given up then. Its job can no longer be a member.

log = logging.getLogger(__name__)


@dataclass
class Sighting:
    """The engine's latest word on an open loan. Times are trio's."""

    job: Job | None = None
    over_at: float = math.inf  # Since when the engine has had the job as over, or not at all.
    limit_at: float | None = None
    cancelled_at: float = -math.inf


class Lookout:
    def __init__(self, books: Books, pool: Pool) -> None:
        self.submitting: set[str] = set()  # Loans of which the engine cannot be expected to know.
        self.trouble = ""  # Why it could not be asked last time.
        self.heard_at = trio.current_time()
        self._books = books
        self._pool = pool
        self._sightings: dict[str, Sighting] = {}
        self._pause = LOOK_SECONDS_MIN
        self._resting = trio.CancelScope()

    def of(self, loan: Loan) -> Sighting:
        return self._sightings.setdefault(loan.name, Sighting())

    def stir(self) -> None:
        self._pause = LOOK_SECONDS_MIN
        self._resting.deadline = min(self._resting.deadline, trio.current_time() + self._pause)

    async def run(self) -> None:
        while True:
            self._resting = trio.CancelScope()
            try:
                await self.look()
                await self._close_ended()
                self.trouble = ""
            except BywayError as error:
                if error.message != self.trouble:
                    log.warning("%s", error.message)
                self.trouble = error.message
            pause, self._pause = self._pause, min(2 * self._pause, LOOK_SECONDS_MAX)
            self._give_up()
            with self._resting:
                await trio.sleep(pause)

    def _loans(self) -> list[Loan]:
        loans = self._books.ledger.open_loans(self._pool)
        return [loan for loan in loans if loan.name not in self.submitting]

    async def look(self) -> None:
        asked_at, loans = trio.current_time(), self._loans()
        if not loans:
            return
        lender = lender_for(self._pool.order, self._books.home)
        jobs = await lender.look([loan.name for loan in loans])
        self.heard_at = trio.current_time()
        for loan in (loan for loan in loans if not loan.closed):
            seen = self.of(loan)
            seen.job = job = jobs.get(loan.name)
            seen.over_at = min(seen.over_at, asked_at) if not job or job.over else math.inf
            if job:
                loan.job, loan.host = job.id, job.host or loan.host
                if job.time_left is not None:
                    seen.limit_at = asked_at + job.time_left

    async def _close_ended(self) -> None:
        """A job that has handed over exits by itself. Any other is cancelled."""
        for loan in (loan for loan in self._loans() if loan.ended is not None):
            now, seen, since = trio.current_time(), self.of(loan), _since_end(loan)
            if seen.over_at <= now:
                if loan.job or since >= 2 * ANSWER_SECONDS:  # A slow submission may yet arrive.
                    self._close(loan)
            elif now >= seen.cancelled_at + EXIT_SECONDS and (
                since >= EXIT_SECONDS or not loan.handed_over
            ):
                seen.cancelled_at = now  # Even if it fails, so that the next has its turn.
                await lender_for(self._pool.order, self._books.home).cancel(loan.name)
                self.stir()

    def _give_up(self) -> None:
        for loan in self._loans():
            if loan.ended is not None and _since_end(loan) >= CANCELLING_SECONDS_MAX:
                log.warning("the job of %s could not be cancelled", loan.name)
                self._close(loan)

    def _close(self, loan: Loan) -> None:
        loan.closed = True
        self._sightings.pop(loan.name, None)


def _since_end(loan: Loan) -> float:
    return abs(time.time() - (loan.ended or 0.0))
