"""The core keeps its promises on a few hundred seeds, and each seed always plays out alike."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from byway.protocol.tasks import State
from sim.daemon import CRASH_POINTS
from sim.world import World

SEEDS_PER_TEST = 100


def run(seed):
    try:
        return World(seed).run()
    except Exception as error:
        error.add_note(f"see `scripts/simulate --seed {seed}`")
        raise


def python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("first", range(0, 400, SEEDS_PER_TEST))
def test_promises_hold_through_every_kind_of_fault_and_outcome(first):
    reached = sum(map(run, range(first, first + SEEDS_PER_TEST)), Counter())
    expected = [
        *(f"outcome: {state}" for state in State if state.final),
        *(f"fault: crash {point}" for point in CRASH_POINTS),
        *("fault: message lost", "fault: restore from a backup", "fault: long outage"),
        *("path: child replayed", "path: worker adopted", "path: undo started"),
        *("path: commit refused", "path: request sent again", "seeds: fault-free"),
        *("path: detached child outlived its parent", "record: charge", "record: abandon"),
        *("path: batch failed fast", "path: listen replayed", "path: GPU lent"),
        *("path: started in a convoy", "path: returned from a convoy"),
    ]
    assert [name for name in expected if not reached[name]] == []


def test_tracing_a_seed_does_not_change_it():
    for seed in range(10):
        plain, traced = World(seed), World(seed, trace=True)
        assert plain.run() == traced.run()
        for one, other in zip(plain.machines.values(), traced.machines.values(), strict=True):
            assert one.disk.records == other.disk.records


def test_a_seed_replays_exactly_whatever_the_hash_seed():
    script = (
        "from sim.world import World\n"
        "for seed in range(25):\n"
        "    (world := World(seed, trace=True)).run()\n"
        "    print(world.trace)"
    )
    one, other = (python("-c", script, PYTHONHASHSEED=salt) for salt in ("1", "2"))
    assert one.returncode == 0 and "FAULT" in one.stdout
    assert one.stdout.splitlines() == other.stdout.splitlines()


def test_the_command_counts_many_seeds_and_traces_one():
    many, one = python("-m", "sim", "5", "--first", "7"), python("-m", "sim", "--seed", "7")
    assert (many.returncode, one.returncode) == (0, 0)
    assert "outcome: succeeded" in many.stdout and "5 seeds, 0 failed" in many.stdout
    assert "STARTS" in one.stdout and one.stdout.endswith("seed 7 kept every promise\n")


def test_a_large_cluster_keeps_its_promises_and_idles_as_cheaply_as_a_small_one():
    (world := World(2, nodes=30)).run()
    world.network.carried.clear()
    world.wait(25)
    assert world.network.carried.total() / 25 / 30 < 3  # Messages a second from each node.
