"""Choosing what `gc` takes: whatever has been idle for longest, until the rules are met.

A run that has ended here may go on elsewhere, so none is chosen until the peers have been asked.
"""

import heapq
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from operator import attrgetter

import trio

from byway.daemon.cluster import Cluster
from byway.daemon.leftovers import Setup
from byway.daemon.sweep import Marks, stored
from byway.files.blobs import Blobs, size_of
from byway.files.home import Home
from byway.journal.copies import copied_activity
from byway.journal.inventory import Inventory, Run
from byway.protocol.errors import BywayError
from byway.protocol.records import Shelf
from byway.protocol.tasks import Data
from byway.protocol.upkeep import RUNS_ASKED_MAX, Activities, Activity, ReadActivity

ANSWER_SECONDS = 60.0  # A slower peer counts as away.
HISTORY_QUIET_SECONDS = 86400.0  # A folder's checkpoints may be the only copy of undone work.


@dataclass
class Rules:
    older_than: float | None
    keep_size: int | None
    quiet: float = 0.0  # What has been idle for less is not taken for its size.

    def is_due(self, idle: float, excess: int) -> bool:
        too_old = self.older_than is not None and idle >= self.older_than
        return too_old or (excess > 0 and idle >= self.quiet)


@dataclass
class Choice:
    runs: list[Run] = field(default_factory=list)
    setups: list[Setup] = field(default_factory=list)
    kept_open: int = 0
    kept_for: Counter[str] = field(default_factory=Counter)  # By the peer that did not answer.


class Scales:
    """How far the node is over its size, as runs are taken off. Slow."""

    def __init__(self, home: Home, inventory: Inventory) -> None:
        self._home = home
        self._blobs = Blobs(home)
        self._inventory = inventory
        self._marks = Marks(home)
        self.excess = 0

    def load(self, room: int) -> None:
        """Blobs that no run holds do not count, since taking runs would not get rid of them."""
        room -= self._inventory.size()
        if sum(data.size for _, data in stored(self._home)) <= room:
            return
        buried = {run.number: run for run in self._inventory.buried_runs()}
        self.excess = -room - sum(map(self._inventory.size_of, buried.values()))
        for number, data in self._inventory.all_holds():
            if number not in buried:
                self.excess += self._weight(self._marks.add(data))

    def take_off(self, run: Run) -> None:
        self.excess -= self._inventory.size_of(run)
        for data in self._inventory.holds(run):
            self.excess -= self._weight(self._marks.drop(data))

    def _weight(self, blobs: list[Data]) -> int:
        return sum(size_of(self._blobs.path(data)) for data in blobs)


def _histories(inventory: Inventory, runs: list[Run]) -> set[str]:
    """Slow. Those that are a folder's checkpoints, and have no task."""
    return {
        run.id
        for run in runs
        if inventory.row(Shelf.CHECKPOINTS, f"{run.id}/1")
        and not inventory.row(Shelf.TASKS, run.id)
        and not inventory.rows_starting(Shelf.ATTEMPTS, run.id, 1)
    }


def _dated(home: Home, inventory: Inventory, runs: list[Run]) -> list[Run]:
    """Slow. A run that is here only in borrowed nodes' copies takes its place by their records."""

    def dated(run: Run) -> Run:
        times = (copied_activity(home, node, run.id)[0] for node in inventory.copies(run.id))
        return run._replace(time=max(times, default=0.0))

    guests = sorted((dated(run) for run in runs if not run.position), key=attrgetter("time"))
    return list(heapq.merge(guests, (run for run in runs if run.position), key=attrgetter("time")))


async def choose(
    home: Home, inventory: Inventory, cluster: Cluster, rules: Rules, idle: list[Setup], busy: int
) -> Choice:
    """`idle` are the prepared folders that may go, and `busy` is the size of the others."""
    scales, choice, now = Scales(home, inventory), Choice(), time.time()
    if rules.keep_size is not None:
        room = rules.keep_size - busy - sum(setup.size for setup in idle)
        await trio.to_thread.run_sync(scales.load, room)
    runs: list[Run] = []
    if scales.excess > 0:
        runs = await trio.to_thread.run_sync(inventory.all_runs)
    elif rules.older_than is not None:
        runs = await trio.to_thread.run_sync(inventory.early_runs, now - rules.older_than, now)

    runs = await trio.to_thread.run_sync(_dated, home, inventory, runs)

    def idle_for(item: Run | Setup) -> float:
        return max(0.0, now - (item.time if isinstance(item, Run) else item.used))

    histories: set[str] = set()
    if scales.excess > 0:
        histories = await trio.to_thread.run_sync(_histories, inventory, runs)
    patient = replace(rules, quiet=HISTORY_QUIET_SECONDS)

    def is_due(item: Run | Setup) -> bool:
        is_history = isinstance(item, Run) and item.id in histories
        return (patient if is_history else rules).is_due(idle_for(item), scales.excess)

    live: list[Run | Setup] = [run for run in runs if run.id and run.id not in histories]
    last = (run for run in runs if run.id in histories)
    due = filter(is_due, chain(heapq.merge(live, idle, key=idle_for, reverse=True), last))
    while batch := list(islice(due, RUNS_ASKED_MAX)):
        survey = Survey(cluster)
        await survey.take([item.id for item in batch if isinstance(item, Run) and not item.open])
        for item in batch:
            if not is_due(item):
                continue
            if isinstance(item, Setup):
                choice.setups.append(item)
                scales.excess -= item.size
            elif item.open or survey.is_open(item.id):
                choice.kept_open += 1
            elif away := survey.away(item.id):
                choice.kept_for.update(away)
            elif rules.is_due(survey.idle(item.id), scales.excess):
                choice.runs.append(item)
                if scales.excess > 0:
                    await trio.to_thread.run_sync(scales.take_off, item)
    return choice


class Survey:
    """What every live node, this one included, says of some runs.

    Each is asked twice. Work can move from a node that has yet to answer to one that has answered,
    but not without a new record there.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._answers: dict[str, tuple[Activities, Activities]] = {}

    async def take(self, runs: list[str]) -> None:
        if runs:
            first, second = await self._ask_all(runs), await self._ask_all(runs)
            self._answers = {node: (first[node], second[node]) for node in first if node in second}

    async def _ask_all(self, runs: list[str]) -> dict[str, Activities]:
        answers = {}

        async def ask(node: str) -> None:
            try:
                with trio.move_on_after(ANSWER_SECONDS):
                    answers[node] = await self._cluster.ask(node, ReadActivity(runs), Activities)
            except BywayError:
                pass  # It is away, like one that has no link.

        async with trio.open_nursery() as nursery:
            for node in sorted(self._cluster.alive):
                nursery.start_soon(ask, node)
        me = self._cluster.me
        return answers | {me: await self._cluster.ask(me, ReadActivity(runs), Activities)}

    def _of(self, run: str) -> list[Activity]:
        return [second.runs[run] for _, second in self._answers.values() if run in second.runs]

    def is_open(self, run: str) -> bool:
        for first, second in self._answers.values():
            before, after = first.runs.get(run), second.runs.get(run)
            if after and (after.open or not before or before.position != after.position):
                return True
        return False

    def away(self, run: str) -> list[str]:
        """The nodes that anyone knows to have taken part, and that did not answer."""
        return sorted({peer for seen in self._of(run) for peer in seen.peers} - set(self._answers))

    def idle(self, run: str) -> float:
        return min((seen.idle for seen in self._of(run)), default=0.0)
