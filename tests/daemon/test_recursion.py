import pytest

from lab import wait_until

TREE = """#!/bin/sh
echo "$1 start" >> "$LOG"
if [ "$1" -gt 0 ]; then
    for side in left right; do delegate --env LOG="$LOG" -- "$0" $(($1 - 1)) & done
    wait
else
    echo leaf
fi
echo "$1 end" >> "$LOG"
"""


@pytest.mark.slots(1)
def test_a_binary_tree_of_depth_5_finishes_on_one_slot_within_the_cap(node):
    script, log = node.cwd / "tree", node.cwd / "log"
    script.write_text(TREE)
    script.chmod(0o755)
    assert node.delegate("--env", f"LOG={log}", "--", script, 5).stdout == b"leaf\n" * 32
    assert len(node.json("gather", "last")["tasks"]) == 63
    live = dict.fromkeys("012345", 0)
    for depth, event in map(str.split, log.read_text().splitlines()):
        live[depth] += 1 if event == "start" else -1
        assert live[depth] <= 2
        assert live["0"] <= 1


def test_a_caller_is_known_by_its_ancestry_and_not_by_its_environment(node):
    hidden = 'setsid -w env -i "$(command -v delegate)" --name hidden -- true'
    root = node.json("delegate", "--", "sh", "-c", hidden)["id"]
    parents = {task["name"]: task["parent"] for task in node.json("gather", root)["tasks"]}
    assert parents["hidden"] == root
    running = node.detach("--", "sleep", "600")
    impostor = node.json("delegate", "--", "true", env={"BYWAY_TASK": running})
    assert impostor["parent"] is None


def test_children_inherit_no_variables(node):
    done = node.delegate("--env", "A=1", "--", "delegate", "--", "sh", "-c", "echo ${A-unset}")
    assert done.stdout == b"unset\n"


def test_a_wide_task_waits_for_all_of_its_slots(node):
    first = node.detach("--", "sleep", "600")
    wide = node.detach("--slots", "2", "--", "echo", "wide")
    assert {task["id"]: task["state"] for task in node.json("byway", "ps")}[wide] == "queued"
    node.byway("cancel", first)
    assert node.byway("wait", wide).stdout == b"wide\n"


def test_workers_are_reused_and_replaced(node):
    def worker():
        return int(node.delegate("--", "sh", "-c", "echo $PPID").stdout)

    first = worker()
    assert worker() == first
    for process in node.processes("forkserver"):
        process.kill()
    wait_until(lambda: not node.processes("forkserver"))
    assert worker() != first


def test_what_a_task_leaves_behind_is_gone_when_it_ends(node):
    script = "setsid sh -c 'trap \"\" TERM; touch on; exec sleep 601' & until [ -e on ]; do :; done"
    node.delegate("--cwd", ".", "--grace", "100ms", "--", "sh", "-c", script)
    assert not node.processes("sleep 601")


@pytest.mark.slots(1)
@pytest.mark.parametrize("flags", ["", "--each"])
def test_a_task_that_waits_for_its_sibling_lends_its_slot(node, flags):
    script = f"""
        a=$(echo 1 | delegate --detach {flags} -- sh -c 'byway listen go --count 1; delegate true')
        delegate -- sh -c "byway say go on; byway wait $a" """
    assert node.delegate("--", "sh", "-c", script).stdout == b"on\n"
