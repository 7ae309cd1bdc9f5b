"""What all the judges know: each task's story, in true time."""

from dataclasses import dataclass, field

from byway.protocol.queries import Match
from byway.protocol.records import Shelf, decode_body
from byway.protocol.tasks import Outcome

RECOVERY_SECONDS = 8.0  # After a fault, for links to be judged and everything to be repeated.
TRANSIT_SECONDS = 1.0  # What a remainder can gain on its ways over the network.


class Broken(AssertionError):
    def __init__(self, promise, how):
        """`promise` is its number, or the name of a feature that makes promises of its own."""
        name = f"promise {promise}" if isinstance(promise, int) else f"a rule of {promise}"
        super().__init__(f"{name} is broken: {how}")
        self.promise = promise


@dataclass(eq=False)
class Story:
    match: Match
    program: object
    parent: "Story | None"
    owner: object
    asked_at: float  # No clock of its own can have started earlier,
    created_at: float | None = None  # or later.
    workers: list = field(default_factory=list)
    outcome: Outcome | None = None
    settled_at: float | None = None

    def __repr__(self):
        return f"{self.program}:{self.match.task[:6]}"

    @property
    def spec(self):
        return self.program.spec

    @property
    def lost_after(self):
        spec = self.spec
        usual = 30.0 if spec.retries and spec.retry_on != "failure" else 3600.0
        return usual if spec.lost_after is None else spec.lost_after

    @property
    def batch(self):
        """The batch of which it is an item, if any."""
        return self.parent if self.parent and self.parent.spec.batch else None

    @property
    def overruled(self):
        """Whether it failed only because a retry succeeded after an earlier attempt's undo."""
        undid = any(w.stopped and w.program.trap for w in self.workers)
        return undid and (self.outcome.state, self.outcome.exit_code) == ("failed", 0)

    def line(self):
        """Itself, and then each task above it."""
        task = self
        while task:
            yield task
            task = task.parent


class Facts:
    def __init__(self, world):
        self._world = world
        self.tasks = {}
        self.running = {}  # Workers, and when each started.
        self.rolled_back = set()  # Runs of which a restore erased records.
        self.forgotten = set()  # Tasks that it erased from their owner's journal altogether.
        self.voided = set()  # Runs that a restore met at all.
        self._unaware = []  # Pairs of machines that have not met since one was restored.
        self.calm_from = None  # When the cluster will have got over its faults.
        self.down = None  # The one machine that stays off meanwhile.
        self.slack = TRANSIT_SECONDS  # Grows with each suspend, which can delay a message in hand.

    @property
    def calm(self):
        return self.calm_from is not None and self._world.agenda.now >= self.calm_from

    def on_healed(self, victim):
        self.down = victim
        self.calm_from = self._world.agenda.now + (
            0 if self._world.fault_free else RECOVERY_SECONDS
        )

    def on_woke(self, machine, seconds):
        self.slack += seconds

    def on_restored(self, machine, erased):
        self.rolled_back.update(record.run for record in erased)
        self._unaware += [{machine, m} for m in self._world.machines.values() if m is not machine]
        self.voided.update(task.match.run for task in self.tasks.values())
        for task in self.tasks.values():
            if task.owner is machine and not machine.disk.row(Shelf.TASKS, task.match.task):
                self.forgotten.add(task.match.task)

    def on_link_up(self, *pair):
        if set(pair) in self._unaware:
            self._unaware = [other for other in self._unaware if other != set(pair)]
            self.voided.update(task.match.run for task in self.tasks.values())

    def on_decided(self, machine, records):
        world = self._world
        for record in records:
            if record.kind not in ("submit", "spawn"):
                continue
            definition = decode_body(record.body).definition
            program = world.program_of(definition.spec)
            if record.task in self.tasks:
                continue
            match = Match(record.task, record.run, definition.owner)
            parent, owner = self.tasks.get(definition.parent), world.machines[definition.owner]
            self.tasks[record.task] = Story(match, program, parent, owner, world.agenda.now)

    def on_committed(self, machine, records):
        now = self._world.agenda.now
        for record in records:
            task = self.tasks.get(record.task)
            if task is None or machine is not task.owner:
                continue
            created = record.kind in ("admit", "spawn") and record.direction != "in"
            if created and task.created_at is None:
                task.created_at = now
            elif record.kind == "settle":
                if task.outcome and record.run not in self.rolled_back:
                    raise Broken(3, f"{task} was given a second outcome")
                task.outcome, task.settled_at = decode_body(record.body).outcome, now
                self._world.tell("settled", task)

    def on_started(self, worker):
        task = self.tasks[worker.task.id]
        task.program = worker.program  # Of two that ask under one key, either may win.
        task.workers.append(worker)
        self.running[worker] = self._world.agenda.now

    def on_ended(self, worker):
        self.running.pop(worker, None)
