"""`byway resume` runs the unsuccessful parts of a run again, and nothing else."""

import pytest
from faults.looking import ending, finish, running, tasks, whole

from byway.protocol.errors import EXIT_LOST, EXIT_REFUSED
from lab import wait_until


def flaky(stage):
    """`flaky NAME` succeeds only once that gate is open."""
    return stage.program("flaky", 'mark "$1"; is-open "$1" && echo "$1"')


@pytest.mark.parametrize("owner", ["alive", "gone"])
def test_of_100_children_two_fail_and_resume_runs_exactly_those(lan, stage, owner):
    ash, birch = lan.cluster(2)
    names = [str(number) for number in range(100)]
    stage.open(*set(names) - {"17", "82"})
    script = f"seq 0 99 | xargs -n1 -P4 delegate --on birch -- {flaky(stage)} > out; s=$?"
    run = ash.detach("--on", "birch", "--", "sh", "-c", f"{script}; sort -n out; exit $s")
    assert ending(ash, run)[0] == 123
    stage.open("17", "82")
    if owner == "gone":
        ash.power_off()
        refused = birch.byway("resume", run, check=False)
        assert refused.returncode == EXIT_REFUSED
        assert b"might repeat" in refused.stderr and b"--force" in refused.stderr
        resumed = birch.byway("resume", run, "--force")
    else:
        resumed = ash.byway("resume", run)
    assert resumed.stdout.decode().split() == names
    assert stage.marks == dict.fromkeys(names, 1) | {"17": 2, "82": 2}


def test_redo_runs_a_task_that_succeeded_and_all_below_it(node, stage):
    script = "delegate -- mark a; delegate --name b -- sh -c 'mark b; delegate -- mark below'"
    run = node.detach("--", "sh", "-c", script)
    [chosen] = [task["id"] for task in whole(node, run) if task["name"] == "b"]
    assert b"nothing in run" in node.byway("resume", run).stderr
    node.byway("resume", run, "--redo", chosen)
    assert stage.marks == {"a": 1, "b": 2, "below": 2}


def test_orders_from_two_nodes_at_once_make_one_run(lan, stage):
    hosts = lan.cluster(2)
    run = hosts[0].detach("--", "sh", "-c", f"delegate -- {flaky(stage)} a && work end")
    assert ending(hosts[0], run)[0] == 1
    stage.open("a")
    orders = [host.spawn(["byway", "resume", run, "--detach"]) for host in hosts * 2]
    [(status, successor)] = set(map(finish, orders))
    stage.open("end")
    assert (status, ending(hosts[1], successor.strip())) == (0, (0, b"a\nend\n"))
    assert stage.marks == {"a": 2, "end": 1}


def test_a_second_resume_keeps_what_both_earlier_runs_finished(node, stage):
    script = f"for name in a b c; do delegate -- {flaky(stage)} $name || exit; done"
    stage.open("a")
    run = node.detach("--", "sh", "-c", f"byway step once -- mark step; {script}")
    assert ending(node, run) == (1, b"a\n")
    stage.open("b")
    assert node.byway("resume", run, check=False).stdout == b"a\nb\n"
    stage.open("c")
    assert node.byway("resume", run).stdout == b"a\nb\nc\n"
    assert stage.marks == {"step": 1, "a": 1, "b": 2, "c": 2}


def test_large_output_of_children_and_steps_is_replayed_byte_for_byte(lan, stage):
    ash, birch = lan.cluster(2)
    stage.program("noise", 'mark "$1"; head -c 5000000 /dev/urandom')
    script = """
        delegate --on birch -- noise child | cksum
        byway step k -- noise step | cksum
        is-open fixed"""
    run = ash.detach("--on", "birch", "--", "sh", "-c", script)
    status, sums = ending(ash, run)
    assert (status, sums.split()[1::2]) == (1, [b"5000000"] * 2)
    stage.open("fixed")
    assert birch.byway("resume", run).stdout == sums
    assert stage.marks == {"child": 1, "step": 1}


def test_a_result_that_came_late_is_used(lan, stage):
    ash, birch = lan.cluster(2)
    script = "delegate --on birch --lost-after 0s -- sh -c 'work a; seq 5000'"
    run = ash.detach("--on", "ash", "--", "sh", "-c", script)
    stage.reached("a")
    running(ash, tasks(ash, run)[1]["id"])
    birch.kill_daemon()
    assert ending(ash, run)[0] == EXIT_LOST
    stage.open("a")
    wait_until(lambda: not birch.processes("forkserver"))
    birch.up()
    wait_until(lambda: tasks(ash, run)[1]["attempts"][0]["late"] == "succeeded")
    assert ash.byway("resume", run).stdout.split()[::5000] == [b"a", b"5000"]
    assert stage.marks == {"a": 1}


def test_what_was_undone_is_done_again(node, stage):
    script = f"""
        delegate --key build -- mark build
        delegate --key book -- mark book
        byway step note -- mark note
        delegate --key pay -- {flaky(stage)} pay && exit
        delegate --undoes book -- mark unbook
        delegate --undoes note -- mark unnote
        exit 1"""
    run = node.detach("--", "sh", "-c", script)
    assert ending(node, run)[0] == 1
    assert node.byway("resume", run, check=False).returncode == 1
    stage.open("pay")
    node.byway("resume", run)
    assert stage.marks == {"build": 1, "book": 3, "note": 3, "pay": 3, "unbook": 2, "unnote": 2}


def test_a_retry_cannot_succeed_on_undone_work_but_may_repeat_the_rollback(node, stage):
    script = """delegate --key pay -- mark pay$0
        is-open shipping$0 || { delegate --undoes pay -- mark refund$0; }
        [ $BYWAY_ATTEMPT = 2 ] || is-open resume || { touch "$1/open-shipping"; exit 1; }"""
    options = ["--retries", 2, "--", "sh", "-c", script]
    other_way = node.detach(*options, "B", node.cwd)
    assert ending(node, other_way)[0] == 0
    failed = node.delegate(*options, "", stage.folder, check=False)
    assert failed.returncode == EXIT_REFUSED and b"attempt 1 undid 'pay'" in failed.stderr
    stage.open("resume")
    node.byway("resume", "last")
    assert stage.marks == {"pay": 2, "refund": 1, "payB": 1, "refundB": 1}


def test_an_undo_that_names_nothing_is_remarked_on_and_makes_resume_ask(node):
    script = """delegate --key pay -- true; byway step book -- true
        for key in pay book pya; do delegate --undoes $key -- true; done; exit 1"""
    said = node.delegate("--", "sh", "-c", script, check=False).stderr
    assert said.count(b"no sibling") == 1 and b"'pya'" in said
    asked = node.byway("resume", "last", check=False).stderr
    assert asked.count(b"no sibling") == 1 and b"'pya'" in asked and b"--force" in asked
