"""Nothing outlives its task: cancel, Ctrl-C, time limits, and a parent's own end."""

import signal
import time

import pytest
from faults.looking import attempts, ending, finish, states, tasks, whole, worker_of

from byway.protocol.errors import EXIT_REFUSED, EXIT_TIMED_OUT
from lab import wait_until

# `chain A B`: linger here, with a child on A, which does the same with a child on B.
CHAIN = """
linger "$BYWAY_NODE" &
if [ $# -gt 0 ]; then next=$1; shift; delegate --on "$next" --grace 1s -- chain "$@"; fi
wait"""


def start_chain(lan, stage, *options):
    stage.program("chain", CHAIN)
    run = lan.hosts[0].detach("--on", "ash", "--grace", "1s", *options, "chain", "birch", "cedar")
    stage.reached("ash", "birch", "cedar")
    return run


def test_cancel_leaves_no_process_on_three_hosts(lan, stage):
    hosts = lan.cluster(3)
    run = start_chain(lan, stage)
    assert len(stage.lingering(*hosts)) == 6
    hosts[2].byway("cancel", run)
    assert [task["state"] for task in whole(hosts[0], run)] == ["cancelled"] * 3
    assert not stage.lingering(*hosts)


def test_cancel_gets_past_a_dead_host_in_the_middle(lan, stage):
    ash, birch, cedar = lan.cluster(3)
    run = start_chain(lan, stage)
    birch.power_off()
    ash.byway("cancel", run)
    stage.cleared(ash, cedar)
    assert ending(ash, run)[0] == EXIT_REFUSED


def test_cancel_leaves_no_process_after_a_worker_was_killed(lan, stage):
    hosts = lan.cluster(3)
    run = start_chain(lan, stage)
    worker_of(hosts[1], "sleep 86400").kill()
    hosts[0].byway("cancel", run)
    assert [task["state"] for task in whole(hosts[0], run)] == ["cancelled", "lost", "cancelled"]
    stage.cleared(*hosts)


@pytest.mark.parametrize("state", ["cancelled", "timed_out"])
def test_a_retryable_task_that_is_lost_while_it_is_stopped_ends_as_stopped(node, stage, state):
    script = "trap 'mark told' TERM; echo begun; mark begun; while :; do sleep 0.1; done"
    deadline = ["--deadline", "5s"] if state == "timed_out" else []
    run = node.detach("--retries", 1, "--grace", "10m", *deadline, "--", "sh", "-c", script)
    stage.reached("begun")
    if state == "cancelled":
        node.byway("cancel", "--no-wait", run)
    stage.reached("told")
    worker_of(node, script).kill()
    [task] = whole(node, run)
    assert task["state"] == state and "was killed" in task["reason"]
    assert [ended for _, ended in attempts(node, run)] == ["lost"]
    assert node.byway("logs", run).stdout == b"begun\n"


def test_cancel_reaches_a_host_once_it_is_back_even_if_the_owner_has_gone(lan, stage):
    ash, birch, cedar = lan.cluster(3)
    run = start_chain(lan, stage)
    lan.isolate(cedar)
    wait_until(lambda: not ash.sees(cedar) and not birch.sees(cedar))
    ash.byway("cancel", run)
    stage.cleared(ash, birch)
    assert len(stage.lingering(cedar)) == 2
    ash.power_off()
    lan.heal()
    stage.cleared(cedar)


def test_ctrl_c_cancels_delegate(node, stage):
    client = node.spawn(["delegate", "--grace", "0s", "--", "linger", "a"])
    stage.reached("a")
    client.send_signal(signal.SIGINT)
    assert finish(client)[0] == EXIT_REFUSED
    assert whole(node, "last")[0]["state"] == "cancelled"
    assert not stage.lingering(node)


def test_ctrl_c_only_leaves_wait(node, stage):
    task = node.detach("--", "sh", "-c", "echo begun; work a")
    client = node.spawn(["byway", "wait", task])
    assert client.stdout.readline() == b"begun\n"
    client.send_signal(signal.SIGINT)
    assert finish(client)[0] == 128 + signal.SIGINT
    stage.open("a")
    assert ending(node, task) == (0, b"begun\na\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_a_client_that_is_killed_leaves_its_task_running(node, stage, number):
    client = node.spawn(["delegate", "--", "work", "a"])
    stage.reached("a")
    client.send_signal(number)
    assert finish(client)[0] == -number
    stage.open("a")
    assert ending(node, "last") == (0, b"a\n")


def test_a_timeout_is_enforced_while_the_daemon_is_down(node, stage):
    task = node.detach("--timeout", "3s", "--grace", "0.2s", "--", "linger", "a")
    stage.reached("a")
    node.kill_daemon()
    stage.cleared(node)
    node.up()
    assert ending(node, task)[0] == EXIT_TIMED_OUT


def test_a_timeout_stops_the_children_too(node, stage):
    run = node.detach("--timeout", "3s", "--", "delegate", "--grace", "0s", "linger", "a")
    stage.reached("a")
    assert [task["state"] for task in whole(node, run)] == ["timed_out", "cancelled"]
    assert not stage.lingering(node)


def test_a_deadline_holds_for_a_tree_whatever_the_clocks_say_and_with_no_network(lan, stage):
    hosts = [lan.add() for _ in range(3)]
    for host, seconds in zip(hosts, [0, 600, -600], strict=True):
        host.set_clock(seconds)
    lan.cluster(hosts)
    began = time.monotonic()
    run = start_chain(lan, stage, "--deadline", "6s")
    lan.isolate(hosts[2])
    hosts[0].set_clock(3600)
    wait_until(lambda: len(stage.lingering(*hosts)) < 6)
    assert time.monotonic() - began >= 6
    stage.cleared(*hosts)
    assert ending(hosts[0], run)[0] == EXIT_TIMED_OUT


@pytest.mark.slots(1)
def test_start_within_refuses_only_a_task_that_has_not_started(node, stage):
    first = node.detach("--start-within", "1s", "--", "work", "first")
    late = node.delegate("--start-within", "1s", "--", "mark", "late", check=False)
    assert late.returncode == EXIT_REFUSED
    assert b"did not start within 1" in late.stderr
    stage.open("first")
    assert ending(node, first)[0] == 0
    node.delegate("--", "true")
    assert stage.marks == {"first": 1}


def test_grace_lets_a_task_clean_up_and_then_kills_it(node, stage):
    script = "trap 'sleep 0.5; mark cleaned' TERM; linger a & wait; wait"
    task = node.detach("--grace", "2s", "--", "sh", "-c", script)
    stage.reached("a")
    began = time.monotonic()
    node.byway("cancel", task)
    assert time.monotonic() - began >= 2
    assert (stage.marks["cleaned"], stage.lingering(node)) == (1, [])


@pytest.mark.parametrize("retries", [0, 1])
def test_while_a_task_is_being_cancelled_only_undoes_children_start(lan, stage, retries):
    ash, _ = lan.cluster(2)
    script = """
        undo() {
            delegate -- mark other; mark "other: $?"
            delegate --on ash --undoes book -- delegate -- mark unbook; mark "undo: $?"
            exit 1
        }
        trap undo TERM
        delegate --key book -- mark book
        delegate --on ash -- work pay"""
    run = ash.detach("--on", "birch", "--retries", retries, "--grace", "1m", "sh", "-c", script)
    stage.reached("pay")
    ash.byway("cancel", run)
    assert stage.marks == dict.fromkeys(["book", "pay", "other: 125", "unbook", "undo: 0"], 1)
    assert tasks(ash, run)[0]["state"] == "cancelled"


def test_only_detached_children_outlive_a_parent_that_ends_by_itself(node, stage):
    script = """
        delegate --detach --name detached -- work a
        delegate --name attached --grace 0s -- linger b &
        linger c & gate end"""
    run = node.detach("--name", "parent", "--grace", "0s", "--", "sh", "-c", script)
    stage.reached("a", "b", "c")
    stage.open("end")
    assert ending(node, run)[0] == 0
    stage.cleared(node)
    stage.open("a")
    whole(node, run)
    expected = {"parent": "succeeded", "detached": "succeeded", "attached": "cancelled"}
    assert states(node, run) == expected


@pytest.mark.parametrize("parent", ["running", "ended"])
def test_a_detached_child_does_not_outlive_a_cancel(node, stage, parent):
    run = node.detach("--", "sh", "-c", "delegate --detach --grace 0s -- linger a; gate end")
    stage.reached("a")
    if parent == "ended":
        stage.open("end")
        ending(node, run)
    node.byway("cancel", run)
    stage.cleared(node)
    assert whole(node, run)[1]["state"] == "cancelled"


def test_a_steps_command_gets_its_grace_period(node, stage):
    script = 'trap "sleep .3; echo cleaning; mark cleaned; exit 1" TERM; sleep 600 & mark on; wait'
    task = node.detach("--", "byway", "step", "s", "--", "sh", "-c", script)
    stage.reached("on")
    node.byway("cancel", task)
    assert (ending(node, task), stage.marks["cleaned"]) == ((EXIT_REFUSED, b"cleaning\n"), 1)
