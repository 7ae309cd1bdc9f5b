import json

import pytest

from lab import wait_until

GATE = "echo before; until [ -e go ]; do sleep 0.02; done; echo after; echo err >&2; exit 4"


def test_a_detached_task_can_be_listed_read_and_awaited(node):
    task = node.detach("--cwd", ".", "--name", "gate", "--", "sh", "-c", GATE)
    wait_until(lambda: node.byway("logs", task[:6]).stdout == b"before\n")
    (listed,) = node.json("byway", "ps")
    assert (listed["id"], listed["state"], listed["name"]) == (task, "running", "gate")
    follower = node.spawn(["byway", "logs", "-f", "last"])
    (node.cwd / "go").touch()
    for name in (task, "last"):
        done = node.byway("wait", name, check=False)
        assert (done.returncode, done.stdout, done.stderr) == (4, b"before\nafter\n", b"err\n")
    assert follower.communicate() == (b"before\nafter\n", b"err\n")
    assert follower.returncode == 0
    assert node.json("byway", "ps") == []
    assert [task["state"] for task in node.json("byway", "ps", "--all")] == ["failed"]


@pytest.mark.slots(1)
def test_ps_says_why_a_task_waits(node):
    node.detach("--", "sleep", "600")
    node.detach("--", "true")
    assert [(task["state"], task["reason"]) for task in node.json("byway", "ps")] == [
        ("running", None),
        ("queued", "waiting for a free slot"),
    ]


def test_ps_says_when_it_leaves_tasks_out(node):
    ids = [node.json("delegate", "--", "true")["id"] for _ in range(3)]
    done = node.byway("ps", "--all", "--limit", "2", "--json")
    assert [task["id"] for task in json.loads(done.stdout)] == ids[1:]
    assert b"--limit" in done.stderr


def test_control_characters_never_reach_the_terminal(node):
    node.delegate("--name", "a\x1b[2Jb\nc", "--", "true")
    assert b"a\\x1b[2Jb\\nc" in node.byway("ps", "--all").stdout


@pytest.mark.parametrize("command", ["wait", "logs", "cancel"])
def test_an_unknown_id_is_named(node, command):
    for text in ("abc123", "not hex", "last"):
        done = node.byway(command, text, check=False)
        assert done.returncode == 125
        assert text in done.stderr.decode().splitlines()[0]


def test_an_ambiguous_prefix_is_refused(node):
    seen = {}
    while (task := node.detach("--", "true"))[0] not in seen:
        seen[task[0]] = task
    done = node.byway("wait", task[0], check=False)
    assert done.returncode == 125
    assert task.encode() in done.stderr and seen[task[0]].encode() in done.stderr


def test_the_journal_is_json_lines_with_or_without_a_daemon(node):
    follower = node.spawn(["byway", "journal", "-f"])
    node.delegate("--", "printf", b"\xff")
    node.down()
    records = [json.loads(line) for line in node.byway("journal").stdout.splitlines()]
    kinds = ["request", "submit", "admit", "offer", "accept", "result", "settle", "deliver"]
    assert [record["kind"] for record in records] == kinds
    assert (records[0]["direction"], records[-1]["direction"]) == ("in", "out")
    for index, record in enumerate(records[1:], 1):
        assert record["causes"] and set(record["causes"]) <= {r["id"] for r in records[:index]}
    assert records[1]["body"]["definition"]["spec"]["argv"] == ["printf", {"base64": "/w=="}]
    assert [json.loads(follower.stdout.readline()) for _ in kinds] == records
