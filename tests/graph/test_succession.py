"""`byway resume` on real daemons."""

import json

from lab import wait_until

# Each child notes that it ran, and fails while a file with its name exists.
CHILD = 'echo "$1" >> "$0/ran"; echo "from $1"; test ! -e "$0/broken-$1"'


def script(folder, *keys):
    lines = [f"delegate --key {key} -- sh -c '{CHILD}' {folder} {key} || status=1" for key in keys]
    return ["sh", "-c", "\n".join(["status=0", *lines, "exit $status"])]


def ran(folder):
    return (folder / "ran").read_text().split()


def run_to_its_end(host, *arguments):
    run = host.detach(*arguments)
    host.byway("wait", run, check=False)
    return run


def states(host, run):
    tasks = host.json("gather", run, check=False)["tasks"]
    return {task["key"]: "reused" if task["reused"] else task["state"] for task in tasks}


def test_each_order_goes_to_the_end_of_the_chain(node):
    folder = node.cwd
    (folder / "broken-b").touch()
    run = run_to_its_end(node, "--", *script(folder, "a", "b"))
    assert node.byway("resume", run, check=False).returncode == 1
    (folder / "broken-b").unlink()
    assert node.byway("resume", run).stdout == b"from a\nfrom b\n"
    assert states(node, "last") == {None: "succeeded", "a": "reused", "b": "succeeded"}
    again = node.byway("resume", run)
    assert again.stdout == b"from a\nfrom b\n" and b"nothing in run" in again.stderr
    assert ran(folder) == ["a", "b", "b", "b"]

    first = {task["key"]: task["id"] for task in node.json("gather", run)["tasks"]}
    assert json.loads(node.byway("resume", run, "--redo", first["a"], "--json").stdout)
    assert ran(folder)[4:] == ["a"]


def test_an_open_run_needs_force_and_an_open_successor_is_joined(node):
    run = node.detach("--", "sleep", "600")
    wait_until(lambda: states(node, run) == {None: "running"}, "it to start")
    refused = node.byway("resume", run, check=False)
    assert refused.returncode == 125 and b"was last seen running" in refused.stderr
    successor = node.byway("resume", run, "--force", "--detach").stdout
    assert node.byway("resume", run, "--detach").stdout == successor != f"{run}\n".encode()
    ignored = node.byway("resume", run, "--redo", run, check=False)
    assert ignored.returncode == 125 and b"--redo would have no effect" in ignored.stderr


def test_with_the_owner_down_large_output_comes_from_its_executor(lan):
    ash, birch, cedar = lan.cluster(3)
    big = f"echo big >> {lan.shared}/ran; seq 100000"
    job = f"delegate --key big --on birch -- sh -c '{big}' | wc -l; test -e {lan.shared}/mended"
    run = run_to_its_end(ash, "--", "sh", "-c", job)
    assert states(cedar, run) == {None: "failed", "big": "succeeded"}
    ash.down()
    (lan.shared / "mended").touch()

    assert birch.json("gather", run[:8], check=False)["unreached"] == ["ash"]
    refused = cedar.byway("resume", run, check=False)
    assert refused.returncode == 125 and b"ash took part" in refused.stderr
    assert cedar.byway("resume", run, "--force").stdout == b"100000\n"
    assert ran(lan.shared) == ["big"]


def test_seeds_that_need_several_messages_all_arrive(node):
    # Each result is nearly as large as one that travels inside a seed can be.
    child = f"echo $1 >> {node.cwd}/ran; seq 1000; seq 1000 >&2"
    children = f"seq 80 | xargs -P4 -n1 delegate -- sh -c '{child}' child"
    run = run_to_its_end(node, "--", "sh", "-c", f"{children} >/dev/null 2>&1; false")
    assert node.byway("resume", run, check=False).returncode == 1
    assert len(ran(node.cwd)) == 80
    assert sum(bool(task["reused"]) for task in node.json("gather", "last")["tasks"]) == 80


def test_a_run_that_gc_took_is_a_gap_by_any_name_and_is_not_resumed(node):
    run = run_to_its_end(node, "--", "false")

    def collected():
        node.byway("gc", "--older-than", "0s")
        return node.gather(run, check=False).returncode == 3

    wait_until(collected)
    for name in run[:8], "last":
        done = node.gather(name, check=False)
        assert done.returncode == 3 and b"has taken the run's records on ash" in done.stderr
        refused = node.byway("resume", name, "--force", check=False)
        assert refused.returncode == 125 and b"has taken run" in refused.stderr
