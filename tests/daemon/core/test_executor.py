"""An attempt that is offered for a second time, staged in the simulator's world."""

import pytest

from sim.clients import Client
from sim.programs import Fork, Sleep


@pytest.mark.parametrize("grace", [0.1, 1000.0])
def test_a_child_ends_though_a_restore_has_given_it_another_owner(world, grace):
    ash, birch, _ = world.machines.values()
    child = world.program([Sleep(1000)], on="cedar", grace=grace)
    child.ignores_term = True
    parent = world.program([Fork([child])], key="parent")
    backup = ash.disk.copy()
    world.begin(ash, Client.delegate, (parent,))
    world.wait(1)
    ash.slots = 0  # So that the parent runs elsewhere the second time.
    ash.restore(backup)
    ash.start()
    world.wait(3)
    world.begin(ash, Client.delegate, (parent,))
    world.wait(3)
    root, below = world.facts.tasks.values()
    assert [worker.machine for worker in root.workers] == [ash, birch]
    assert root.outcome and len(below.workers) == 1
