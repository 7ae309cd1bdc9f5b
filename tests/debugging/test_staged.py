"""Faults that need exact timing or three nodes, done to the real core in the simulator."""

import pytest

from byway.graph.diff import diff
from byway.graph.drift import drift
from byway.graph.why import why
from sim.clients import Client
from sim.programs import Fork, Work


@pytest.fixture
def stage(simulation):
    """ash has no slots, and birch and cedar have one each."""

    def make(seed=0):
        world = simulation(seed, slots=(0, 1, 1))
        for machine in world.machines.values():
            machine.start()
        world.wait(2)
        return world, *world.machines.values()

    return make


def cut(world, one, other):
    world.network.cuts += [(one, other), (other, one)]


def kinds(findings):
    return sorted({finding.kind for finding in findings})


def test_an_offer_that_is_lost_in_a_partition_leaves_a_task_that_never_started(stage):
    world, ash, birch, _ = stage()
    cut(world, ash, birch)
    world.begin(ash, Client.delegate, (world.program(on="birch", lost_after=1.0),))
    world.wait(1)
    (trail,) = world.trails()
    assert drift(trail).findings == []
    assert why(trail, trail.graph.root)[-1].detail.endswith("an answer to its offer from birch")
    world.wait(5)
    world.network.cuts.clear()
    world.wait(5)

    (trail,) = world.trails()
    assert kinds(drift(trail).findings) == ["unreceived", "unstarted"]
    (partial,) = world.trails(without=[birch])
    assert drift(partial).findings == []
    assert kinds(drift(partial).not_seen) == ["unreceived", "unstarted"]


@pytest.mark.parametrize(("seconds", "expected"), [(8, ["overlap"]), (1.5, ["late"])])
def test_a_retry_overlaps_only_an_attempt_that_ran_for_long_enough(stage, seconds, expected):
    world, ash, _, _ = stage()
    world.begin(ash, Client.delegate, (world.program([Work(seconds)], retries=1, lost_after=1.0),))
    world.wait(0.5)
    (worker,) = world.facts.running
    cut(world, ash, worker.machine)
    world.wait(6)
    world.network.cuts.clear()
    world.wait(15)
    (trail,) = world.trails()
    assert kinds(drift(trail).findings) == expected


@pytest.mark.parametrize(("later", "expected"), [(0.01, []), (1, ["unread"]), (-600, ["unread"])])
def test_a_client_gets_a_moment_to_take_its_result(stage, later, expected):
    world, ash, _, _ = stage()
    world.begin(ash, Client.delegate, (world.program([Work(1)]),))
    world.wait(3)
    undelivered = [record.kind for record in ash.disk.records].index("deliver")
    ended = next(record.time for record in ash.disk.records if record.kind == "settle")
    (trail,) = world.trails(lengths={ash.id: undelivered}, moment=ended - ash.wall_offset + later)
    assert trail.graph.root.state == "succeeded" and kinds(drift(trail).findings) == expected


def test_an_owner_that_is_restored_from_a_backup_leaves_an_orphan(stage):
    world, ash, _, _ = stage()
    backup = ash.disk.copy()
    world.begin(ash, Client.delegate, (world.program([Work(30)], detach=True),))
    world.wait(1)
    (old_copy,) = world.trails(lengths={ash.id: len(backup.records)})
    assert drift(old_copy).findings == [] and "orphan" in kinds(drift(old_copy).not_seen)
    ash.restore(backup)
    ash.start()
    world.wait(5)
    (trail,) = world.trails()
    assert kinds(drift(trail).findings) == ["orphan", "unended"]


def test_a_clock_that_jumps_back_is_found(stage):
    world, ash, birch, _ = stage()
    world.begin(ash, Client.delegate, (world.program([Work(2)], on="birch"),))
    world.wait(1)
    birch.wall_offset -= 3600
    world.wait(5)
    (trail,) = world.trails()
    assert [one.detail for one in drift(trail).findings] == [
        "the clock of birch went back by at least 59m58s"
    ]


def test_diff_ignores_placement_and_blames_only_the_task_that_slowed(stage):
    def run(seed, places, seconds):
        world, ash, _, _ = stage(seed)
        quick = world.program([Work(0.1)], name="quick", on=places[0])
        slow = world.program([Work(seconds)], name="slow", on=places[1])
        world.begin(ash, Client.delegate, (world.program([Fork([quick, slow])]),))
        world.wait(15)
        return next(world.trails())

    aspects = ("state", "work", "files", "time")  # No two simulated attempts print the same.
    usual = run(1, ("birch", "cedar"), 1)
    assert diff(usual, run(2, ("cedar", "birch"), 2), aspects).differences == []
    (slower,) = diff(usual, run(3, ("birch", "cedar"), 9), aspects).differences
    assert (slower.kind, slower.path) == ("slower", ["slow"])
