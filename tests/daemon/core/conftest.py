from itertools import count

import pytest

from byway.protocol.tasks import Ancestor, Spec, Task
from sim.world import World


@pytest.fixture
def world():
    """Three linked nodes of one slot each, for a test to stage its own events."""
    world = World(seed=0, slots=(1, 1, 1))
    world.fault_free = False
    for machine in world.machines.values():
        machine.start()
    world.wait(1)
    return world


@pytest.fixture(scope="session")
def new_task():
    numbers = count()

    def new_task(run="run", depth=1, owner="ash", **options):
        spec, ancestors = Spec([b"true"], **options), [Ancestor(run)] * depth
        return Task(f"task{next(numbers)}", run, owner, spec, ancestors=ancestors)

    return new_task
