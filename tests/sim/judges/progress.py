"""Promises 7 and 10: no task waits without a reason, and in the end everything comes to rest.

While one node stays down, a task may wait for that node only if it is the task's owner, has its
attempt or counts a limit above it.
"""

from byway.daemon.core.owner import RELINK_SECONDS
from byway.protocol.records import Shelf
from sim.judges.facts import Broken

IDLE_SECONDS_MAX = 4.0  # More than the longest back-off, or a stale Load and a tick.
WORK_SHELVES = (Shelf.TASKS, Shelf.ATTEMPTS, Shelf.TICKETS, Shelf.OUTBOX, Shelf.LISTENERS)


class Progress:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        self._open = {}  # Tasks that an owner has durably taken, and since when each is idle.
        self._offered_to = {}
        self._answered = set()  # Tasks whose latest attempt has been declined, or has ended.

    def on_committed(self, machine, records):
        for record in records:
            if record.kind in ("decline", "result") and record.direction == "in":
                self._answered.add(record.task)
            if record.direction == "in":
                continue
            if record.kind in ("admit", "spawn", "charge"):
                task = self._facts.tasks[record.task]
                # A parent that a restore erased may run again, and give its child another owner.
                if not task.outcome and machine is task.owner:
                    self._open.setdefault(task, None)
            elif record.kind == "offer":
                self._answered.discard(record.task)
                self._offered_to[record.task] = self._world.machines[record.peer or machine.id]
            elif record.kind == "abandon":
                self._offered_to.pop(record.task, None)

    def on_settled(self, task):
        self._open.pop(task, None)

    def on_restored(self, machine, erased):
        self._open = {t: None for t in self._open if t.match.task not in self._facts.forgotten}

    def on_started(self, worker):
        if (task := self._facts.tasks[worker.task.id]) in self._open:
            self._open[task] = None

    def on_sweep(self):
        facts, now = self._facts, self._world.agenda.now
        for task, idle_since in self._open.items():
            if not facts.calm or self._has_reason(task):
                self._open[task] = None
            elif idle_since is None:
                self._open[task] = now
            elif now - idle_since >= IDLE_SECONDS_MAX:
                raise Broken(10 if facts.down else 7, f"{task} waits, though it could go on")

    def _has_reason(self, task):
        facts, down = self._facts, self._facts.down
        if any(not worker.outcome for worker in task.workers):
            return True
        if down:
            if any(t.owner is down for t in task.line() if t is task or t.spec.max_tasks):
                return True
            if self._offered_to.get(task.match.task) is down:
                context = task.owner.daemon.node.context
                patient = self._world.agenda.now < facts.calm_from + task.lost_after
                patient |= context.now < context.awake_since + RELINK_SECONDS
                if patient or task.match.task not in self._answered:
                    return patient
        if task.spec.batch:
            return self._world.batches.has_reason_to_wait(task)
        machines = self._world.machines.values()
        return not any(self._world.resources.has_room(m, task) for m in machines if m is not down)

    def unrest(self):
        """Something that is still going on, if anything is."""
        if self._facts.calm_from is None or self._facts.down:
            return "the faults are not over"
        for worker in self._facts.running:
            return f"{worker.attempt} is running"
        for machine, _ in self._world.network.unlinked():
            return f"{machine.name} lacks a link"
        for machine in self._world.machines.values():
            if not machine.serving:
                return f"{machine.name} is not serving"
            daemon = machine.daemon
            if daemon.jobs or daemon.following or daemon.backlog.rows:
                return f"the daemon of {machine.name} is busy"
            if daemon.node.context.disk != "ok":
                return f"the daemon of {machine.name} has not noticed that there is room"
            for shelf in WORK_SHELVES:
                for key, _ in machine.disk.open_rows(shelf):
                    return f"{machine.name} has the open row {key} among its {shelf}"
        return ""

    def on_at_rest(self):
        for machine in self._world.machines.values():
            load = machine.daemon.node.market.own_load(machine.id)
            everything = (machine.slots, machine.gpus, machine.memory, [])
            if (load.free, load.gpus, load.memory, load.full) != everything:
                raise Broken(7, f"{machine.name} is idle, but says {load}")
