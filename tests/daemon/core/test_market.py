"""Whose turn it is and where work goes, staged in the simulator's world."""

from collections import Counter

from msgspec.structs import replace

from byway.daemon.core.reputation import PASSED_OVER_SECONDS, STRIKES_MAX
from byway.protocol.tasks import Batch, Data
from sim.clients import Client
from sim.programs import Fork, Program, Work


def batch_of(world, count, seconds):
    batch = world.program(batch=Batch("items"))
    batch.items = [b"item"] * count
    batch.each[b"item"] = Program(replace(batch.spec, batch=None), [Work(seconds)], copies=count)
    return batch


def starts(world):
    tasks = world.facts.tasks.values()
    return Counter(worker.machine.name for task in tasks for worker in task.workers)


def test_a_small_run_is_not_starved_by_anothers_10_000_items(world):
    ash, birch, _ = world.machines.values()
    world.begin(ash, Client.delegate, (batch_of(world, 10_000, seconds=1),))
    world.wait(5)
    for owner in (ash, birch):  # The batch's own owner, and then one that competes with it.
        small = world.program([Fork([world.program([Work(1)]) for _ in range(3)])])
        world.begin(owner, Client.delegate, (small,))
        world.wait(6)
        (task,) = [task for task in world.facts.tasks.values() if task.program is small]
        assert task.outcome and task.outcome.state == "succeeded"
    assert starts(world).total() > 40  # The batch went on meanwhile.


def test_a_node_where_everything_fails_at_once_is_passed_over_until_it_works_again(world):
    ash, birch, _ = world.machines.values()
    birch.broken = True
    world.begin(ash, Client.delegate, (batch_of(world, 500, seconds=1),))
    world.wait(PASSED_OVER_SECONDS - 1)
    assert starts(world)["birch"] == STRIKES_MAX
    world.wait(PASSED_OVER_SECONDS)
    assert starts(world)["birch"] == STRIKES_MAX + 1
    birch.broken = False
    world.wait(PASSED_OVER_SECONDS)
    assert starts(world)["birch"] > 20


def test_no_node_is_passed_over_if_the_items_fail_everywhere(world):
    for machine in world.machines.values():
        machine.broken = True
    world.begin(machine, Client.delegate, (batch_of(world, 50, seconds=1),))
    world.wait(PASSED_OVER_SECONDS / 2)
    assert starts(world).total() == 50


def test_a_task_prefers_a_node_that_has_its_files_but_does_not_wait_for_it(world):
    ash, *_ = world.machines.values()

    def node_for(tree, seconds=0.1, **options):
        files = [Data(1, blob=tree * 64, tree=True)]
        program = world.program([Work(seconds)], files=files, **options)
        world.begin(ash, Client.delegate, (program,))
        world.wait(3)
        return list(world.facts.tasks.values())[-1].workers[0].machine.name

    assert node_for("0", 1000) == "ash"  # Its owner always has them. From now on it is busy.
    node_for("1", on="birch")
    node_for("2", on="cedar")
    assert [node_for(tree) for tree in "1221"] == ["birch", "cedar", "cedar", "birch"]
    assert [node_for("2", 1000), node_for("2")] == ["cedar", "birch"]
