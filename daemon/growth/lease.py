"""A borrowed node's own part: when to leave, and leaving so that nothing is lost.

It drains, waits until nothing here or elsewhere needs it, and halts its engine. The sponsor then
copies the last of its journal and revokes it, which is its word to go.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable

import msgspec
import trio

from byway.daemon.cluster import Cluster
from byway.daemon.core.borrowing import is_busy, owed
from byway.daemon.core.events import Evicted, Leased
from byway.daemon.engine import Engine
from byway.daemon.settings import Settings
from byway.files.home import Home, write_durably
from byway.journal.reader import Reader
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.growth import ReadReliance, ReadTail, Reliance, Tail
from byway.protocol.text import format_duration

TICK_SECONDS = 0.25
ANSWER_SECONDS = 2.0
HANDOVER_SECONDS = 20.0  # Tasks are stopped this long before the time limit,
STOPPING_SECONDS = 12.0  # and get this much of that to end.
DRAIN_SECONDS_MAX = 300.0  # By default it drains for the last tenth of its time, or this.
LIMIT_SLACK_SECONDS = 5.0  # An engine's reports of one time limit differ by less.
OWED_SECONDS_MAX = 86400.0  # For an owner that is away to come for its results.
SPONSOR_SECONDS_MAX = 600.0  # For the sponsor to take the last of the journal.

log = logging.getLogger(__name__)


class Terms(msgspec.Struct):
    sponsor: str
    idle: float
    drain: float | None


def write_terms(home: Home, terms: Terms) -> None:
    write_durably(home.lease, msgspec.json.encode(terms))


def read_terms(home: Home) -> Terms:
    with open(home.lease, "rb") as file:
        return msgspec.json.decode(file.read(), type=Terms)


class Lease:
    def __init__(
        self, terms: Terms, engine: Engine, reader: Reader, cluster: Cluster, settings: Settings
    ) -> None:
        self._terms = terms
        self._engine = engine
        self._context = context = engine.node.context
        self._now = engine.clock.now
        self._reader = reader
        self._cluster = cluster
        self._settings = settings
        self._stop_at: float | None = None  # Until the sponsor has told of the time limit.
        self._drain_at = self._evicted_at = math.inf
        self._leaving = "it was drained" if context.me.drained else ""
        self._holdup = ""
        self._final = False
        self._asked_at = self._now()
        # By owner: how many attempts it had had here when it last said that it needed nothing.
        self._cleared = Counter[str](dict.fromkeys(context.tables.channels.open, -1))

    def tail(self, query: ReadTail) -> Tail:
        self._asked_at = self._now()
        if query.time_left is not None:
            self._limit(self._now() + query.time_left - HANDOVER_SECONDS)
        if query.leave == "now":
            self.evict("it was released with --now")
        elif query.leave:
            self._leaving = self._leaving or "it was released"
        with self._reader.snapshot():
            page = self._reader.page(None, query.after)
            open_runs = None if page.more else self._reader.open_runs()
        return Tail(
            *(page.records, page.position, page.more, page.names, page.read_at, open_runs),
            *(self._leaving, self._holdup, self._final and not page.more),
        )

    def _limit(self, stop_at: float) -> None:
        known = self._stop_at
        if known is None or not (known == stop_at or abs(known - stop_at) < LIMIT_SLACK_SECONDS):
            asked, left = self._terms.drain, stop_at - self._now()
            drain = min(DRAIN_SECONDS_MAX, left / 10) if asked is None else min(asked, left / 2)
            self._stop_at, self._drain_at = stop_at, stop_at - drain
            self._engine.post(Leased(stop_at if math.isfinite(stop_at) else None))

    def evict(self, reason: str) -> None:
        if self._evicted_at == math.inf and not self._final:
            log.warning("stopping all tasks, as %s", reason)
            self._leaving = reason
            self._engine.post(Evicted(reason))
        self._evicted_at = min(self._evicted_at, self._now())

    async def run(self, shut_down: Callable[[], None]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._leave_in_time, nursery.cancel_scope)
            while self._cluster.me not in self._cluster.revocations:
                if self._stop_at is not None and self._now() >= self._stop_at:
                    self.evict("its time was up")
                if self._now() >= self._evicted_at + HANDOVER_SECONDS:
                    break
                await trio.sleep(TICK_SECONDS)
            nursery.cancel_scope.cancel()
        shut_down()

    async def _leave_in_time(self, scope: trio.CancelScope) -> None:
        quiet_at = await self._work()
        log.info("leaving, as %s", self._leaving)
        try:
            await self._settings.drain(True)
        except BywayError:
            self.evict("its disk failed")
        await self._wind_down(quiet_at)
        last = Evicted(self._leaving, at_last=True) if is_busy(self._context) else None
        await self._engine.halt(last)
        self._final, self._holdup = True, ""
        self._asked_at = self._now()
        while self._now() < self._asked_at + SPONSOR_SECONDS_MAX:
            await trio.sleep(TICK_SECONDS)
        scope.cancel()

    async def _work(self) -> float:
        """Until there is a reason to leave. Gives the time since when it has had no task.

        An idle node that must wait for an owner anyway goes on taking tasks.
        """
        context, idle = self._context, self._terms.idle
        done, active_at = 0, self._now()
        while not self._leaving:
            await trio.sleep(TICK_SECONDS)
            holder = await self._clear_owners()
            before, done = done, context.served.total() + context.settled.total()
            if is_busy(context) or done != before:
                active_at = self._now()
            patience = max(idle, OWED_SECONDS_MAX) if holder else idle
            self._holdup = (
                self._needed_by(holder) if idle and self._now() > active_at + idle else ""
            )
            if self._now() >= self._drain_at:
                self._leaving = self._leaving or "its time was nearly up"
            elif idle and self._now() >= active_at + patience:
                self._leaving = self._leaving or f"it was idle for {format_duration(idle)}"
        return active_at

    async def _clear_owners(self) -> str:
        """Those with nothing running here, while they can be asked: they may soon be off."""
        context = self._context
        hosted = {attempt.definition.owner for attempt in context.tables.attempts.open.values()}
        return await self._holder(set(context.served - self._cleared) - hosted)

    def _needed_by(self, holder: str) -> str:
        away = "" if self._context.reachable(holder) else ", which is unreachable,"
        return holder and f"{self._context.name_of(holder)}{away} still needs it"

    async def _wind_down(self, quiet_at: float) -> None:
        """Until nothing needs this node, with no checkpoint after the last look at it."""
        context = self._context
        while self._now() < min(self._evicted_at + STOPPING_SECONDS, quiet_at + OWED_SECONDS_MAX):
            if not is_busy(context):
                served = context.served.copy()
                holder = await self._holder({*self._cluster.alive, *(served - self._cleared)})
                if not (holder or is_busy(context) or context.served != served):
                    return
                self._holdup = self._needed_by(holder)
            if is_busy(context):
                self._holdup, quiet_at = "its tasks have yet to end", self._now()
                await self._clear_owners()
            await trio.sleep(TICK_SECONDS)

    async def _holder(self, peers: set[str]) -> str:
        """One of these, or of those that are owed a message, that may still need this node."""
        context = self._context
        holders, served = owed(context), context.served.copy()

        async def ask(peer: str) -> None:
            holders.add(peer)
            with trio.move_on_after(ANSWER_SECONDS):
                try:
                    if (await self._cluster.ask(peer, ReadReliance(me), Reliance)).relies:
                        return
                except Unreachable:
                    return
                except BywayError:
                    pass  # It has been revoked, or is too old to be asked.
                holders.remove(peer)
                self._cleared[peer] = served[peer]

        me = self._cluster.me
        async with trio.open_nursery() as nursery:
            for peer in sorted(peers - holders - {me}):
                nursery.start_soon(ask, peer)
        return min(holders, default="")
