"""A daemon that is killed, stopped or replaced disturbs neither its tasks nor their clients."""

import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from faults.looking import attempts, ending, finish, reboot, running, tasks, whole, worker_of

import byway.daemon.main
from byway.protocol.errors import EXIT_LOST
from byway.protocol.versions import RELEASE
from lab import wait_until

DEADLINE_SECONDS = 12  # Ample for a task to start and end on a busy machine.


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1)).encode()


def test_killing_the_owners_daemon_then_the_executors_runs_it_once_with_all_its_output(lan, stage):
    ash, birch = lan.cluster(2)
    script = """
        mark ran; seq 1 100000; echo one >&2
        gate owner; seq 100001 200000; echo two >&2; mark second
        gate executor; seq 200001 300000; echo three >&2; mark third
        gate end; seq 300001 400000"""
    seen = stage.folder / "stdout"
    with open(seen, "wb") as file:
        client = ash.spawn(["delegate", "--on", "birch", "--", "sh", "-c", script], stdout=file)
    wait_until(lambda: seen.stat().st_size)
    for host, gate, mark in (ash, "owner", "second"), (birch, "executor", "third"):
        host.kill_daemon()
        stage.open(gate)
        stage.reached(mark)
        host.up()
    stage.open("end")
    _, stderr = client.communicate()
    assert (client.returncode, stage.marks["ran"]) == (0, 1)
    assert seen.read_bytes() == numbers(1, 400000)
    ours = (b"delegate: waiting", b"hint: ")
    assert [x for x in stderr.splitlines() if not x.startswith(ours)] == [b"one", b"two", b"three"]
    assert "Traceback" not in birch.log()


def test_a_retryable_task_runs_on_through_a_restart(node, stage):
    task = node.detach("--retries", 1, "--", "work", "a")
    stage.reached("a")
    node.kill_daemon()
    node.up()
    stage.open("a")
    assert ending(node, task) == (0, b"a\n")
    assert (stage.marks, attempts(node, task)) == ({"a": 1}, [("ash", "succeeded")])


def test_a_task_that_ends_while_the_daemon_is_down_keeps_its_result(node, stage):
    client = node.spawn(["delegate", "--", "sh", "-c", "work a; seq 50000; exit 7"])
    stage.reached("a")
    node.kill_daemon()
    stage.open("a")
    wait_until(lambda: not node.processes("forkserver"), "the worker to leave")
    node.up()
    assert finish(client) == (7, b"a\n" + numbers(1, 50000))
    assert stage.marks == {"a": 1}


def test_a_child_that_is_asked_for_while_the_daemon_is_down_joins_its_run(node, stage):
    run = node.detach("--", "sh", "-c", "work a; delegate -- echo child")
    stage.reached("a")
    node.kill_daemon()
    stage.open("a")
    wait_until(lambda: node.processes("bin/delegate"))
    node.up()
    assert ending(node, run) == (0, b"a\nchild\n")
    assert [task["parent"] for task in tasks(node, run)] == [None, run]


def test_a_later_release_adopts_the_tasks_and_clients_of_an_earlier_one(node, stage):
    later = stage.folder / "later" / "byway"
    later.mkdir(parents=True)
    for package in Path(byway.daemon.main.__file__).resolve().parents[1].iterdir():
        if (package / "__init__.py").exists():
            target = later if package.name == "api" else later / package.name
            shutil.copytree(package, target, dirs_exist_ok=True)
    versions = later / "protocol" / "versions.py"
    versions.write_text(versions.read_text().replace(RELEASE, "99.0.0"))
    script = "delegate -- work before; delegate -- echo after"
    client = node.spawn(["delegate", "--", "sh", "-c", script])
    stage.reached("before")
    node.down()
    start = [sys.executable, "-m", "byway.cli.main", "up"]
    node.run(start, env={"PYTHONPATH": str(later.parent)})
    assert node.json("byway", "status")["version"] == "99.0.0"
    stage.open("before")
    assert finish(client) == (0, b"before\nafter\n")
    assert stage.marks == {"before": 1}


@pytest.mark.parametrize("victims", ["worker", "worker and fork server", "all three"])
def test_a_killed_worker_loses_a_once_only_task_and_leaves_no_process(node, stage, victims):
    task = node.detach("--", "linger", "a")
    stage.reached("a")
    worker = worker_of(node, "sleep 86400")
    if victims == "all three":
        node.kill_daemon()
    if victims != "worker":
        worker.parent().kill()
    worker.kill()
    node.up()
    assert ending(node, task)[0] == EXIT_LOST
    stage.cleared(node)
    assert stage.marks == {"a": 1}
    assert node.delegate("--", "echo", "next").stdout == b"next\n"


def test_a_killed_worker_costs_a_retryable_task_one_attempt(node, stage):
    task = node.detach("--retries", 1, "--", "work", "a")
    stage.reached("a")
    worker_of(node, "/gate a").kill()
    stage.reached("a", "a")
    stage.open("a")
    assert ending(node, task) == (0, b"a\n")
    assert attempts(node, task) == [("ash", "lost"), ("ash", "succeeded")]


def test_the_request_of_a_process_that_has_died_does_not_become_a_run_of_its_own(node, stage):
    script = "work a; for i in $(seq 16); do timeout 2 delegate -- mark child & done; wait; work b"
    run = node.detach("--", "sh", "-c", script)
    stage.reached("a")
    daemon = node.daemon()
    daemon.suspend()  # So that it reads the requests only once their senders are gone.
    stage.open("a")
    stage.reached("b")
    daemon.resume()
    stage.open("b")
    assert ending(node, run)[0] == 0
    assert {task["run"] for task in node.json("byway", "ps", "--all")} == {run}


def test_a_task_whose_worker_is_slow_to_answer_a_new_daemon_keeps_its_children(node, stage):
    told = stage.folder / "told"
    run = node.detach("--", "sh", "-c", 'work a; delegate -- echo child 2> "$0"', told)
    stage.reached("a")
    worker = worker_of(node, "/gate a")
    node.kill_daemon()
    worker.send_signal(signal.SIGSTOP)
    node.up()
    stage.open("a")
    wait_until(lambda: told.exists() and b"worker does not answer" in told.read_bytes())
    worker.send_signal(signal.SIGCONT)
    assert ending(node, run)[0] == 0
    assert [task["parent"] for task in whole(node, run)] == [None, run]


def test_a_reboot_of_the_executor_loses_a_once_only_task_and_retries_another(lan, stage):
    ash, birch = lan.cluster(2)
    once = ash.detach("--on", "birch", "--", "work", "once")
    again = ash.detach("--on", "birch", "--retries", 1, "--", "work", "again")
    stage.reached("once", "again")
    reboot(birch)
    stage.open("once", "again")
    assert (ending(ash, once)[0], ending(ash, again)) == (EXIT_LOST, (0, b"again\n"))
    assert stage.marks == {"once": 1, "again": 2}


def test_a_power_cut_after_detach_forgets_no_task(lan, stage):
    ash = lan.add(disk="ext4")
    ash.up("--slots", 2)
    once = ash.detach("--", "work", "once")
    again = ash.detach("--retries", 1, "--", "work", "again")
    stage.reached("once", "again")
    queued = [ash.detach("--", "mark", f"queued-{number}") for number in range(3)]
    fed = ash.detach("--stdin", "--", "cat", input=numbers(1, 50000))
    reboot(ash)
    stage.open("once", "again")
    assert (ending(ash, once)[0], ending(ash, again)) == (EXIT_LOST, (0, b"again\n"))
    assert [ending(ash, task)[0] for task in queued] == [0, 0, 0]
    assert ending(ash, fed) == (0, numbers(1, 50000))
    assert stage.marks == {"once": 1, "again": 2, "queued-0": 1, "queued-1": 1, "queued-2": 1}


def test_a_result_that_was_delivered_survives_a_power_cut_of_both_hosts(lan, stage):
    ash, birch = lan.cluster([lan.add(disk="ext4"), lan.add(disk="ext4")])
    task = ash.detach("--on", "birch", "--", "sh", "-c", "work a; seq 50000")
    running(ash, task)
    stage.open("a")
    delivered = ending(ash, task)
    birch.power_off()
    reboot(ash)
    assert ending(ash, task) == delivered == (0, b"a\n" + numbers(1, 50000))


def test_an_owner_that_was_down_takes_a_timely_result_and_loses_no_healthy_task(lan, stage):
    ash, _ = lan.cluster(2, slots=4)
    healthy = ash.detach("--on", "birch", "--lost-after", "0s", "work", "healthy")
    script = "delegate --on $BYWAY_NODE -- true; work $BYWAY_NODE"
    listener = ash.detach("--on", "ash", "byway", "listen", "news", "--count", 1)
    stage.reached("healthy")
    timely = {
        name: ash.detach(
            "--on", name, "--deadline", f"{DEADLINE_SECONDS}s", "--", "sh", "-c", script
        )
        for name in ("ash", "birch")
    }
    passed = time.monotonic() + DEADLINE_SECONDS
    stage.reached(*timely)
    ash.down()
    stage.open(*timely)
    wait_until(lambda: time.monotonic() > passed, "the deadlines to pass")
    ash.up()
    stage.open("healthy")
    for name, task in (*timely.items(), ("healthy", healthy)):
        assert ending(ash, task) == (0, f"{name}\n".encode())
    ash.byway("say", "news", "back", "--to", listener)
    assert ending(ash, listener) == (0, b"back\n")
