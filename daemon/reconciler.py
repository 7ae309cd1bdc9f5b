"""Reconciliation: the journal held against the real processes, blobs and peers.

Work moves on while we look, so a difference counts only if a second look finds it too. It is then
repaired if that is safe, and journalled either way, which is how `drift` comes to report it.
"""

import logging
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import trio
from trio.to_thread import run_sync

from byway.daemon.cluster import Cluster
from byway.daemon.core.events import Found
from byway.daemon.core.reconciling import beliefs
from byway.daemon.debts import TREE_LEVELS, Debt, lacking, owed_inputs, owed_results
from byway.daemon.engine import Engine
from byway.daemon.runner import Runner
from byway.daemon.strays import Stray, find_strays, is_paused, name_of
from byway.daemon.transfers import Transfers
from byway.daemon.worker.processes import children, signal_all, with_descendants
from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.journal.reader import Reader
from byway.protocol.errors import BywayError
from byway.protocol.ids import attempt_id
from byway.protocol.queries import Done
from byway.protocol.records import Discrepancy
from byway.protocol.tasks import State
from byway.protocol.upkeep import Belief, Compare, Comparison

INTERVAL_SECONDS = 120.0
INTERVAL_SECONDS_MAX = 3600.0
CPU_SHARE_MAX = 0.001  # A pass that costs more than this of its interval puts the next one off.
SECOND_LOOK_SECONDS = 0.5
PEER_PATIENCE_SECONDS = 10.0
REPAIR_SECONDS_MAX = 600.0
DIFFERENCES_MAX = 1000  # Dealt with in one pass.

log = logging.getLogger(__name__)


class Difference(NamedTuple):
    found: Found
    mend: Callable[[], Awaitable[str]] | None = None  # Gives what it did, if it could.


def _found(what: str, run: str, task: str, attempt: int, detail: str, cause: str) -> Found:
    return Found(Discrepancy(run=run, task=task, attempt=attempt, what=what, detail=detail), cause)


class Reconciler:
    def __init__(
        self, home: Home, engine: Engine, cluster: Cluster, runner: Runner, transfers: Transfers
    ) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._engine = engine
        self._context = engine.node.context
        self._cluster = cluster
        self._runner = runner
        self._transfers = transfers
        self._position = 0  # In the journal. Each pass checks the results in one more page.
        self._one_at_a_time = trio.Lock()

    async def run(self) -> None:
        interval = INTERVAL_SECONDS
        while True:
            await trio.sleep(interval)
            began = time.process_time()
            try:
                await self.reconcile(None)
            except (BywayError, OSError) as error:
                log.warning("reconciliation did not finish: %s", error)
            affordable = (time.process_time() - began) / CPU_SHARE_MAX
            interval = min(max(INTERVAL_SECONDS, affordable), INTERVAL_SECONDS_MAX)

    async def reconcile(self, run: str | None) -> Done:
        """All of one run. Or, for None, all open work and a further part of what is finished."""
        async with self._one_at_a_time:
            debts = await self._debts(run)
            if first := await self._look(run, debts):
                await trio.sleep(SECOND_LOOK_SECONDS)
                second = await self._look(run, debts)
                for key in [key for key in first if key in second][:DIFFERENCES_MAX]:
                    await self._settle(second[key])
                await self._engine.between_steps(lambda _: None)  # Then it is all committed.
        return Done()

    async def _settle(self, difference: Difference) -> None:
        found, news = difference.found, difference.found.discrepancy
        if difference.mend:
            news.repair = await difference.mend()
        log.warning("task %s: %s; %s", news.task, news.detail, news.repair or "left as it is")
        self._engine.post(found)

    async def _look(self, run: str | None, debts: list[Debt]) -> dict[tuple[str, ...], Difference]:
        strays = await run_sync(lambda: list(find_strays(self._home)))
        differences = [*self._strays(strays), *self._paused(), *await self._unpaid(debts)]
        for peer in [*self._context.alive]:
            with trio.move_on_after(PEER_PATIENCE_SECONDS), suppress(BywayError):
                differences += await self._disputes(peer)
        return {
            (news.task, news.what, news.detail, difference.found.cause): difference
            for difference in differences
            if run in (None, (news := difference.found.discrepancy).run)
        }

    def _strays(self, strays: list[Stray]) -> Iterator[Difference]:
        for stray in strays:
            attempt = self._context.tables.attempts.get(attempt_id(stray.task, stray.attempt))
            if attempt and not attempt.outcome:
                continue
            state = "is over" if attempt else "is not in the journal"
            detail = (
                f"process {stray.pid} ({name_of(stray.pid)}) bears the marks of "
                f"attempt {stray.attempt}, which {state}"
            )
            cause = attempt.accepted if attempt else ""
            found = _found("stray", stray.run, stray.task, stray.attempt, detail, cause)
            # A worker that saw its attempt end left nothing. So another service started this one.
            ours = attempt and attempt.outcome and attempt.outcome.state is State.LOST
            yield Difference(found, partial(_kill, stray.pid) if ours else None)

    def _paused(self) -> Iterator[Difference]:
        for pid, key in self._runner.workers():
            if not (attempt := self._context.tables.attempts.open.get(key)):
                continue
            task, number = attempt.definition, attempt.number
            found = partial(_found, "paused", task.run, task.id, number, cause=attempt.accepted)
            if is_paused(pid):
                detail = f"attempt {number} counts as running, but its worker is paused"
                yield Difference(found(detail), partial(_resume, pid))
            elif (programs := children(pid)) and all(map(is_paused, programs)):
                yield Difference(found(f"attempt {number} counts as running, but is paused"))

    async def _debts(self, run: str | None) -> list[Debt]:
        def read() -> list[Debt]:
            with closing(Reader(self._home.journal)) as reader:
                page = reader.page(run, 0 if run else self._position)
                debts = owed_results(reader, page)
                while run and page.more:
                    debts += owed_results(reader, page := reader.page(run, page.position))
            if not run:
                self._position = page.position if page.more else 0
            return debts

        return [*owed_inputs(self._context, run), *await run_sync(read)]

    async def _unpaid(self, debts: list[Debt]) -> list[Difference]:
        needed = {debt.data for debt in debts}
        spoilt = await run_sync(lambda: {data for data in needed if lacking(self._blobs, data)})
        differences = []
        for debt in (debt for debt in debts if debt.data in spoilt):
            detail = f"{self._context.me.name} has lost {debt.what}"
            found = _found("missing_files", debt.run, debt.task, 0, detail, debt.record)
            differences.append(Difference(found, partial(self._fetch_again, debt)))
        return differences

    async def _fetch_again(self, debt: Debt) -> str:
        """Blobs go by their hashes, so a copy from anywhere is the right one."""
        for peer in sorted(self._context.alive, key=lambda peer: peer != debt.holder):
            with trio.move_on_after(REPAIR_SECONDS_MAX), suppress(BywayError):
                for _ in range(TREE_LEVELS):
                    for part in await run_sync(lacking, self._blobs, debt.data):
                        await self._transfers.pull(part, peer)
                if not await run_sync(lacking, self._blobs, debt.data):
                    return f"copied again from {self._context.name_of(peer)}"
        return ""

    async def _disputes(self, peer: str) -> list[Difference]:
        context = self._context
        letters = (letter for letter in context.tables.outbox.open.values() if letter.peer == peer)
        oldest, held = (
            min(letters, key=lambda one: one.number, default=None),
            beliefs(context, peer),
        )
        if not (oldest or held):
            return []
        answer = await self._cluster.ask(peer, Compare(context.me.id, held), Comparison)
        name = context.name_of(peer)
        differences = [Difference(_denied(belief, name)) for belief in answer.denied]
        if oldest and oldest.message and answer.received < oldest.number - 1:
            detail = (
                f"{name} has forgotten messages that it acknowledged, and so takes no more: "
                "its folder has gone back in time, and it must be started with --restored"
            )
            task, cause = oldest.message.task, oldest.record
            differences.append(Difference(_found("unreceived", oldest.run, task, 0, detail, cause)))
        return differences


def _denied(belief: Belief, peer: str) -> Found:
    if belief.owned:
        detail, repair = f"{peer} should have attempt {belief.attempt}, and has not", "given up"
    else:
        detail, repair = f"its owner, {peer}, does not want attempt {belief.attempt}", "stopped"
    found = _found("disagreement", belief.run, belief.task, belief.attempt, detail, belief.record)
    found.discrepancy.repair, found.belief = repair, belief
    return found


async def _kill(pid: int) -> str:
    signal_all(with_descendants([pid]), signal.SIGKILL)
    return "killed"


async def _resume(pid: int) -> str:
    signal_all([pid], signal.SIGCONT)
    return "continued"
