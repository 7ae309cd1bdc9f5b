"""One seed: a cluster, its work and its faults; then calm, in which all must come to rest."""

from collections import Counter, defaultdict
from itertools import chain
from random import Random

from byway.protocol.tasks import Spec
from sim.agenda import Agenda, Scope
from sim.clients import Client
from sim.faults import Storm
from sim.judges.batches import Batches
from sim.judges.bus import Bus
from sim.judges.causes import Causes
from sim.judges.facts import Broken, Facts
from sim.judges.limits import Limits
from sim.judges.once import Once
from sim.judges.progress import Progress
from sim.judges.resources import Resources
from sim.judges.stopping import Stopping
from sim.machine import Machine
from sim.network import Network
from sim.people import SUBMITTING_SECONDS, people
from sim.programs import Program
from sim.trace import Tally, Trace

NAMES = ("ash", "birch", "cedar", "dogwood")
FAULT_FREE_SHARE = 0.15
SWEEP_SECONDS = 1.0
SEEDS_PER_SWARM = 8
SECONDS_MAX = 2000.0  # Work that has not come to rest by then never will.


class World:
    def __init__(self, seed, trace=False, slots=None, nodes=None, swarms=None):
        """`slots`, for each machine, is for a test that stages its own events instead of `run`.

        Without `nodes`, the seed chooses up to four. It also chooses whether there are `swarms`.
        """
        self.random = random = Random(seed)
        self.agenda = Agenda()
        self.scope = Scope(self.agenda)
        self.tally = Counter()
        self.programs = {}  # By their argv[0].
        self.beginnings = []  # When people will do something.
        self.bells = {}  # By task: a Flag for those who wait for its outcome.
        self.fault_free = random.random() < FAULT_FREE_SHARE
        self.swarms = not (seed + 1) % SEEDS_PER_SWARM if swarms is None else swarms
        self.machines = {}
        others = random.choices((0, 1, 1, 2, 2, 3), k=random.choice((0, 1, 1, 2, 2, 2, 2, 3)))
        if nodes:
            others = random.choices((0, 1, 1, 2, 2, 3), k=nodes - 1)
        names = chain(
            NAMES, (f"node{number}" for number in range(len(NAMES) + 1, (nodes or 0) + 1))
        )
        for name, count in zip(
            names, slots or (random.choice((1, 1, 2, 3)), *others), strict=False
        ):
            machine = Machine(self, name, count, {"gpu": "yes"} if random.random() < 0.4 else {})
            self.machines[machine.id] = machine
        self.network = Network(self)
        self.facts = Facts(self)
        self.trace = Trace(self) if trace else None
        self.stopping = Stopping(self)
        self.batches = Batches(self)
        self.resources = Resources(self)
        self._progress = Progress(self)
        self._listeners = defaultdict(list)
        self._scripts = []
        judges = (Causes(self), self.stopping, Once(self), Limits(self), self._progress)
        judges += (self.batches, Bus(self), self.resources)
        for listener in (self.trace, self.facts, Tally(self), *judges):
            for name in dir(listener):
                if name.startswith("on_"):
                    self._listeners[name[3:]].append(getattr(listener, name))

    def new_id(self):
        return f"{self.random.getrandbits(96):024x}"

    def program(self, actions=(), **options):
        name = b"p%d" % len(self.programs)
        self.programs[name] = program = Program(Spec([name], **options), list(actions))
        return program

    def program_of(self, spec):
        program = self.programs[spec.argv[0]]
        return program if spec.item is None else program.each[spec.item]

    def tell(self, what, *particulars):
        """Calls `on_WHAT` of everyone who has one."""
        for listener in self._listeners[what]:
            listener(*particulars)

    def ring(self, task):
        if bell := self.bells.pop(task, None):
            bell.set()

    def run(self):
        for machine in self.machines.values():
            machine.start()
        for when, *script in people(self):
            self.scope.later(when, self.begin, *script)
            self.beginnings.append(when)
        if self.fault_free:
            self.tally["seeds: fault-free"] += 1
            self.tell("healed", None)
        else:
            self.scope.spawn(Storm(self).run())
        self._come_to_rest(not_before=2 * SUBMITTING_SECONDS)
        self._use_every_slot()
        self._come_to_rest(not_before=0)
        self.tell("at_rest")
        return self.tally

    def wait(self, seconds):
        self.agenda.run(until=self.agenda.now + seconds)

    def begin(self, machine, script, arguments):
        if machine.boot.alive:
            client = Client(machine, machine.boot.inner())
            self._scripts.append((client, client.scope.spawn(script(client, *arguments))))

    def _come_to_rest(self, not_before):
        while True:
            self.wait(SWEEP_SECONDS)
            self.tell("sweep")
            if self.agenda.now < not_before:
                continue
            self._cancel_unfed_batches()
            waiting = any(client.scope.alive and not done.is_set for client, done in self._scripts)
            unrest = self._progress.unrest() or (waiting and "a client is still waiting")
            if not unrest:
                return
            if self.agenda.now > SECONDS_MAX:
                raise Broken(7, f"the cluster never came to rest: {unrest}")

    def _cancel_unfed_batches(self):
        """A batch waits for the rest of its list for ever, even if its client has died."""
        for batch in self.batches.unfed() if self.facts.calm else ():
            self.begin(batch.owner, Client.cancel, (batch.match,))

    def _use_every_slot(self):
        """A leak in anyone's accounts would keep one of these from starting."""
        machines = list(self.machines.values())
        for machine in (machine for machine in machines if machine.slots):
            everything = {name: getattr(machine, name) for name in ("slots", "gpus", "memory")}
            program = self.program(on=machine.name, secrets=machine.secrets, **everything)
            self.begin(self.random.choice(machines), Client.delegate, (program,))
