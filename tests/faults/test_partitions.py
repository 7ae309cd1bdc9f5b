"""Hosts that cannot be reached: executors, owners, and the one that submitted the work."""

import select

from faults.looking import attempts, ending, finish, running, states, tasks, whole

from byway.protocol.errors import EXIT_LOST
from lab import wait_until
from lab.waiting import PATIENCE_SECONDS


def test_a_once_only_task_that_is_cut_off_appends_one_line_and_its_result_arrives(lan, stage):
    ash, birch = lan.cluster(2)
    script = "work started; mark line"
    client = ash.spawn(["delegate", "--on", "birch", "--", "sh", "-c", script])
    stage.reached("started")
    lan.isolate(birch)
    wait_until(lambda: not ash.sees(birch))
    stage.open("started")
    stage.reached("line")
    assert client.poll() is None
    lan.heal()
    assert finish(client) == (0, b"started\n")
    assert stage.marks == {"started": 1, "line": 1}


def test_a_retryable_task_that_is_cut_off_moves_and_one_result_counts(lan, stage):
    ash, birch, cedar = lan.enrol(3)
    ash.up("--slots", 0)
    birch.up()
    lan.converge([ash, birch])
    task = ash.detach("--retries", 1, "--lost-after", "1s", "--", "sh", "-c", 'work "$BYWAY_NODE"')
    running(ash, task)
    lan.isolate(birch)
    cedar.up()
    stage.reached("birch", "cedar")
    stage.open("birch")  # It finishes first, and yet too late.
    wait_until(lambda: birch.json("byway", "status")["running"] == 0)
    lan.heal()
    wait_until(lambda: tasks(ash, task)[0]["attempts"][0]["late"] == "succeeded")
    stage.open("cedar")
    assert ending(ash, task) == (0, b"cedar\n")
    assert whole(ash, task)[0]["node"] == "cedar"
    assert attempts(ash, task) == [("birch", "lost"), ("cedar", "succeeded")]


def test_a_superseded_attempt_is_killed_on_contact_and_starts_no_child(lan, stage):
    ash, birch = lan.enrol(2)
    ash.up("--slots", 0)
    birch.up()
    lan.converge()
    script = """
        if [ "$BYWAY_ATTEMPT" = 2 ]; then exit; fi
        linger first & gate cut; delegate -- mark stale; wait"""
    task = ash.detach("--retries", 1, "--lost-after", "0s", "--grace", "1s", "sh", "-c", script)
    stage.reached("first")
    running(ash, task)
    lan.cut(birch, ash, one_way=True)
    stage.open("cut")
    wait_until(lambda: attempts(ash, task)[0] == ("birch", "lost"))
    lan.heal()
    assert ending(ash, task)[0] == 0
    stage.cleared(birch)
    assert stage.marks == {"first": 1}


def test_lost_after_gives_a_once_only_task_up_and_its_late_result_changes_nothing(lan, stage):
    ash, birch = lan.cluster(2)
    task = ash.detach("--on", "birch", "--lost-after", "1s", "--", "work", "a")
    running(ash, task)
    lan.isolate(birch)
    stage.open("a")
    waited = ash.byway("wait", task, check=False)
    assert waited.returncode == EXIT_LOST
    assert b"birch was unreachable for 1" in waited.stderr
    lan.heal()
    wait_until(lambda: tasks(ash, task)[0]["attempts"][0]["late"] == "succeeded")
    assert (ending(ash, task)[0], stage.marks) == (EXIT_LOST, {"a": 1})


def test_without_its_owner_a_task_runs_on_and_only_a_retryable_ones_children_wait(lan, stage):
    ash, birch = lan.cluster(2)
    stage.program("parent", 'work "$1"; mark "$1 asks"; delegate --on birch -- mark "$1 child"')
    once = ash.detach("--on", "birch", "--", "parent", "once")
    again = ash.detach("--on", "birch", "--retries", 1, "--", "parent", "again")
    stage.reached("once", "again")
    ash.power_off()
    stage.open("again")
    stage.reached("again asks")
    stage.open("once")
    wait_until(lambda: birch.json("byway", "status")["running"] == 1)
    assert (stage.marks["once child"], stage.marks["again child"]) == (1, 0)
    ash.boot()
    ash.up()
    assert (ending(ash, once), ending(ash, again)) == ((0, b"once\n"), (0, b"again\n"))
    assert (len(stage.marks), max(stage.marks.values())) == (6, 1)


def test_an_owner_that_was_suspended_does_not_blame_its_executor(lan, stage):
    ash, birch = lan.cluster(2)
    task = ash.detach("--on", "birch", "--lost-after", "8s", "--", "sh", "-c", "sleep 9; work a")
    running(ash, task)
    daemon = ash.daemon()
    daemon.suspend()
    stage.reached("a")
    assert not birch.sees(ash)
    daemon.resume()
    stage.open("a")
    assert ending(ash, task) == (0, b"a\n")


def test_with_another_owner_the_submitter_may_be_switched_off(lan, stage):
    ash, birch = lan.cluster(2)
    script = 'gate off; delegate -- wc -c; wc -c; [ "$BYWAY_ATTEMPT" = 2 ]'
    options = ["--owner", "birch", "--on", "birch", "--retries", 1, "--stdin", "--name", "root"]
    task = ash.detach(*options, "--", "sh", "-c", script, input=bytes(1 << 20))
    ash.power_off()
    stage.open("off")
    assert ending(birch, task) == (0, b"0\n1048576\n")
    assert states(birch, task) == {"root": "succeeded", "wc -c": "succeeded"}


def test_a_task_with_blobs_for_its_dead_owner_lends_its_slot(lan, stage):
    ash, birch = lan.cluster(2, slots=1)
    script = "byway step big -- sh -c 'work step; head -c 100000 /dev/zero' | wc -c"
    task = ash.detach("--on", "birch", "--retries", 1, "--", "sh", "-c", script)
    stage.reached("step")
    ash.down()
    stage.open("step")
    birch.delegate("--on", "birch", "--", "true")
    ash.up()
    assert ash.byway("wait", task).stdout == b"100005\n"


def test_clients_are_told_once_that_they_wait_for_a_dead_node(lan, stage):
    ash, birch = lan.cluster(2)
    running = ash.spawn(["delegate", "--on", "birch", "work", "a"])
    stage.reached("a")
    birch.down()
    wait_until(lambda: not ash.sees(birch))
    queued = ash.spawn(["delegate", "--on", "birch", "true"])
    for client, said in (running, b"birch, which is unreachable"), (queued, b"to come back"):
        assert select.select([client.stderr], [], [], PATIENCE_SECONDS)[0]
        assert said in client.stderr.readline()
    assert b"to come back" in ash.byway("logs", "last").stderr
    birch.up()
    stage.open("a")
    assert [client.communicate()[1] for client in (running, queued)] == [b"", b""]
