"""Gathers runs from the simulator, whose nodes are the real core on make-believe disks."""

import pytest

from byway.graph.merge import merge
from byway.graph.sources import Source
from byway.graph.trail import Trail
from sim.world import World


class Disks(Source):
    """A source of records, as a cluster is."""

    def __init__(self, world, machines, counts, moment):
        super().__init__()
        self.reached = {machine.id for machine in machines}
        self.read_at = {} if moment is None else {m.id: moment + m.wall_offset for m in machines}
        self._names = {machine.id: machine.name for machine in world.machines.values()}
        self._records = {m.id: m.disk.records[: counts.get(m.id)] for m in machines}

    def read(self, run, sink):
        for node, records in self._records.items():
            sink(node, [record for record in records if record.run == run], self._names)


class Simulation(World):
    """Its clocks agree. The simulator sets them years apart, which `drift` takes for a fault."""

    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        for machine in self.machines.values():
            machine.wall_offset = 1.8e9

    def lengths(self):
        """How far each journal has got, for `trails` to go back to."""
        return {machine.id: len(machine.disk.records) for machine in self.machines.values()}

    def trails(self, without=(), lengths=None, moment=None):
        """One for each run. `moment` is when they are read, if not long afterwards."""
        machines = [machine for machine in self.machines.values() if machine not in without]
        for run in dict.fromkeys(r.run for machine in machines for r in machine.disk.records):
            yield Trail(merge(run, [Disks(self, machines, lengths or {}, moment)]))


@pytest.fixture
def simulation():
    return Simulation
