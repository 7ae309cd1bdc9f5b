"""Batches of brief items, which are lined up ahead of their slots, keep every promise."""

import json
import os
from collections import Counter

import pytest

from byway.daemon.core.convoys import FOLLOWERS_MAX
from lab import wait_until

ITEMS = [str(number) for number in range(300)]
ONCE = Counter(ITEMS)


@pytest.fixture
def start(stage):
    """A batch whose items each make their mark, and then run this code."""

    def start(host, code="", *options):
        item = stage.program("item", f'echo "$1" >> "$STAGE/marks"\n{code}')
        return host.detach("--each", *options, "--", item, input="\n".join(ITEMS).encode())

    return start


def states(host, batch):
    waited = host.byway("wait", batch, "--json", check=False, timeout=120)
    return {item["input"]: item["state"] for item in json.loads(waited.stdout)["items"]}


def journal(host, kind):
    records = map(json.loads, host.byway("journal").stdout.splitlines())
    return [record for record in records if record["kind"] == kind]


def lined_up(host):
    """The tasks whose Offers were not answered in the step that took them."""
    offered = {record["task"]: record["time"] for record in journal(host, "offer")}
    return [one["task"] for one in journal(host, "accept") if one["time"] != offered[one["task"]]]


def test_each_item_has_empty_folders_of_its_own_and_its_own_output(node, stage):
    item = stage.program(
        "item",
        """case $PWD$TMPDIR in *$BYWAY_TASK*$BYWAY_TASK*) ;; *) exit 1 ;; esac
        [ -z "$(find . "$TMPDIR" -mindepth 1 -o ! -perm 700)" ] || exit 2
        case $1 in *3) touch left ;; *5) mkdir "$TMPDIR/left" ;; *7) chmod 777 . ;; esac
        case $1 in *9) seq 5000 ;; *) echo "$1" ;; esac""",
    )
    done = node.delegate("--each", "--keep-order", "--", item, input="\n".join(ITEMS).encode())
    long = [str(number) for number in range(1, 5001)]
    assert done.stdout.decode().split() == [
        word for name in ITEMS for word in (long if name.endswith("9") else [name])
    ]
    assert lined_up(node)
    wait_until(lambda: not os.listdir(node.home / "work") + os.listdir(node.home / "spool"))


def test_no_more_run_at_once_than_there_are_slots(lan, stage, start):
    ash, birch = lan.cluster(2)
    batch = start(ash, 'echo "end $1" >> "$STAGE/marks"', "--on", "birch")
    assert set(states(ash, batch).values()) == {"succeeded"} and lined_up(birch)
    running = 0
    for line in (stage.folder / "marks").read_text().splitlines():
        running += -1 if line.startswith("end") else 1
        assert running <= 2
    assert ash.json("byway", "drift", batch)["findings"] == []


def test_those_behind_an_item_that_proves_long_go_elsewhere(node, stage, start):
    batch = start(node, '[ "$1" != 150 ] || gate it')
    stage.reached(*ITEMS)
    stage.open("it")
    assert set(states(node, batch).values()) == {"succeeded"} and stage.marks == ONCE
    assert journal(node, "decline")


@pytest.mark.slots(1)
def test_an_item_in_a_convoy_gets_its_own_children(node, stage, start):
    batch = start(node, 'case $1 in *50) delegate --name "child $1" -- true ;; esac')
    assert set(states(node, batch).values()) == {"succeeded"} and stage.marks == ONCE
    tasks = {task["id"]: task for task in node.json("gather", batch)["tasks"]}
    parents = {
        task["name"]: tasks[task["parent"]]["name"] for task in tasks.values() if task["parent"]
    }
    assert [parents[f"child {name}"] for name in ("50", "150", "250")] == ["50", "150", "250"]


@pytest.mark.slots(1)
def test_another_run_does_not_wait_for_the_whole_batch(node, stage):
    item = stage.program("item", '[ "$1" != 100 ] || mark going')
    batch = node.detach("--each", "--", item, input="\n".join(map(str, range(50_000))).encode())
    stage.reached("going")
    assert node.delegate("--", "echo", "in between").stdout == b"in between\n"
    assert batch in [task["id"] for task in node.json("byway", "ps")]
    node.byway("cancel", batch)


@pytest.mark.slots(1)
@pytest.mark.parametrize("how", ["cancel", "--fail-fast", "--timeout"])
def test_a_stop_reaches_the_running_item_and_starts_none_behind_it(node, stage, start, how):
    options = {"cancel": [], "--fail-fast": [how], "--timeout": [how, "3s", "--fail-fast"]}[how]
    code = "exit 1" if how == "--fail-fast" else "linger it"
    batch = start(node, f'[ "$1" != 150 ] || {code}', "--grace", "0s", *options)
    if how == "cancel":
        stage.reached("it")
        node.byway("cancel", batch)
    ends = states(node, batch)
    stage.cleared(node)
    assert ends["150"] == {"cancel": "cancelled", "--fail-fast": "failed"}.get(how, "timed_out")
    assert {ends[name] for name in ITEMS[:150]} == {"succeeded"}
    assert set(stage.marks) - {"it"} == set(ITEMS[:151])


def test_killing_the_daemon_again_and_again_loses_and_repeats_nothing(node, stage, start):
    kill = 'kill -9 "$(cat "$STAGE/pid")"'
    (stage.folder / "pid").write_text(str(node.json("byway", "status")["pid"]))
    batch = start(node, f'case $1 in 70|170|270) gate "$1"; {kill} ;; esac')
    for name in "70", "170", "270":
        (stage.folder / "pid").write_text(str(node.json("byway", "status")["pid"]))
        daemon = node.daemon()
        stage.open(name)
        wait_until(lambda daemon=daemon: not daemon.is_running() or daemon.status() == "zombie")
        node.up("--slots", 2)
    assert set(states(node, batch).values()) == {"succeeded"} and stage.marks == ONCE


def test_an_orderly_stop_before_a_reboot_costs_only_the_item_that_runs(host, stage, start):
    host.up("--slots", 1)
    stop = '{ pkill -TERM -f "[m]ain daemon"; gate it; }'
    batch = start(host, f'[ "$1" != 150 ] || {stop}')
    wait_until(lambda: "is down" in host.log())
    host.power_off()
    host.boot()
    host.up("--slots", 1)
    ends = states(host, batch)
    assert {name: state for name, state in ends.items() if state != "succeeded"} == {"150": "lost"}
    assert stage.marks == ONCE


def test_a_killed_worker_costs_only_the_item_that_it_ran(node, stage, start):
    batch = start(node, '[ "$1" != 150 ] || kill -9 $PPID')
    ends = states(node, batch)
    assert {name: state for name, state in ends.items() if state != "succeeded"} == {"150": "lost"}
    assert stage.marks == ONCE


@pytest.mark.parametrize("retries", [0, 1])
def test_a_power_cut_repeats_no_once_only_item_and_loses_no_retryable_one(
    lan, stage, start, retries
):
    host = lan.add(disk="ext4")
    host.up("--slots", 1)
    freeze = 'is-open it || { pkill -STOP -f "main daemon"; mark frozen; gate it; }'
    batch = start(host, f'[ "$1" != 150 ] || {freeze}', "--retries", retries)
    stage.reached("frozen")
    host.power_off()
    stage.open("it")
    host.boot()
    host.up("--slots", 1)
    ends, marks = states(host, batch), stage.marks
    lost = [name for name, state in ends.items() if state != "succeeded"]
    assert all(marks[name] for name in ITEMS if name not in lost)
    if retries:
        assert not lost
    else:
        assert max(marks.values()) == 1 and {ends[name] for name in lost} == {"lost"}
        assert "150" in lost and 1 < len(lost) <= FOLLOWERS_MAX + 1


@pytest.mark.slots(1)
def test_a_worker_may_die_while_orders_wait_for_room_in_its_socket(node, stage, start):
    die = "{ kill -STOP $PPID; sleep 0.3; kill -9 $PPID; }"
    code = f"case $1 in 40|80|120|160|200|240) {die} ;; esac"
    batch = start(node, code, "--env", f"PADDING={'x' * 100_000}")
    ends = states(node, batch)
    assert Counter(ends.values()) == {"succeeded": 294, "lost": 6} and stage.marks == ONCE
