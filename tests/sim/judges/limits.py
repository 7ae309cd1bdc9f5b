"""Promise 6: limits hold for the whole tree."""

from collections import defaultdict

from sim.judges.facts import Broken


class Limits:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        self._started_below = defaultdict(set)

    def on_started(self, worker):
        task = self._facts.tasks[worker.task.id]
        levels = 0
        for above in task.line():
            levels += not above.spec.batch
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
