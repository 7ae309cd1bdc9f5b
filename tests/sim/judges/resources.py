"""Placement, and half of promise 7: a task starts only where it suits and there is room.

It errs on the safe side both ways. An attempt that has ever had a reason to lend may have lent
what it holds, and only one that is waiting just now must have.
"""

from collections import defaultdict

from byway.protocol.records import decode_body
from byway.protocol.tasks import State
from sim.judges.facts import Broken

ATTEMPTS_PER_SLOT_MAX = 2
STRIKES_MAX = 3
PASSED_OVER_SECONDS = 30.0


class Resources:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        self._lenders = set()
        self._sleepers = set()
        self._children = defaultdict(list)  # By worker.
        self._asleep_until = {}
        self._secrets_set_at = {}
        self._offered = {}  # Of two requests under one key, the Spec that won.
        self._strikes = defaultdict(list)  # By machine and lane: when items failed there.

    def on_asked(self, worker, program):
        self._lenders.add(worker)

    def on_admitted(self, worker, program, match):
        self._children[worker].append(self._facts.tasks[match.task])

    def on_slept(self, worker, key, due):
        self._sleepers.add(worker)
        self._asleep_until[worker] = due

    def on_listening(self, client, topic, timeout):
        self._sleepers.add(client.worker)

    def on_secrets_set(self, machine):
        self._secrets_set_at[machine] = self._world.agenda.now

    def on_ended(self, worker):
        if worker.task.spec.item is not None and worker.outcome.state is not State.SUCCEEDED:
            self._strikes[worker.machine, _lane(worker.task)].append(self._world.agenda.now)

    # What may start

    def on_decided(self, machine, records):
        for record in records:
            if record.kind == "offer" and record.direction != "in":
                self._offered[record.task] = decode_body(record.body).definition.spec
            elif record.kind == "accept" and record.direction != "in":
                task, since = self._facts.tasks[record.task], self._secrets_set_at.get(machine, 0)
                known = not since or self._world.agenda.now > since + self._facts.slack
                if known and not machine.has_secrets(self._offered[record.task]):
                    raise Broken("secrets", f"{machine.name} took {task} without its secret")
            elif record.kind in ("remember", "say") and not self._world.fault_free and record.peer:
                # The other node may be, or become, unreachable.
                self._lenders.update(self._facts.tasks[record.task].workers)

    def on_started(self, worker):
        machine, task = worker.machine, worker.task
        if not machine.suits(task.spec):
            raise Broken(6, f"{worker.attempt} started on {machine.name}, which does not suit it")
        here = [w for w in self._facts.running if w.machine is machine and not w.dismissed]
        busy = [w for w in here if w not in self._lenders and w not in self._sleepers]
        if sum(w.task.spec.slots for w in busy) > machine.slots:
            raise Broken(7, f"{machine.name} runs more than its {machine.slots} slots hold")
        if sum(w.task.spec.memory for w in busy) > machine.memory:
            raise Broken("memory", f"{machine.name} has reserved more than it has")
        lane = [w for w in here if _lane(w.task) == _lane(task)]
        if sum(w not in self._sleepers for w in lane) > ATTEMPTS_PER_SLOT_MAX * machine.slots:
            raise Broken(7, f"{machine.name} has {len(lane)} attempts at one depth of one run")
        self._check_gpus(worker, here, busy)

    def _check_gpus(self, worker, here, busy):
        task, devices = worker.task, set(worker.gpus)
        if len(devices) != task.spec.gpus or not devices <= set(range(worker.machine.gpus)):
            raise Broken("GPUs", f"{worker.attempt} asked for {task.spec.gpus}, and got {devices}")
        self._world.tally["path: GPU given"] += bool(devices)
        for other in here:
            if other is not worker and devices.intersection(other.gpus):
                self._world.tally["path: GPU lent"] += 1
                # Two that were accepted together may start in either order.
                above = min(worker, other, key=lambda w: w.task.depth)
                if other.task.run != task.run or other.task.depth == task.depth or above in busy:
                    raise Broken("GPUs", f"{worker.attempt} got a device of {other.attempt}")

    def on_settled(self, task):
        """Without faults, every owner knows what every node has."""
        if self._world.fault_free and task.outcome.reason.startswith("no node"):
            for machine in self._world.machines.values():
                if machine.suits(task.spec) and machine.has_secrets(task.spec):
                    raise Broken("placement", f"{task} was refused, though {machine.name} suits it")

    # What must start

    def has_room(self, machine, task):
        spec, lane = task.spec, (task.match.run, len(list(task.line())) - 1)
        if not (machine.suits(spec) and machine.has_secrets(spec)) or self._doubted(machine, lane):
            return False
        here = [worker for worker in self._facts.running if worker.machine is machine]
        busy = [worker for worker in here if not self._lends(worker)]
        barred = [w for w in here if w in busy or w.task.run != lane[0] or w.task.depth >= lane[1]]
        return (
            sum(w.task.spec.slots for w in busy) + spec.slots <= machine.slots
            and spec.memory <= max(0, machine.memory - sum(w.task.spec.memory for w in busy))
            and len({device for w in barred for device in w.gpus}) + spec.gpus <= machine.gpus
            and sum(_lane(w.task) == lane for w in here) < ATTEMPTS_PER_SLOT_MAX * machine.slots
        )

    def _lends(self, worker):
        """In a calm cluster, a request waits only for a message or for the node that is down."""
        asleep = self._asleep_until.get(worker, 0) > self._world.agenda.now and not worker.stopped
        return asleep or worker.waiting or any(not c.outcome for c in self._children[worker])

    def _doubted(self, machine, lane):
        strikes = self._strikes.get((machine, lane), ())
        if len(strikes) < STRIKES_MAX:
            return False
        heard_by = max(strikes[-1], self._facts.calm_from)
        return self._world.agenda.now < heard_by + PASSED_OVER_SECONDS


def _lane(task):
    return task.run, task.depth
