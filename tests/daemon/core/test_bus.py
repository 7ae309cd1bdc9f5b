"""Listeners that go away, staged step by step in the simulator's world."""

import pytest

from byway.protocol.records import Shelf
from sim.clients import Client
from sim.programs import Fork, Listen, Say, Work


def test_a_retry_keeps_the_order_though_a_listen_was_killed_the_first_time(world):
    ash, *_ = world.machines.values()
    listens = [Listen("news", None, killed_after=0.3), Listen("news", None), Listen("news", 0.0)]
    listener = world.program(listens, retries=1)
    listener.failures = 1
    speaker = world.program([Work(1), Say("news", b"one"), Work(0.5), Say("news", b"two")])
    heard, tell = [], world.tell

    def eavesdrop(what, *particulars):
        if what == "heard" and (speech := particulars[2]):
            heard.append((particulars[0].worker.number, speech.text))
        tell(what, *particulars)

    world.tell = eavesdrop
    world.begin(ash, Client.delegate, (world.program([Fork([listener, speaker])]),))
    world.wait(10)
    assert heard == [(1, b"one"), (2, b"one")]  # The third listen timed out, both times.


@pytest.mark.parametrize("restored", ["ash", "birch"])
def test_a_restore_of_either_node_leaves_no_listener_behind(world, restored):
    ash, birch, _ = world.machines.values()
    world.begin(ash, Client.delegate, (world.program([Listen("news", None)], on="birch"),))
    world.wait(1)
    assert ash.disk.open_rows(Shelf.LISTENERS)
    machine = ash if restored == "ash" else birch
    machine.restore(machine.disk.copy())
    machine.start()
    world.wait(10)
    assert not ash.disk.open_rows(Shelf.LISTENERS)
