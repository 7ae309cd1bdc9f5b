"""A node whose disk is full refuses new work, stops what it is told to, and loses nothing."""

import pytest
from faults.looking import ending, finish, running, whole

from byway.protocol.errors import EXIT_REFUSED
from lab import wait_until

LINES = "".join(f"{number}\n" for number in range(1, 300001)).encode()


@pytest.fixture
def small(lan):
    """A private node with two slots, on a disk that can be filled."""
    host = lan.add(disk="tmpfs", megabytes=32)
    host.up("--slots", 2)
    return host


def disk(host):
    return host.json("byway", "status")["disk"]


def test_new_work_is_refused_clearly_until_there_is_room(small, stage):
    small.disk.fill()
    plain = small.delegate("--", "mark", "refused", check=False)
    assert plain.returncode == EXIT_REFUSED
    assert b"the disk of ash is full" in plain.stderr
    fed = small.delegate("--stdin", "--", "mark", "refused", input=LINES, check=False)
    assert fed.returncode == EXIT_REFUSED
    assert b"No space left" in fed.stderr
    assert b"its disk is full" in small.byway("status").stdout
    small.disk.free()
    small.delegate("--", "mark", "taken")
    assert stage.marks == {"taken": 1}


@pytest.mark.parametrize("restart", [None, "kill_daemon", "down"])
def test_acknowledged_work_waits_for_room_and_its_output_is_whole(small, stage, restart):
    loud = small.spawn(["delegate", "--", "sh", "-c", "work loud >&2; seq 300000"])
    parent = small.detach("--", "sh", "-c", "work parent; delegate -- echo child")
    stage.reached("loud", "parent")
    queued = small.detach("--", "mark", "queued")
    if restart:
        getattr(small, restart)()
    small.disk.fill()
    stage.open("loud", "parent")
    small.up()
    wait_until(lambda: disk(small) != "ok" and small.processes("seq 300000"))
    small.disk.free()
    assert finish(loud) == (0, LINES)
    assert (ending(small, parent), ending(small, queued)) == ((0, b"parent\nchild\n"), (0, b""))
    assert stage.marks == {"loud": 1, "parent": 1, "queued": 1}


def test_a_step_waits_for_room(small, stage):
    script = "byway step k -- sh -c 'work a >&2; seq 300000' | cksum; is-open a"
    task = small.detach("--", "sh", "-c", script)
    stage.reached("a")
    small.disk.fill()
    stage.open("a")
    wait_until(lambda: small.processes("seq 300000") and disk(small) != "ok")
    small.disk.free()
    assert ending(small, task) == (0, small.run(["cksum"], input=LINES).stdout)


@pytest.mark.parametrize("restart", [None, "kill_daemon", "down"])
def test_cancel_works_on_a_full_disk(small, stage, restart):
    task = small.detach("--grace", "0.2s", "--", "sh", "-c", "linger a & gate full; yes")
    stage.reached("a")
    if restart:
        getattr(small, restart)()
    small.disk.fill()
    stage.open("full")
    small.up()
    assert b"the disk is full" in small.byway("cancel", task).stderr
    stage.cleared(small)
    small.disk.free()
    assert whole(small, task)[0]["state"] == "cancelled"


def test_cancel_crosses_hosts_whose_disks_are_all_full(lan, stage):
    hosts = lan.cluster([lan.add(disk="tmpfs", megabytes=32) for _ in range(2)])
    script = "linger ash & delegate --on birch --grace 0.2s -- linger birch"
    run = hosts[0].detach("--on", "ash", "--grace", "0.2s", "--", "sh", "-c", script)
    stage.reached("ash", "birch")
    for host in hosts:
        host.disk.fill()
    hosts[0].byway("cancel", run, "--no-wait")
    stage.cleared(*hosts)
    for host in hosts:
        host.disk.free()
    assert [task["state"] for task in whole(hosts[0], run)] == ["cancelled"] * 2


def test_a_full_node_gets_no_work_and_a_result_waits_for_room_at_its_owner(lan, stage):
    ash, birch = lan.cluster([lan.add(disk="tmpfs", megabytes=32), lan.add()])
    task = ash.detach("--on", "birch", "--", "sh", "-c", "gate full; seq 300000")
    running(ash, task)
    ash.disk.fill()
    stage.open("full")
    wait_until(lambda: disk(ash) == "full")
    waiting = birch.detach("--on", "ash", "--", "echo", "waited")
    owned = birch.spawn(["delegate", "--owner", "ash", "--", "echo", "owned"])
    assert birch.delegate("--", "hostname").stdout == b"birch\n"
    assert owned.poll() is None
    ash.disk.free()
    assert finish(owned) == (0, b"owned\n")
    assert (ending(ash, task), ending(birch, waiting)) == ((0, LINES), (0, b"waited\n"))
