"""What goes wrong, and when. Each fault is a process that does its harm and later undoes it."""

from sim.agenda import Flag
from sim.clients import Client
from sim.daemon import CRASH_POINTS, Trap

STORM_SECONDS = 12.0
OUTAGE_SECONDS = 15.0  # After the storm, for which one node may stay down while the rest are well.
DURATIONS = (0.05, 0.5, 2.0, 4.0, 7.0)


class Storm:
    def __init__(self, world):
        self._world = world
        self._random = world.random
        self._network = world.network
        self._machines = list(world.machines.values())
        self._backups = {}
        self._victim = None
        self.faults = [
            *(self.crash, self.crash_in_a_step, self.reboot, self.kill_worker, self.suspend),
            *(self.partition, self.one_way_partition, self.flap, self.bad_network),
            *(self.clock_jump, self.full_disk, self.restore),
            *(self.broken_node, self.secret_removed),
        ]

    def run(self):
        world, random = self._world, self._random
        kinds = random.sample(self.faults, random.randint(1, 5))
        if random.random() < 0.3:
            kinds.append(self.crash_in_a_step)
        for _ in range(random.randint(2, 14)):
            world.scope.spawn(self._strike(random.choice(kinds)), after=self._moment())
        if len(self._machines) > 1 and random.random() < 0.35:
            world.scope.spawn(self._outage(random.choice(self._machines)), after=self._moment())
        if world.swarms:
            world.scope.spawn(self._ambush_convoys())
        self._backups = {machine: machine.disk.copy() for machine in self._machines}
        world.scope.later(random.uniform(0, STORM_SECONDS / 2), self._back_up)
        yield STORM_SECONDS
        self._heal()
        if self._victim:
            yield OUTAGE_SECONDS
            self._victim = None
            self._heal()

    def _heal(self):
        network = self._network
        network.loss = network.duplication = network.reordering = 0.0
        network.cuts.clear()
        for machine in self._machines:
            machine.disk.room = "ok"
            machine.wake()
            self._start(machine)
            machine.traps.clear()
        self._world.tell("healed", self._victim)

    def _strike(self, fault):
        """Mostly at a machine that owns or runs an attempt which spans two."""
        busy = [m for w in self._guests() for m in (w.machine, self._world.machines[w.task.owner])]
        aimed = busy and self._random.random() < 0.7
        yield from fault(self._random.choice(busy if aimed else self._machines))

    def _ambush_convoys(self):
        """They are over too soon for many other faults to meet one."""
        while self._world.agenda.now < STORM_SECONDS - 1:
            machines = [worker.machine for worker in self._world.facts.running if not worker.synced]
            if machines and self._random.random() < 0.2:
                fault = self._random.choice((*self.faults, *[self.reboot, self.crash] * 4))
                self._world.scope.spawn(fault(self._random.choice(machines)))
            yield 0.1

    def _guests(self):
        return [w for w in self._world.facts.running if w.task.owner != w.machine.id]

    def _moment(self):
        """Mostly just after some work has begun, when there is most to go wrong."""
        random = self._random
        delay = random.choice((-0.3, 0.01, 1, 3)) * random.random()
        when = random.choice(self._world.beginnings) + delay
        if random.random() < 0.25 or when > STORM_SECONDS - 1:
            return random.uniform(0.6, STORM_SECONDS - 1)
        return when

    def _outage(self, machine):
        if children := [worker for worker in self._guests() if worker.task.depth]:
            # The hardest case: the middle of a tree dies, and the host below misses a cancel.
            worker = self._random.choice(children)
            machine = self._world.machines[worker.task.owner]
            others = [other for other in self._machines if other is not worker.machine]
            self._note("partition", worker.machine, *others)
            cuts = [pair for o in others for pair in ((o, worker.machine), (worker.machine, o))]
            self._world.scope.spawn(self._cut(cuts, STORM_SECONDS))
            root = self._world.facts.tasks[worker.task.run].match
            delay = self._random.uniform(0, 6)
            someone = self._random.choice(others)
            self._world.scope.later(delay, self._world.begin, someone, Client.cancel, (root,))
        elif self._random.random() < 0.5:
            machine.traps.append(Trap("among the effects", True, sprung := Flag()))
            yield sprung
        self._victim = machine
        self._note("long outage", machine)
        machine.power_off()

    def _back_up(self):
        self._backups = {machine: machine.disk.copy() for machine in self._machines}

    def _note(self, name, *machines):
        self._world.tell("fault", name, machines)

    def _a_while(self, seconds=None):
        left = STORM_SECONDS - self._world.agenda.now
        return max(0.0, min(seconds or self._random.choice(DURATIONS), left - 0.01))

    def _start(self, machine):
        if machine is not self._victim:
            machine.start()

    def crash(self, machine):
        self._note("daemon crash", machine)
        machine.crash()
        yield self._a_while()
        self._start(machine)

    def crash_in_a_step(self, machine):
        point, power_cut = self._random.choice(CRASH_POINTS), self._random.random() < 0.2

        machine.traps.append(Trap(point, power_cut, sprung := Flag()))
        yield sprung
        yield self._a_while() * self._random.choice((0.01, 1))
        self._start(machine)

    def reboot(self, machine):
        self._note("reboot", machine)
        machine.power_off()
        yield self._a_while()
        self._start(machine)

    def kill_worker(self, _):
        if workers := [w for w in self._world.facts.running if w.machine.frozen is None]:
            worker = self._random.choice(workers)
            self._note("worker killed", worker.machine)
            worker.vanish()
        yield 0

    def suspend(self, machine):
        if self._random.random() < 0.5:  # As a laptop does, it leaves the network first.
            yield from self.flap(machine)
            yield 0.03
        self._note("suspend", machine)
        machine.suspend()
        yield self._a_while(self._random.choice((0.5, 3.0, 6.0, 6.0)))
        machine.wake()

    def partition(self, machine):
        others = self._some_others(machine)
        self._note("partition", machine, *others)
        yield from self._cut([(machine, o) for o in others] + [(o, machine) for o in others])

    def one_way_partition(self, machine):
        others, deaf = self._some_others(machine), self._random.random() < 0.5
        self._note("one-way partition", machine, *others)
        yield from self._cut([(other, machine) if deaf else (machine, other) for other in others])

    def _some_others(self, machine):
        return [m for m in self._machines if m is not machine and self._random.random() < 0.75]

    def _cut(self, pairs, seconds=None):
        self._network.cuts += pairs
        yield self._a_while(seconds)
        for pair in pairs:
            self._network.cuts.remove(pair)

    def flap(self, machine):
        for other in self._some_others(machine):
            self._note("link flap", machine, other)
            self._network.drop(machine, other)
            if self._random.random() < 0.5:
                self._network.drop(other, machine)
        yield 0

    def bad_network(self, _):
        self._note("bad network")
        network = self._network
        chances = [self._random.choice((0.0, 0.1, 0.4)) for _ in range(3)]
        network.loss, network.duplication, network.reordering = chances
        yield self._a_while()
        network.loss = 0.0

    def clock_jump(self, machine):
        self._note("wall-clock jump", machine)
        machine.wall_offset += self._random.choice((-1e7, -3600, -5, 5, 3600, 1e7))
        yield 0

    def full_disk(self, machine):
        machine.disk.room = room = self._random.choice(("low", "full", "full"))
        self._note(f"{room} disk", machine)
        yield self._a_while()
        machine.disk.room = "ok"

    def broken_node(self, machine):
        self._note("every program fails", machine)
        machine.broken = True
        yield self._a_while()
        machine.broken = False

    def secret_removed(self, machine):
        if names := machine.secrets:
            self._note("secret removed", machine)
            machine.set_secrets([])
            yield self._a_while(self._random.choice((0.5, 4.0, 7.0)))
            machine.set_secrets(names)

    def restore(self, machine):
        if self._random.random() < 0.5:
            self._note("restore from a backup", machine)
            if self._random.random() < 0.5:
                machine.power_off()
            machine.restore(self._backups[machine])
            yield self._a_while()
            self._start(machine)
