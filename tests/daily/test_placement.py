import os
import sys

from byway.daemon import cgroups
from byway.daemon.worker.memory import MemoryLimit
from lab import wait_until

HOLD = ["sh", "-c", 'echo "[$CUDA_VISIBLE_DEVICES]"; exec sleep 600']
HOG = "import time; kept = b'x' * (40 << 20); time.sleep({})"


def first_line(host, task):
    return wait_until(lambda: host.byway("logs", task).stdout).decode().strip()


def reasons(host):
    return {task["id"]: task["reason"] for task in host.json("byway", "ps")}


def test_gpus_are_counted_named_and_kept_across_a_restart(host):
    host.up("--slots", 4, "--gpus", 3, env={"CUDA_VISIBLE_DEVICES": "4,5,7"})
    two, one, none = (host.detach("--gpus", count, "--", *HOLD) for count in (2, 1, 0))
    assert [first_line(host, task) for task in (two, one, none)] == ["[4,5]", "[7]", "[]"]
    host.kill_daemon()
    host.up(env={"CUDA_VISIBLE_DEVICES": "4,5,7"})
    waiting = host.detach("--gpus", 1, "--", *HOLD)
    assert reasons(host)[waiting] == "waiting for a free GPU"
    host.byway("cancel", one)
    assert first_line(host, waiting) == "[7]"
    assert b"no node has 4 GPUs" in host.delegate("--gpus", 4, "--", "true", check=False).stderr


def test_a_child_may_use_what_its_waiting_parent_holds(host):
    host.up("--slots", 1, "--gpus", 1, "--memory", "1G")
    takes = ["--gpus", "1", "--memory", "1G", "--"]
    done = host.delegate(*takes, "delegate", *takes, "printenv", "CUDA_VISIBLE_DEVICES")
    assert done.stdout == b"0\n"


def test_memory_is_reserved(host):
    host.up("--slots", 4, "--memory", "1G")
    big = host.detach("--memory", "700M", "--", "sleep", "600")
    waiting = host.detach("--memory", "500M", "--", "echo", "ran")
    host.delegate("--memory", "300M", "--", "true")
    assert reasons(host)[waiting] == "waiting for 500M of free memory"
    host.byway("cancel", big)
    assert host.byway("wait", waiting).stdout == b"ran\n"
    assert b"ash has 1G" in host.delegate("--memory", "2G", "--", "true", check=False).stderr


def test_memory_is_enforced_on_the_whole_tree_of_processes(node):
    node.delegate("--memory", "100M", "--", sys.executable, "-c", HOG.format(0.5))
    three = 'for n in 1 2 3; do setsid "$0" -c "$1" & done; wait'
    command = ["sh", "-c", three, sys.executable, HOG.format(600)]
    task = node.json("delegate", "--memory", "100M", "--grace", "1h", "--", *command, check=False)
    assert (task["state"], task["exit_code"]) == ("failed", 137)
    assert task["reason"] == "it used more than its --memory of 100M"
    assert not node.processes("time.sleep(600)")


def test_a_cgroup_is_used_through_its_files(tmp_path):
    """Against a plain folder: it shows what is written and read, not what a kernel does."""
    (tmp_path / "daemon").mkdir()
    limit, group = MemoryLimit(1 << 20, str(tmp_path), "a.1"), tmp_path / "task-a.1"
    with limit.confining():
        assert (group / "memory.max").read_text() == "1048576"
        assert (group / "cgroup.procs").read_text() == str(os.getpid())
        assert not (tmp_path / "daemon" / "cgroup.procs").exists()
    assert (tmp_path / "daemon" / "cgroup.procs").read_text() == str(os.getpid())
    (group / "memory.events").write_text("max 3\noom_kill 0\n")
    assert not limit.exceeded()
    (group / "memory.events").write_text("max 4\noom_kill 1\n")
    assert limit.exceeded()


def test_a_cgroup_that_is_not_delegated_is_left_alone(tmp_path, monkeypatch):
    real = cgroups.read_text
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(
        cgroups, "read_text", lambda path: "0::/\n" if path.startswith("/proc") else real(path)
    )
    (tmp_path / "cgroup.controllers").write_text("cpu memory\n")
    assert cgroups.claim_cgroup() == ""
    assert os.listdir(tmp_path) == ["cgroup.controllers"]


def test_every_node_is_labelled_with_its_system(node):
    where = ["--where", "os=linux", "--where", f"arch={os.uname().machine}"]
    assert node.delegate(*where, "--", "echo", "fits").stdout == b"fits\n"
    assert b"ash has os=linux" in node.delegate("--where", "os=vms", "true", check=False).stderr


def test_a_broken_node_does_not_swallow_a_batch(lan):
    ash, _ = lan.cluster(2)
    items = "".join(f"{number}\n" for number in range(40)).encode()
    script = '[ "$BYWAY_NODE" = ash ] && sleep 0.1'
    batch = ash.json("delegate", "--each", "--", "sh", "-c", script, input=items, check=False)
    failed = [item for item in batch["items"] if item["state"] != "succeeded"]
    assert {item["node"] for item in failed} == {"birch"}
    assert len(failed) <= 10
