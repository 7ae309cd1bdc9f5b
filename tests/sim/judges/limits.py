"""Promise 6: limits hold for the whole tree. And half of promise 7: no host is flooded."""

from collections import defaultdict

from sim.judges.facts import Broken

ATTEMPTS_PER_SLOT_MAX = 2


class Limits:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        self._started_below = defaultdict(set)
        self._lenders = set()  # Workers that have had a reason to lend their slots.
        self._sleepers = set()

    def on_asked(self, worker, program):
        self._lenders.add(worker)

    def on_slept(self, worker, key, due):
        self._lenders.add(worker)
        self._sleepers.add(worker)

    def on_started(self, worker):
        task = self._facts.tasks[worker.task.id]
        self._check_host(worker)
        for levels, above in enumerate(task.line(), 1):
            if above.spec.max_depth and levels > above.spec.max_depth:
                raise Broken(6, f"{task} started {levels} levels into {above}")
        if task.match.run in self._facts.rolled_back:
            return
        self._check_deadline(worker, task)
        for above in task.line():
            (started := self._started_below[above]).add(task)
            if above.spec.max_tasks and len(started) > above.spec.max_tasks:
                raise Broken(6, f"{len(started)} tasks started at or below {above}")

    def _check_deadline(self, worker, task):
        reprieve = 0.0
        for above in task.line():
            if above.spec.deadline is not None:
                due = above.created_at + above.spec.deadline + reprieve
                if worker.deadline is None or worker.deadline > due + self._facts.slack:
                    raise Broken(6, f"{task} may run past the deadline of {above}")
            if above.spec.undoes:
                reprieve += above.parent.spec.grace

    def _check_host(self, worker):
        machine, task, spec = worker.machine, worker.task, worker.task.spec
        if spec.on not in ("", machine.name) or not spec.where.items() <= machine.labels.items():
            raise Broken(6, f"{worker.attempt} started on {machine.name}, which does not suit it")
        here = [w for w in self._facts.running if w.machine is machine and not w.dismissed]
        if sum(w.task.spec.slots for w in here if w not in self._lenders) > machine.slots:
            raise Broken(7, f"{machine.name} runs more than its {machine.slots} slots hold")
        lane = [w for w in here if (w.task.run, w.task.depth) == (task.run, task.depth)]
        if sum(w not in self._sleepers for w in lane) > ATTEMPTS_PER_SLOT_MAX * machine.slots:
            raise Broken(7, f"{machine.name} has {len(lane)} attempts at one depth of one run")

    def on_decided(self, machine, records):
        for record in records:
            if (record.kind, record.attempt) == ("accept", 1) and record.direction != "in":
                self._check_start(self._facts.tasks[record.task])

    def _check_start(self, task):
        within = task.spec.start_within
        if within is None or task.created_at is None or task.match.run in self._facts.rolled_back:
            return
        if self._world.agenda.now > task.created_at + within + self._facts.slack:
            raise Broken(6, f"{task} was accepted later than --start-within allows")
