"""A batch makes one task of each item, keeps to `--jobs` and `--fail-fast`, and reports truly."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from byway.protocol.messages import Noted
from byway.protocol.records import Shelf
from byway.protocol.tasks import State
from sim.judges.facts import Broken


@dataclass
class Ledger:
    spawned: Counter = field(default_factory=Counter)  # By program.
    open: list = field(default_factory=list)
    unsuccessful: int = 0
    fed: int = 0  # As far as a client has been told.
    sealed: bool = False
    feeders: list = field(default_factory=list)


class Batches:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        self._ledgers = defaultdict(Ledger)

    def _judged(self, batch):
        return batch.match.run not in self._facts.voided

    def on_feeding(self, client, match):
        self._ledgers[self._facts.tasks[match.task]].feeders.append(client)

    def on_fed(self, client, match, count, last, answer):
        ledger = self._ledgers[batch := self._facts.tasks[match.task]]
        if not isinstance(answer, Noted):
            ledger.feeders.remove(client)
            if answer and self._judged(batch):
                raise Broken("batches", f"{batch} refused its own list: {answer.reason}")
        elif not answer.enough:
            self._world.tally["path: list fed again"] += count < ledger.fed
            ledger.fed, ledger.sealed = max(ledger.fed, count), ledger.sealed or last

    def on_committed(self, machine, records):
        for record in records:
            if record.kind in ("admit", "spawn", "settle") and record.direction != "in":
                task = self._facts.tasks[record.task]
                if task.spec.batch:
                    self._ledgers.setdefault(task, Ledger())
                if machine is not task.owner:
                    continue  # A restore erased it, and it has been made again elsewhere.
                if task.batch and record.kind == "spawn":
                    self._on_spawn(task.batch, task)
                elif task.batch and record.kind == "settle":
                    self._on_item_end(task.batch, task)
                elif task.spec.batch and record.kind == "settle" and self._judged(task):
                    self._check_outcome(task)

    def _on_spawn(self, batch, item):
        ledger, options = self._ledgers[batch], batch.spec.batch
        ledger.spawned[item.program] += 1
        ledger.open.append(item)
        if not self._judged(batch):
            return
        if ledger.spawned[item.program] > item.program.copies:
            raise Broken("batches", f"{batch} made more tasks of {item.program} than it listed")
        if options.jobs and len(ledger.open) > options.jobs:
            raise Broken("batches", f"{batch} has {len(ledger.open)} items open, past its --jobs")
        if options.fail_fast and ledger.unsuccessful:
            raise Broken("batches", f"{batch} went on to {item} in spite of --fail-fast")

    def _on_item_end(self, batch, item):
        ledger = self._ledgers[batch]
        ledger.open = [other for other in ledger.open if other is not item]
        if item.outcome.state is not State.SUCCEEDED:
            ledger.unsuccessful += 1
            # One that is being stopped anyway does so in its own time.
            if batch.spec.batch.fail_fast and not self._world.stopping.may_stop(batch):
                self._world.tally["path: batch failed fast"] += 1
                self._world.tell("failed_fast", batch)

    def _check_outcome(self, batch):
        ledger, state = self._ledgers[batch], batch.outcome.state
        if ledger.open:
            raise Broken("batches", f"{batch} ended before its item {ledger.open[0]}")
        left = len(batch.program.items) - ledger.spawned.total()
        if state is State.SUCCEEDED and (left > 0 or ledger.unsuccessful):
            raise Broken("batches", f"{batch} succeeded, but not all of its items did")
        excused = ledger.unsuccessful and (left <= 0 or batch.spec.batch.fail_fast)
        if state is State.FAILED and not excused:
            raise Broken("batches", f"{batch} failed with {left} items left, for no reason")

    def has_reason_to_wait(self, batch):
        ledger, options = self._ledgers[batch], batch.spec.batch
        if not self._judged(batch):
            return True
        stopping = self._world.stopping.may_stop(batch) or (
            options.fail_fast and ledger.unsuccessful
        )
        if ledger.open and (stopping or len(ledger.open) == options.jobs):
            return True
        expects_more = options.over == "items" and not ledger.sealed
        return ledger.spawned.total() >= ledger.fed and bool(ledger.open or expects_more)

    def unfed(self):
        """Those whose list nobody will complete, and which no parent's end will stop."""
        machines = self._world.machines.values()
        for batch, ledger in self._ledgers.items():
            if not batch.program.items or any(client.scope.alive for client in ledger.feeders):
                continue
            has_parent = batch.parent and not batch.parent.outcome
            if self._judged(batch) and (ledger.sealed or has_parent):
                continue
            rows = [m.disk.shelves[Shelf.TASKS].get(batch.match.task) for m in machines]
            if any(row and row.open for row in rows):
                yield batch
