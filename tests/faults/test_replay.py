"""Retries, keys, steps and timers: what is finished is not done again."""

import random
import time

import pytest
from faults.looking import attempts, ending, reboot, tasks, whole, worker_of

from byway.protocol.errors import EXIT_LOST, EXIT_REFUSED, EXIT_TIMED_OUT
from lab import wait_until


def test_a_parent_whose_host_dies_finishes_elsewhere_and_no_child_runs_again(lan, stage):
    ash, birch, cedar = lan.enrol(3)
    ash.up("--slots", 8)
    birch.up("--label", "role=parent")
    lan.converge([ash, birch])
    children = ["done", "twin", "twin", "slow", "slower"]
    for attempt in 1, 2:
        order = random.Random(attempt).sample(children, len(children))
        (stage.folder / f"order-{attempt}").write_text(" ".join(order))
    stage.program(
        "parent",
        """mark "parent on $BYWAY_NODE"
        for name in $(cat "$STAGE/order-$BYWAY_ATTEMPT"); do
            delegate --on ash -- work $name &
        done | sort
        delegate --on ash -- mark last""",
    )
    run = ash.detach("--where", "role=parent", "--retries", 1, "--lost-after", "0s", "parent")
    stage.open("done")
    stage.reached(*children)
    birch.power_off()
    stage.open("slow")  # It ends while it has no parent, and the rest under the new one.
    cedar.up("--label", "role=parent")
    stage.reached("parent on cedar")
    stage.open("twin", "slower")
    assert ending(ash, run) == (0, b"done\nslow\nslower\ntwin\ntwin\n")
    assert attempts(ash, run) == [("birch", "lost"), ("cedar", "succeeded")]
    once = ["parent on birch", "parent on cedar", "done", "slow", "slower", "last"]
    assert stage.marks == dict.fromkeys(once, 1) | {"twin": 2}


@pytest.mark.parametrize(
    ("fault", "state", "status"),
    [
        ("exit 3", "failed", 3),
        ("kill -9 $$", "failed", 137),
        ("sleep 600", "timed_out", EXIT_TIMED_OUT),
    ],
)
def test_a_bad_end_is_final_unless_the_task_is_retryable(node, fault, state, status):
    script = f'echo "$BYWAY_ATTEMPT"; [ "$BYWAY_ATTEMPT" = 2 ] || {fault}'
    once = node.detach("--timeout", "2s", "--", "sh", "-c", script)
    again = node.detach("--timeout", "2s", "--retries", 3, "--", "sh", "-c", script)
    assert (ending(node, once), attempts(node, once)) == ((status, b"1\n"), [("ash", state)])
    assert ending(node, again) == (0, b"2\n")
    assert attempts(node, again) == [("ash", state), ("ash", "succeeded")]


def test_children_run_on_between_attempts_and_a_failed_one_is_replayed_as_failed(node, stage):
    script = """
        delegate -- sh -c 'mark bad; exit 5'; echo $?
        delegate -- work slow &
        if [ "$BYWAY_ATTEMPT" = 1 ]; then gate fail; exit 1; fi
        mark second; wait"""
    run = node.detach("--retries", 1, "--", "sh", "-c", script)
    stage.reached("slow")
    stage.open("fail")
    stage.reached("second")
    stage.open("slow")
    assert ending(node, run) == (0, b"5\nslow\n")
    assert stage.marks == {"bad": 1, "slow": 1, "second": 1}


@pytest.mark.parametrize(("when", "failures", "losses"), [("failure", 2, 1), ("lost", 1, 2)])
def test_retry_on_chooses_which_ends_are_retried(node, when, failures, losses):
    options = ["--retries", 1, "--retry-on", when, "--", "sh", "-c"]
    failing, losing = node.detach(*options, "exit 1"), node.detach(*options, "kill -9 $PPID")
    assert (ending(node, failing)[0], ending(node, losing)[0]) == (1, EXIT_LOST)
    assert attempts(node, failing) == [("ash", "failed")] * failures
    assert attempts(node, losing) == [("ash", "lost")] * losses


def test_a_key_gives_the_same_task_again_and_refuses_other_work(node, stage):
    request = ["--key", "nightly", "--", "work", "a"]
    task = node.detach(*request)
    assert node.detach(*request) == task
    stage.open("a")
    assert ending(node, task) == (0, b"a\n")
    reboot(node)
    assert node.delegate(*request).stdout == b"a\n"
    other = node.delegate("--key", "nightly", "--", "work", "b", check=False)
    assert other.returncode == EXIT_REFUSED
    assert b"'nightly' already stands for other work" in other.stderr
    assert stage.marks == {"a": 1}


def test_a_key_inside_a_task_names_one_child(node, stage):
    script = "for name in a a b; do delegate --key k -- mark $name; echo $?; done"
    assert node.delegate("--", "sh", "-c", script).stdout == b"0\n0\n125\n"
    assert stage.marks == {"a": 1}


def test_a_step_is_replayed_with_its_output_and_status_from_its_owner(lan, stage):
    ash, birch = lan.cluster(2)
    script = """
        byway step big -- sh -c 'mark big; head -c 3000000 /dev/urandom' | cksum >&2
        byway step bad -- sh -c 'mark bad; echo $$ >&2; exit 4'; echo $? >&2
        byway step bad -- true 2>/dev/null; echo $? >&2
        [ "$BYWAY_ATTEMPT" = 2 ]"""
    done = ash.delegate("--on", "birch", "--retries", 1, "--", "sh", "-c", script)
    lines = done.stderr.splitlines()
    assert lines[:4] == lines[5:]
    assert (lines[0].split()[1], lines[2:4]) == (b"3000000", [b"4", b"125"])
    assert stage.marks == {"big": 1, "bad": 1}
    assert list((ash.home / "blobs").iterdir()), f"only {birch.name} has the step's output"


@pytest.mark.parametrize(("flag", "status", "starts"), [("", EXIT_LOST, 1), ("--repeatable", 0, 2)])
def test_a_step_that_was_cut_off_runs_again_only_if_repeatable(node, stage, flag, status, starts):
    task = node.detach("--retries", 1, "--", "sh", "-c", f"byway step {flag} k -- work a")
    stage.reached("a")
    reboot(node)
    stage.open("a")
    assert (ending(node, task)[0], stage.marks) == (status, {"a": starts})


@pytest.mark.slots(1)
def test_a_sleeping_task_holds_no_slot_even_after_a_restart(node):
    sleeper = node.detach("--", "byway", "sleep", "1h")
    assert node.delegate("--", "echo", "one").stdout == b"one\n"
    node.kill_daemon()
    node.up()
    assert node.delegate("--", "echo", "two").stdout == b"two\n"
    assert tasks(node, sleeper)[0]["state"] == "running"


def asleep(node):
    """Wait until the one task's timer is journalled, which is before it gives up its slot."""
    wait_until(lambda: node.processes("byway sleep") and node.json("byway", "status")["free"] == 2)


def test_a_sleep_keeps_its_due_time_across_a_retry(node):
    # Neither attempt lives for five seconds, so a timer that began again would never be due.
    run = node.detach("--retries", 2, "--timeout", "4s", "--", "byway", "sleep", "5s")
    assert ending(node, run)[0] == 0
    assert attempts(node, run)[0] == ("ash", "timed_out")


def test_a_sleep_keeps_its_due_time_across_a_reboot(host):
    host.set_clock(0)
    host.up("--slots", 2)
    began = time.monotonic()
    run = host.detach("--retries", 1, "--", "byway", "sleep", "3605s")
    asleep(host)
    host.power_off()
    host.set_clock(3600)
    host.boot()
    host.up()
    assert ending(host, run)[0] == 0
    assert time.monotonic() - began >= 5


def test_a_clock_that_was_put_right_does_not_cut_a_sleep_short_at_the_next_boot(host, stage):
    host.set_clock(7200)
    host.up("--slots", 2)
    host.detach("--retries", 1, "--", "sh", "-c", "byway sleep 1h; mark long")
    asleep(host)
    started = host.json("byway", "status")["started"]
    host.set_clock(0)
    wait_until(lambda: host.json("byway", "status")["started"] < started, "it to notice")
    host.down()
    reboot(host)
    host.delegate("--", "byway", "sleep", "1s")
    asleep(host)
    assert "long" not in stage.marks


def test_a_once_only_parent_that_is_lost_takes_its_children_along(node, stage):
    run = node.detach("--", "sh", "-c", "delegate --grace 0s -- linger child & work parent")
    stage.reached("parent", "child")
    worker_of(node, "/gate parent").kill()
    stage.cleared(node)
    assert [task["state"] for task in whole(node, run)] == ["lost", "cancelled"]


def test_naming_its_own_folders_does_not_make_a_request_new_work(node, stage):
    script = """set -e
        delegate --cwd . --env "T=$TMPDIR" -- mark plain "$PWD/x"
        delegate --key k -- mark keyed "$PWD/x"
        byway step s -- mark step "$TMPDIR/x"
        mark end; is-open end"""
    node.delegate("--retries", 1, "--", "sh", "-c", script, check=False)
    stage.open("end")
    node.byway("resume", "last")
    assert stage.marks == {"plain": 1, "keyed": 1, "step": 1, "end": 3}
