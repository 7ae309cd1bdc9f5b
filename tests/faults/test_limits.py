"""Limits hold for a whole tree, and recursion neither deadlocks nor floods a host."""

import pytest
from faults.looking import ending, whole

from lab import wait_until


def test_max_tasks_holds_across_hosts_and_restarts_without_the_variables(lan, stage):
    hosts = lan.cluster(3)
    stage.program(
        "breed",
        """mark "$BYWAY_NODE"
        unset BYWAY_TASK BYWAY_RUN BYWAY_ATTEMPT BYWAY_HOME
        [ "$1" != xx ] || gate restarted
        for node in ash birch cedar; do delegate --on $node -- breed "x$1" & done
        wait""",
    )
    run = hosts[0].detach("--max-tasks", 20, "--", "breed", "")
    wait_until(lambda: stage.marks.total() >= 6)
    for host in hosts[:2]:
        host.kill_daemon()
    stage.open("restarted")
    for host in hosts[:2]:
        host.up()
    assert ending(hosts[0], run)[0] == 0
    assert (stage.marks.total(), len(stage.marks)) == (20, 3)
    assert sum(task["state"] == "succeeded" for task in whole(hosts[0], run)) == 20


@pytest.mark.slots(1)
def test_max_depth_ends_a_recursion_on_one_slot_and_a_child_cannot_raise_it(node, stage):
    stage.program("descend", "mark level; delegate --max-depth 100 -- descend")
    ended = node.delegate("--max-depth", 5, "--", "descend", check=False)
    assert b"past --max-depth" in ended.stderr
    assert stage.marks == {"level": 5}


@pytest.mark.parametrize("parents", [40, pytest.param(2000, marks=pytest.mark.heavy)])
def test_parents_that_wait_on_one_busy_node_make_few_processes(lan, stage, parents):
    ash, birch = lan.cluster(2)
    ash.detach("--on", "birch", "--slots", 2, "--", "work", "busy")
    stage.reached("busy")
    script = f"""
        for i in $(seq {parents}); do
            delegate --detach --on ash -- delegate --on birch -- mark $i || exit
        done > /dev/null
        mark submitted"""
    run = ash.detach("--on", "ash", "--", "sh", "-c", script)
    counts = []

    def sample_until(condition):
        def sample():
            counts.append(len(ash.processes()) + len(birch.processes()))
            return condition()

        wait_until(sample, timeout=60 + parents / 2, interval=0.1)

    sample_until(lambda: stage.marks["submitted"])
    assert len(ash.json("byway", "ps", "--limit", 2 * parents)) > parents
    stage.open("busy")
    sample_until(lambda: len(stage.marks) == parents + 2)
    assert max(counts) <= 36
    assert max(stage.marks.values()) == 1
    assert [task["state"] for task in whole(ash, run)] == ["succeeded"] * (2 * parents + 1)
