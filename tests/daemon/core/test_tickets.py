"""A request that waits for a dead node holds up nobody but the task that made it."""

import pytest

from sim.clients import Client
from sim.programs import Say, Sleep, Step, Work


@pytest.mark.parametrize("action", [Step("step", 5), Sleep(0.1), Say("news", b"hello")], ids=repr)
@pytest.mark.parametrize("restart", [False, True])
def test_an_attempt_lends_its_slot_while_it_waits_for_a_dead_owner(world, action, restart):
    ash, birch, _ = world.machines.values()
    waiter = world.program([Work(2), action, Work(1000)], on="birch", retries=1)
    world.begin(ash, Client.delegate, (waiter,))
    world.wait(1)
    ash.power_off()
    world.wait(10)
    if restart:
        birch.crash()
        birch.start()
    world.begin(birch, Client.delegate, (world.program(on="birch"),))
    world.wait(2)
    first, second = world.facts.tasks.values()
    assert second.outcome and second.outcome.state == "succeeded"

    ash.start()
    world.wait(10)
    world.begin(birch, Client.delegate, (world.program(on="birch"),))
    world.wait(10)
    assert [task.workers for task in world.facts.tasks.values()][2:] == [[]]
    assert list(world.facts.running) == first.workers


def test_a_step_does_not_lend_its_slot_while_its_owner_answers(world):
    ash, birch, _ = world.machines.values()
    stepper = world.program([Step(f"step{n}", 0.1) for n in range(20)], on="birch", retries=1)
    world.begin(ash, Client.delegate, (stepper,))
    world.wait(0.2)
    world.begin(birch, Client.delegate, (world.program(on="birch"),))
    world.wait(10)
    first, second = world.facts.tasks.values()
    assert first.settled_at < second.settled_at + 0.1
