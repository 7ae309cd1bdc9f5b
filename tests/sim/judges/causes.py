"""Promise 8: the journals hold an exact graph. And of promise 1: commit first, then act."""

from byway.protocol.records import Shelf
from sim.judges.facts import Broken

# A Request comes from a client, and an Ended may come from a full disk that could not record it.
UNCAUSED = ("request", "ended")


class Causes:
    def __init__(self, world):
        self._world = world
        self._records = {}  # By id: the machine, the record, and its place among all commits.
        self._unreceived = {}
        self._last_received = {}
        self._accepted = set()
        self._abandoned = set()

    def on_committed(self, machine, records):
        voided = self._world.facts.voided
        for record in records:
            name = f"{machine.name}'s {record.kind} record {record.id}"
            if record.id in self._records:
                raise Broken(8, f"{name} was written twice")
            if not record.causes and record.kind not in UNCAUSED and record.run not in voided:
                raise Broken(8, f"{name} has no cause")
            # Causes are committed before their effects, so there can be no cycle.
            for cause in record.causes:
                if cause not in self._records:
                    raise Broken(8, f"{name} names the cause {cause}, which is not committed")
                if self._records[cause][1].run != record.run:
                    raise Broken(8, f"{name} names a cause in another run")
            self._records[record.id] = (machine, record, len(self._records))
            if record.peer and record.direction == "in":
                self._pair(machine, record, name)
            elif record.peer:
                self._unreceived[record.id] = record
            if record.kind == "accept" and record.direction != "in":
                self._accepted.add((machine.id, record.task, record.attempt))
            elif record.kind == "abandon":
                self._abandoned.add((record.task, record.attempt))

    def _pair(self, machine, record, name):
        sender, twin, place = self._records[record.causes[0]]
        if (sender.id, twin.peer, twin.body) != (record.peer, machine.id, record.body):
            raise Broken(8, f"{name} does not name its outbound twin")
        if not self._unreceived.pop(twin.id, None):
            raise Broken(8, f"{name} is of a message that was handled before")
        if place < self._last_received.get((sender, machine), 0):
            raise Broken(8, f"{name} was overtaken by a later message")
        self._last_received[sender, machine] = place

    def on_sent(self, machine, envelope):
        if envelope.record not in self._records:
            raise Broken(1, f"{machine.name} sent {envelope.record} before committing it")

    def on_started(self, worker):
        if not worker.synced:  # In a convoy, its Accept may follow.
            if not worker.machine.disk.row(Shelf.ATTEMPTS, worker.attempt):
                raise Broken(1, f"{worker.attempt} started before it was committed")
        elif (worker.machine.id, worker.task.id, worker.number) not in self._accepted:
            raise Broken(1, f"{worker.attempt} started before its Accept was committed")

    def on_at_rest(self):
        for record in self._unreceived.values():
            withdrawn = record.kind == "offer" and (record.task, record.attempt) in self._abandoned
            if not withdrawn and record.run not in self._world.facts.voided:
                raise Broken(8, f"the {record.kind} of record {record.id} never arrived")
