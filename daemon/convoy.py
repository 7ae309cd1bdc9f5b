"""Feeds the attempts of one convoy to one worker, which goes from each to the next by itself.

The core hears of every one in order: that it has ended, or that it never began.
"""

import logging
import os
from collections import deque
from collections.abc import Callable

import trio

from byway.daemon.bells import Bells
from byway.daemon.core.events import Lingering, Overdue
from byway.daemon.engine import Engine
from byway.daemon.jobs import Job
from byway.daemon.ordering import Ordering
from byway.daemon.pool import Pool, WorkerHandle
from byway.daemon.worker.orders import Notice, Run, Stop
from byway.protocol.errors import BywayError

UNHURRIED_FOLLOWERS_MIN = 16  # With this many left, an end can wait to be committed with others.

log = logging.getLogger(__name__)


class Convoy:
    def __init__(
        self,
        engine: Engine,
        ordering: Ordering,
        bells: Bells,
        ended: Callable[[Job, bool], None],  # With whether the core should hear of it at once.
        returned: Callable[[Job], None],
    ) -> None:
        self._engine = engine
        self._ordering = ordering
        self._bells = bells
        self._ended = ended
        self._returned = returned
        self.worker: WorkerHandle | None = None
        self._unsent: list[Job] = []
        self._sent: deque[Job] = deque()  # The first is the one that runs.
        self._stops: list[Stop] = []
        self._has_orders = trio.Event()
        self._closed = False
        self._name = os.urandom(6).hex()
        self._overdue = ""
        self._life = trio.CancelScope()

    @property
    def running(self) -> Job | None:
        return self._sent[0] if self._sent else None

    def join(self, job: Job) -> None:
        if self._closed:
            self._returned(job)
        else:
            self._unsent.append(job)
            self._has_orders.set()

    def stop(self, attempt: str) -> None:
        """Stop that attempt if it runs. All that wait are returned."""
        self._close()
        self._stops.append({"kind": "stop", "attempt": attempt})
        self._has_orders.set()
        self.leave_if_done()

    def caller(self) -> Job | None:
        """The attempt that runs at this instant. It may now lend its slot, so none can follow."""
        self._hear_all()
        if job := self.running:
            self._engine.post(Lingering(job.id))
            if not self._closed or len(self._sent) > 1:
                self.stop("")
        return job

    def _close(self) -> None:
        self._closed = True
        unsent, self._unsent = self._unsent, []
        for job in unsent:
            self._returned(job)

    def leave_if_done(self) -> None:
        if self.worker and not (self._unsent or self.worker.attempts):
            self._closed = True
            self._life.cancel()

    async def run(self, pool: Pool, first: Job) -> None:
        try:
            worker = await pool.acquire(*self._ordering.warmth(first.start), for_convoy=True)
        except OSError as error:
            log.warning("a convoy has no worker: %s", error)
            self._close()
            return
        self.worker = worker
        self.leave_if_done()
        with self._life:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, worker)
                while worker.alive:
                    await worker.wait_for_notices()
                    self._hear_all()
                self._account_for_all(worker)
        pool.release(worker)

    async def _write(self, worker: WorkerHandle) -> None:
        while True:
            await self._has_orders.wait()
            jobs, stops = self._unsent, self._stops
            self._unsent, self._stops, self._has_orders = [], [], trio.Event()
            orders = [order for job in jobs if (order := self._order(job, worker))]
            self.leave_if_done()
            await worker.send(*orders, *stops)

    def _order(self, job: Job, worker: WorkerHandle) -> Run | None:
        if not self._closed and (sector := worker.reserve(job.id)):
            try:
                order = self._ordering.order_in_convoy(job.start, self._name, worker.path, sector)
            except BywayError:
                worker.forget(job.id)  # It is explained when the attempt is started alone.
            else:
                job.worker = worker
                self._sent.append(job)
                return order
        self._closed = True
        self._returned(job)
        return None

    def _hear_all(self) -> None:
        for heard in self.worker.notices() if self.worker else ():
            if "returned" in heard:
                self._take_back([job for job in self._sent if job.id in heard["returned"]])
            elif (job := self.running) and job.id == heard["attempt"]:
                self._hear(job, heard)

    def _hear(self, job: Job, heard: Notice) -> None:
        job.heard = heard
        if "exit" in heard:
            self._sent.popleft()
            self._ended(job, len(self._sent) < UNHURRIED_FOLLOWERS_MIN)
            return
        self._bells.ring(job.start.definition.id)
        if "overdue" in heard and self._overdue != job.id:
            self._overdue = job.id
            self._engine.post(Overdue(job.id, heard["overdue"]))

    def _take_back(self, jobs: list[Job]) -> None:
        for job in jobs:
            assert job.worker
            self._sent.remove(job)
            job.worker.forget(job.id)
            self._returned(job)
        self._close()
        self.leave_if_done()

    def _account_for_all(self, worker: WorkerHandle) -> None:
        """The worker is dead, and its marker shows how far it got."""
        marked = worker.marked()
        self._take_back([job for job in self._sent if job.id not in marked and not worker.damaged])
        while self._sent:
            job = self._sent.popleft()
            job.heard = marked.get(job.id)
            self._ended(job, True)
