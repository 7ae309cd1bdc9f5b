"""Promise 5, both ways: nothing outlives its task, and nothing is stopped without a reason."""

from collections import defaultdict
from math import inf

from byway.protocol.records import decode_body
from byway.protocol.tasks import State
from sim.judges.facts import Broken

BY_ITSELF = (State.SUCCEEDED, State.FAILED)
NEWS_SECONDS = 0.5  # In a calm cluster.


class Stopping:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        # What is durable, and so must have its effect: (when, where, whether by itself, place).
        self._ends = defaultdict(list)  # By task, or by task and attempt.
        # What may have had an effect, even if a crash then wiped it out: by task, since when.
        self._cancelled = {}
        self._cut_short = {}
        self._over = {}
        self._given_up = set()
        self._interruptible = {}
        self._never = set()

    # What must stop

    def on_committed(self, machine, records):
        for record in records:
            if record.kind == "abandon":
                self._end((record.task, record.attempt), machine, False)

    def on_settled(self, task):
        self._end(task.match.task, task.owner, task.outcome.state in BY_ITSELF)
        self._check_outcome(task)

    def on_failed_fast(self, batch):
        self._end(batch.match.task, batch.owner, False)

    def on_cancelled(self, machine, nonce, answer):
        if answer.recorded and answer.match:
            self._end(answer.match.task, machine, False)
        elif answer.recorded and nonce not in self._facts.voided:
            self._never.add(nonce)
        if answer.match and machine.serving:
            self._check_at_once(machine, answer.match.task)

    def _check_at_once(self, machine, cancelled):
        """On the node that was told, stopping waits for nothing, not even for room on the disk."""
        for worker in self._facts.running:
            if worker.machine is machine and not worker.stopped:
                for above in self._facts.tasks[worker.task.id].line():
                    if above.match.task == cancelled:
                        raise Broken(5, f"{worker.attempt} runs on where {above} was cancelled")
                    if above.spec.undoes:
                        break

    def _end(self, what, machine, by_itself):
        place = len(machine.disk.records)
        self._ends[what].append((self._world.agenda.now, machine, by_itself, place))

    def on_restored(self, machine, erased):
        for ends in self._ends.values():
            kept = len(machine.disk.records)
            ends[:] = [end for end in ends if end[1] is not machine or end[3] <= kept]

    def on_started(self, worker):
        if worker.task.id in self._never and worker.task.run not in self._facts.voided:
            raise Broken(5, f"{worker.attempt} started after Ctrl-C had found nothing to stop")

    def on_sweep(self):
        facts, now = self._facts, self._world.agenda.now
        if not facts.calm:
            return
        for worker, started in facts.running.items():
            if worker.stopped:
                continue  # Its KILL follows, whatever the daemon does.
            for why, ended, reprieve in self._dooms(worker):
                if now > max(ended, started, facts.calm_from) + reprieve + NEWS_SECONDS:
                    raise Broken(5, f"{worker.attempt} runs on, though {why} ended at {ended:.3f}")

    def _dooms(self, worker):
        facts, task = self._facts, self._facts.tasks[worker.task.id]
        for when, machine, *_ in self._ends.get((worker.task.id, worker.number), ()):
            if machine is not facts.down:
                yield "its attempt", when, 0.0
        detached, reprieve = False, 0.0
        for above in task.line():
            for when, machine, by_itself, _ in self._ends.get(above.match.task, ()):
                if machine is not facts.down and not (by_itself and detached):
                    yield above, when, reprieve
            detached |= above.spec.detach
            if above.spec.undoes:
                reprieve += above.parent.spec.grace

    # What may be stopped

    def on_interruptible(self, nonce, program):
        self._interruptible[nonce] = program

    def on_cancel_asked(self, target):
        self._cancelled.setdefault(self._interruptible.get(target, target), self._world.agenda.now)

    def on_decided(self, machine, records):
        now = self._world.agenda.now
        for record in records:
            if record.kind == "abandon":
                self._given_up.add((record.task, record.attempt))
            elif record.kind == "settle":
                self._over.setdefault(record.task, now)
                state = decode_body(record.body).outcome.state
                batch = self._facts.tasks[record.task].batch
                if state not in BY_ITSELF:
                    self._cut_short.setdefault(record.task, now)
                if batch and batch.spec.batch.fail_fast and state is not State.SUCCEEDED:
                    self._cut_short.setdefault(batch.match.task, now)

    def on_termed(self, worker):
        if not worker.task.spec.retries:
            self._cut_short.setdefault(worker.task.id, self._world.agenda.now)

    def on_ended(self, worker):
        if not worker.task.spec.retries:
            self._over.setdefault(worker.task.id, self._world.agenda.now)
            if worker.outcome.state not in BY_ITSELF:
                self.on_termed(worker)

    def may_stop(self, task):
        """Whether there is a reason to, other than how the task itself has fared."""
        return self._reason_since(task) <= self._world.agenda.now + 1e-3

    def is_stopping(self, task):
        told = not task.spec.retries and any(
            worker.stopped or (worker.outcome and worker.outcome.state is State.LOST)
            for worker in task.workers
        )
        return told or self.may_stop(task)

    def _reason_since(self, task):
        since, detached = inf, False
        for above in task.line():
            key = above.match.task
            since = min(since, self._cancelled.get(key, inf))
            if not above.parent:
                since = min(since, self._cancelled.get(above.program, inf))
            if above.spec.deadline is not None:
                since = min(since, above.asked_at + above.spec.deadline)
            if above is not task:
                since = min(since, self._cut_short.get(key, inf))
                if not detached:
                    since = min(since, self._over.get(key, inf))
                # One that was to be stopped while it was still open takes all below it along.
                if (its := self._reason_since(above)) <= (above.settled_at or inf):
                    since = min(since, its)
            detached |= above.spec.detach
        return since

    def on_signalled(self, start):
        task = self._facts.tasks[start.definition.id]
        if task.match.run in self._facts.voided or self.may_stop(task):
            return
        overdue = any(worker.overdue for worker in task.workers if worker.number == start.number)
        if not overdue and (task.match.task, start.number) not in self._given_up:
            raise Broken(5, f"{task} was stopped for no reason")

    def _check_outcome(self, task):
        spec, state = task.spec, task.outcome.state
        if task.match.run in self._facts.voided or self.may_stop(task):
            return
        given_up = any(task.match.task == other for other, _ in self._given_up)
        if state is State.CANCELLED and not given_up:
            raise Broken(5, f"{task} was cancelled for no reason")
        last = max((worker.number for worker in task.workers), default=0)
        retryable = spec.retry_on != "lost" and not (spec.batch or task.overruled)
        if state is State.FAILED and retryable and last <= spec.retries:
            raise Broken(1, f"{task} failed for good with retries left")
