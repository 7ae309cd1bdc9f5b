"""A host: what outlasts its daemon, which is its disk, its clocks and its workers."""

from byway.daemon.core.events import SecretsChanged
from byway.protocol.records import Shelf
from byway.protocol.tasks import Member
from sim.agenda import Scope
from sim.daemon import Daemon

GIB = 1 << 30
SECRET = "TOKEN"


class Disk:
    """The journal. A commit is all or nothing, and survives a power cut."""

    def __init__(self):
        self.room = "ok"
        self.records = []
        self.shelves = {shelf: {} for shelf in Shelf}

    def row(self, shelf, key):
        row = self.shelves[shelf].get(key)
        return row and row.body

    def open_rows(self, shelf):
        return [(key, row.body) for key, row in self.shelves[shelf].items() if row.open]

    def commit(self, records, rows):
        self.records += records
        for row in rows:
            if row.body is None:
                self.shelves[row.shelf].pop(row.key, None)
            else:
                self.shelves[row.shelf][row.key] = row

    def copy(self):
        copy = Disk()
        copy.records = list(self.records)
        copy.shelves = {shelf: dict(rows) for shelf, rows in self.shelves.items()}
        return copy


class Machine:
    def __init__(self, world, name, slots, labels):
        self.world = world
        self.id = world.new_id()
        self.name = name
        self.slots = slots
        self.labels = labels
        self.gpus = world.random.choice((0, 1, 1, 2, 2, 2))
        self.memory = world.random.choice((2, 3, 3, 4)) * GIB
        self.secrets = [SECRET] if world.random.random() < 0.6 else []
        self.broken = False  # Every program fails at once.
        self.disk = Disk()
        self.epoch = None  # Until a life commits one. A restore takes it away again.
        self.restored = False
        self.clock_offset = world.random.uniform(0, 1e5)
        self.wall_offset = world.random.uniform(1e9, 2e9)
        self.boot = Scope(world.agenda, self)
        self.daemon = None
        self.workers = {}  # By attempt. An entry is also the worker's durable marker.
        self.power_cuts = 0
        self.traps = []
        self.frozen = None  # While suspended: what has fallen due.

    def clock(self):
        return self.world.agenda.now + self.clock_offset

    def wall(self):
        return self.world.agenda.now + self.wall_offset

    @property
    def serving(self):
        return bool(self.daemon and self.daemon.ready and self.frozen is None)

    def start(self):
        if self.daemon:
            return
        if not self.boot.alive:
            self.boot = Scope(self.world.agenda, self)
        epoch = self.epoch or self.world.new_id()[:6]
        member = Member(self.id, self.name, epoch, self.slots, self.labels)
        member.gpus, member.memory, member.secrets = self.gpus, self.memory, self.secrets
        self.daemon = Daemon(self, member)

    def set_secrets(self, names):
        self.secrets = names
        self.world.tell("secrets_set", self)
        if self.daemon:
            self.daemon.post(SecretsChanged(self.world.new_id(), names))

    def suits(self, spec):
        return (
            spec.on in ("", self.name)
            and spec.where.items() <= self.labels.items()
            and spec.slots <= self.slots
            and spec.gpus <= self.gpus
            and spec.memory <= self.memory
        )

    def has_secrets(self, spec):
        return all(name in self.secrets for name in spec.secrets)

    def crash(self):
        if daemon := self.daemon:
            self.daemon = None
            daemon.die()

    def power_off(self):
        self.crash()
        self.boot.close()
        self.frozen = None
        for worker in self.workers.values():
            # An exit is written to the marker, but only the start is synced.
            if not worker.outcome or self.world.random.random() < 0.5:
                worker.vanish()
        for worker in [w for w in self.world.facts.running if w.machine is self]:
            worker.vanish()  # One that was dismissed has no marker.
        self.power_cuts += 1
        for attempt, worker in list(self.workers.items()):
            if not worker.synced and self.world.random.random() < 0.5:
                del self.workers[attempt]

    def suspend(self):
        if self.frozen is None and self.boot.alive:
            self.frozen = []
            self._suspended_at = self.world.agenda.now

    def wake(self):
        due, self.frozen = self.frozen, None
        if due is not None:
            self.world.tell("woke", self, self.world.agenda.now - self._suspended_at)
            for scope, action, arguments in due:
                scope.later(0, action, *arguments)

    def restore(self, backup):
        self.crash()
        erased = self.disk.records[len(backup.records) :]
        self.disk, self.epoch, self.restored = backup.copy(), None, True
        self.world.tell("restored", self, erased)
        for task in list(self.world.bells):
            self.world.ring(task)
