"""Promises 1 to 4: what is acknowledged gets one true outcome, and no work is done twice."""

from collections import defaultdict

from msgspec.structs import replace

from byway.daemon.core.lifecycle import NOT_RETRIED
from byway.protocol.records import Shelf
from byway.protocol.tasks import State
from sim.judges.facts import Broken

SUSPEND_SECONDS = 5.5  # A node is sure to notice a longer one.


class Once:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        self._admitted = {}
        self._children = defaultdict(set)  # By parent and program.
        self._given = defaultdict(list)  # By worker and program.
        self._exits = defaultdict(list)
        self._steps = set()
        self._cells = {}
        self._timers = {}
        self._abandoned = set()
        self._written_off = set()  # Attempts of a convoy that met a power cut.
        self._listening_since = {}  # By machine, and by machine and peer.
        self._offered_to = {}

    def _whole(self, run):
        return run not in self._facts.rolled_back

    def on_admitted(self, worker, program, match):
        task = self._admitted[match.task] = self._facts.tasks[match.task]
        if not self._whole(match.run):
            return
        if not task.owner.disk.row(Shelf.TASKS, match.task):
            raise Broken(1, f"{task} was acknowledged, but is not on its owner's disk")
        if worker is None:
            return
        if task.parent is not self._facts.tasks[worker.task.id]:
            raise Broken(3, f"{worker.attempt} was given {task}, which is not its child")
        self._count_child(task, program)
        given = self._given[worker, program]
        if match.task in given and not program.spec.key:
            raise Broken(3, f"{worker.attempt} was given {task} for two requests")
        self._world.tally["path: child replayed"] += worker.number > 1 and bool(task.workers)
        given.append(match.task)

    def _count_child(self, task, program):
        (children := self._children[task.parent, program]).add(task)
        if len(children) > program.copies:
            raise Broken(3, f"{task.parent} got {len(children)} tasks for {program}")

    def on_started(self, worker):
        task = self._facts.tasks[worker.task.id]
        if not self._whole(task.match.run) and not self._remembered(task):
            return
        numbers = [other.number for other in task.workers]
        if len(numbers) > task.spec.retries + 1 or numbers.count(worker.number) > 1:
            raise Broken(2, f"{task} started as attempts {numbers}")
        if task.parent:
            self._count_child(task, worker.program)
        for other in task.workers:
            succeeded = other.outcome and other.outcome.state is State.SUCCEEDED
            if succeeded and other.number < worker.number and not self._doubted(other):
                raise Broken(3, f"{task} ran again after it had succeeded")

    def _remembered(self, task):
        """A restore can repeat a task only by erasing its owner's every trace of it."""
        return task.match.task not in self._facts.forgotten

    def _doubted(self, worker):
        return (worker.task.id, worker.number) in self._abandoned | self._written_off

    def on_written_off(self, start):
        self._written_off.add((start.definition.id, start.number))

    def on_ended(self, worker):
        self._exits[worker.task.id].append(worker.outcome)

    def on_settled(self, task):
        outcome = task.outcome
        if outcome.state in (State.SUCCEEDED, State.FAILED) and not task.spec.batch:
            if task.overruled:
                outcome = replace(outcome, state=State.SUCCEEDED, reason="", hint="")
            exits = self._exits[task.match.task]
            alike = (outcome.state, outcome.exit_code) in [(e.state, e.exit_code) for e in exits]
            if outcome not in exits and not (alike and NOT_RETRIED in outcome.reason):
                raise Broken(1, f"{task} {outcome.state}, but none of its attempts did")
        elif outcome.state is State.REFUSED and task.workers and self._whole(task.match.run):
            raise Broken(2, f"{task} ran, yet is said to be refused")
        elif outcome.state is State.LOST and not self._may_be_lost(task):
            raise Broken(4, f"{task} is lost, though no worker died and no node was silent")

    def _may_be_lost(self, task):
        if self._world.fault_free:
            return False
        vanished = any(w.outcome and w.outcome.state is State.LOST for w in task.workers)
        abandoned = any(task.match.task == one for one, _ in self._abandoned | self._written_off)
        return vanished or abandoned or task.match.run in self._facts.voided

    def on_delivered(self, match, outcome):
        task = self._facts.tasks[match.task]
        if self._whole(match.run) and (outcome is None or outcome != task.outcome):
            raise Broken(3, f"a client was told that {task} ended as {outcome}")

    def on_stepped(self, worker, key):
        if (worker.task.id, key) in self._steps and self._whole(worker.task.run):
            raise Broken(3, f"{worker.attempt} ran a step for the second time")
        self._steps.add((worker.task.id, key))

    def on_recalled(self, worker, recall):
        cell = (recall.task, recall.key)
        # An attempt that was superseded may be reading an answer from long ago.
        if not self._whole(recall.run) or (recall.value is None and self._doubted(worker)):
            return
        if self._cells.get(cell, recall.value) != recall.value:
            raise Broken(3, f"the cell {recall.key} of {worker.attempt} has changed")
        if recall.value:
            self._cells[cell] = recall.value

    def on_slept(self, worker, key, due):
        first = self._timers.setdefault((worker.task.id, key), due)
        if abs(due - first) > self._facts.slack and self._whole(worker.task.run):
            raise Broken(3, f"{worker.attempt} sleeps until {due:.2f}, not {first:.2f}")

    # An owner may give up on an attempt only after it has listened in vain for `--lost-after`.

    def on_began(self, machine):
        self._listening_since[machine] = self._world.agenda.now

    def on_woke(self, machine, seconds):
        if seconds > SUSPEND_SECONDS:
            self.on_began(machine)

    def on_link_down(self, machine, peer):
        self._listening_since[machine, peer.id] = self._world.agenda.now

    def on_decided(self, machine, records):
        for record in records:
            if record.kind == "offer" and record.direction != "in":
                self._offered_to[record.task, record.attempt] = record.peer
            elif record.kind == "abandon":
                self._abandoned.add((record.task, record.attempt))
                self._check_patience(machine, record)

    def _check_patience(self, machine, record):
        task = self._facts.tasks[record.task]
        if self._world.fault_free:
            raise Broken(4, f"{task} was abandoned, though nothing went wrong")
        if record.run in self._facts.voided or self._world.stopping.is_stopping(task):
            return
        peer, since = self._offered_to[record.task, record.attempt], self._listening_since
        silence = self._world.agenda.now - max(since[machine], since.get((machine, peer), 0))
        if silence < task.lost_after - 0.05:
            raise Broken(4, f"{task} was abandoned after only {silence:.2f}s of silence")

    def on_at_rest(self):
        for task in self._admitted.values():
            if not task.outcome and self._remembered(task):
                raise Broken(1, f"{task} was acknowledged, but never got an outcome")
