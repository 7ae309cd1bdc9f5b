"""Rare ways to miss the news of an end, staged step by step in the simulator's world."""

from byway.protocol.messages import Result
from sim.clients import Client
from sim.programs import Fork, Work


def test_a_child_stops_though_its_parents_host_dies_as_it_reports_the_result(world):
    ash, birch, cedar = world.machines.values()
    child = world.program([Work(1000)], on="cedar")
    parent = world.program([Fork([child], wait=False), Work(2)], on="birch")
    world.begin(ash, Client.delegate, (parent,))
    world.wait(1)
    assert [worker.program for worker in world.facts.running] == [parent, child]
    send = world.network.send

    def send_until_the_result(daemon, peer, traffic):
        send(daemon, peer, traffic)
        if isinstance(getattr(traffic, "message", None), Result):
            world.network.cuts.append((birch, ash))

    world.network.cuts.append((birch, cedar))
    world.network.send = send_until_the_result
    world.wait(10)
    assert not world.facts.running


def test_a_cancel_that_a_backup_holds_is_passed_on_after_the_restore(world):
    ash, birch, cedar = world.machines.values()
    world.begin(birch, Client.delegate, (world.program([Work(1000)], on="birch"),))
    world.wait(1)
    (task,) = world.facts.tasks.values()
    world.network.cuts += [(ash, birch), (ash, cedar)]
    world.begin(ash, Client.cancel, (task.match,))
    world.wait(1)
    assert world.facts.running
    ash.restore(ash.disk.copy())
    world.network.cuts.clear()
    ash.start()
    world.wait(10)
    assert task.outcome and task.outcome.state == "cancelled"
