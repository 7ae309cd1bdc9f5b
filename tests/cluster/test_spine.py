"""The main job, on three hosts: tasks delegate across them, and `gather` recovers the graph."""

import hashlib
import json
import random
import shutil
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from byway.protocol.errors import EXIT_GAPS, EXIT_REFUSED
from lab import wait_until

# Prints its path from the root, and gives a child to each of the two other hosts.
TREE = """
path="$2/$(hostname)"
echo "$path"
[ "$1" -gt 1 ] || exit 0
for node in ash birch cedar; do
    [ $node = "$BYWAY_NODE" ] || delegate --on $node -- sh "$0" $(($1 - 1)) "$path" || exit
done
"""
PATHS = [
    "/ash",
    "/ash/birch",
    "/ash/birch/ash",
    "/ash/birch/cedar",
    "/ash/cedar",
    "/ash/cedar/ash",
    "/ash/cedar/birch",
]


def run_tree(lan):
    """Run three levels from ash, and return the run's id."""
    ash = lan.hosts[0]
    script = lan.shared / "tree.sh"
    script.write_text(TREE)
    run = ash.detach("--on", "ash", "--", "sh", script, 3, "")
    assert ash.byway("wait", run).stdout.decode().split() == PATHS
    return run


def paths_of(graph):
    tasks = {task["id"]: task for task in graph["tasks"]}

    def path(task):
        return (path(tasks[task["parent"]]) if task["parent"] else "") + f"/{task['node']}"

    return sorted(map(path, tasks.values()))


def assert_causal(records):
    earlier = {}
    for record in records:
        assert set(record["causes"]) <= set(earlier), f"{record} comes before a cause"
        if record["direction"] == "in" and record["peer"]:
            twins = [
                cause
                for cause in map(earlier.get, record["causes"])
                if (cause["direction"], cause["kind"], cause["node"], cause["peer"], cause["task"])
                == ("out", record["kind"], record["peer"], record["node"], record["task"])
            ]
            assert len(twins) == 1, f"{record} does not name its outbound record"
        assert record["id"] not in earlier
        earlier[record["id"]] = record
    links = {(record["peer"], record["node"]) for record in records if record["kind"] == "offer"}
    assert len({link for link in links if link[0] not in (None, link[1])}) == 6


def test_a_tree_runs_across_three_hosts_and_any_of_them_gathers_it(lan):
    hosts = lan.cluster(3)
    run = run_tree(lan)
    graphs = [host.json("gather", run) for host in hosts]
    for graph in graphs:
        assert (graph["run"], graph["complete"], graph["unreached"]) == (run, True, [])
        assert graph["tasks"] == graphs[0]["tasks"]
        assert_causal(graph["records"])
    assert paths_of(graphs[0]) == PATHS
    assert {task["state"] for task in graphs[0]["tasks"]} == {"succeeded"}


def test_causes_precede_effects_with_clocks_ten_minutes_apart(lan):
    hosts = [lan.add() for _ in range(3)]
    for host, seconds in zip(hosts, [0, -600, 600], strict=True):
        host.set_clock(seconds)
    lan.cluster(hosts)
    graph = hosts[1].json("gather", run_tree(lan))
    assert paths_of(graph) == PATHS
    assert_causal(graph["records"])
    times = {record["id"]: datetime.fromisoformat(record["time"]) for record in graph["records"]}
    backwards = max(
        (times[cause] - times[record["id"]]).total_seconds()
        for record in graph["records"]
        for cause in record["causes"]
    )
    assert backwards > 1000, "the clocks agreed, so sorting by time would have passed"


def test_gather_names_a_host_that_is_off_and_its_journal_fills_the_gap(lan):
    ash, birch, cedar = lan.cluster(3)
    run = run_tree(lan)
    whole = ash.json("gather", run)
    cedar.power_off()

    partial = ash.gather(run, "--json", check=False)
    assert partial.returncode == EXIT_GAPS
    graph = json.loads(partial.stdout)
    assert (graph["complete"], graph["unreached"]) == (False, ["cedar"])
    # The others exchanged messages with cedar about every task that it owned or ran.
    assert {task["id"] for task in graph["tasks"]} == {task["id"] for task in whole["tasks"]}
    tree = birch.gather(run, check=False)
    assert tree.returncode == EXIT_GAPS
    assert b"cedar" in tree.stdout + tree.stderr

    for file in cedar.home.glob("journal.db*"):
        shutil.copy(file, lan.shared)
    mended = ash.json("gather", run, "--from", lan.shared / "journal.db")
    assert mended["complete"]
    assert mended["tasks"] == whole["tasks"]
    assert_causal(mended["records"])


def test_a_host_that_is_off_and_took_no_part_is_no_gap(lan):
    ash, _, cedar = lan.cluster(3)
    cedar.power_off()
    wait_until(lambda: not ash.sees(cedar))
    ash.delegate("--on", "birch", "--", "true")
    assert ash.json("gather", "last")["complete"]


def test_a_gathered_file_is_read_on_a_host_with_no_daemon(lan):
    ash, *_ = lan.cluster(3)
    run = run_tree(lan)
    ash.gather(run, "--format", "db", "-o", lan.shared / "run.db")
    graph = lan.add().json("gather", run, "--from", lan.shared / "run.db")
    assert graph["tasks"] == ash.json("gather", run)["tasks"]
    assert_causal(graph["records"])


def test_work_spreads_to_every_free_slot_and_no_further(lan):
    ash, *_ = lan.cluster(3, slots=2)
    hold = 'hostname >> "$0/started"; until [ -e "$0/release" ]; do sleep 0.1; done'
    started = lan.shared / "started"
    started.touch()
    tasks = [ash.detach("--", "sh", "-c", hold, lan.shared) for _ in range(7)]
    wait_until(lambda: len(started.read_text().split()) >= 6, "six tasks to start")
    states = Counter(ash.json("gather", task)["tasks"][0]["state"] for task in tasks)
    assert states["queued"] >= 1
    assert Counter(started.read_text().split()) == {"ash": 2, "birch": 2, "cedar": 2}
    (lan.shared / "release").touch()
    for task in tasks:
        ash.byway("wait", task)
    assert len(started.read_text().split()) == 7


def test_tasks_go_where_they_are_told(lan):
    ash, birch, cedar = lan.enrol(3)
    ash.up("--slots", 0)
    birch.up("--slots", 1, "--label", "gpu=a10")
    cedar.up("--slots", 4, "--label", "gpu=t4")
    lan.converge()

    def place(*options):
        return ash.delegate(*options, "--", "hostname").stdout.decode().strip()

    assert [place("--on", "birch"), place("--on", "cedar")] == ["birch", "cedar"]
    assert [place("--where", "gpu=a10"), place("--where", "gpu=t4")] == ["birch", "cedar"]
    assert place("--slots", 3) == "cedar"
    assert place() in ("birch", "cedar")
    for option, value in ("--where", "gpu=h100"), ("--on", "willow"):
        refused = ash.delegate(option, value, "--", "hostname", check=False)
        assert (refused.returncode, refused.stdout) == (EXIT_REFUSED, b"")
        assert value in refused.stderr.decode().splitlines()[0]


def test_input_output_and_exit_code_cross_hosts_untouched(lan):
    ash, _ = lan.cluster(2)
    content = random.Random(1).randbytes(3_000_000)
    echo = ["sh", "-c", "cat; printf 'on\\377%s' $(hostname) >&2; exit 42"]
    done = ash.delegate("--on", "birch", "--stdin", "--", *echo, input=content, check=False)
    assert (done.returncode, done.stderr) == (42, b"on\xffbirch")
    assert done.stdout == content


def test_output_from_another_host_arrives_while_the_task_runs(lan):
    ash, _ = lan.cluster(2)
    talk = 'echo early; until [ -e "$0/heard" ]; do sleep 0.05; done; echo late'
    client = ash.spawn(["delegate", "--on", "birch", "--", "sh", "-c", talk, lan.shared])
    assert client.stdout.readline() == b"early\n"
    (lan.shared / "heard").touch()
    assert client.stdout.read() == b"late\n"
    assert client.wait() == 0


GUSH = """
import hashlib, random, sys
source, digest = random.Random(1), hashlib.sha256()
for _ in range(1024):
    block = source.randbytes(1 << 20)
    digest.update(block)
    sys.stdout.buffer.write(block)
sys.stderr.write(digest.hexdigest())
"""


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@pytest.mark.heavy
@pytest.mark.parametrize("executor", ["ash", "birch"])
def test_a_gigabyte_of_binary_output_arrives_intact_in_little_memory(lan, executor):
    hosts = lan.cluster(2)
    daemons = [host.daemon() for host in hosts]
    before = [daemon.memory_info().rss for daemon in daemons]
    client = hosts[0].spawn(["delegate", "--on", executor, "--", sys.executable, "-c", GUSH])
    digest, size = hashlib.sha256(), 0
    while block := client.stdout.read(1 << 20):
        digest.update(block)
        size += len(block)
    assert (client.wait(), size) == (0, 1 << 30)
    assert client.stderr.read().decode() == digest.hexdigest()
    growth = [peak_bytes(daemon) - rss for daemon, rss in zip(daemons, before, strict=True)]
    print("the daemons grew by", growth, "bytes")
    assert max(growth) < 50_000_000
    for host in hosts:  # pytest keeps the folders of its last few runs.
        host.power_off()
        shutil.rmtree(host.home)
