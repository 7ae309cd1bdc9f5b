"""Daemons find, journal and repair what is done to their processes, blobs and folders."""

import hashlib
import os
import shutil
import signal

import psutil
import pytest

from lab import wait_until

BLOCKED = 'touch "$0/began"; sleep 600'


def reconciled(host, run):
    found = host.json("byway", "drift", run, "--reconcile", check=False)["findings"]
    return [(one["kind"], one["node"], one["detail"]) for one in found]


def copy_folder(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("*socket"))


def test_a_paused_worker_is_continued_and_a_stray_is_killed_only_if_it_is_ours(node):
    run = node.detach("--", "sh", "-c", BLOCKED, node.cwd)
    wait_until((node.cwd / "began").exists)
    shell = node.processes("began")[0]
    worker, marks = shell.parent(), shell.environ()
    worker.suspend()
    paused = "attempt 1 counts as running, but its worker is paused; repaired: continued"
    assert reconciled(node, run) == [("paused", "ash", paused)]
    assert worker.status() != psutil.STATUS_STOPPED

    worker.kill()
    assert node.byway("wait", run, check=False).returncode == 122
    ended_well = node.json("delegate", "--", "true")["id"]
    ours = node.spawn(["sleep", "600"], env=marks)
    foreign = node.spawn(
        ["sleep", "600"], env=marks | {"BYWAY_RUN": ended_well, "BYWAY_TASK": ended_well}
    )
    wait_until(lambda: sum(one.name() == "sleep" for one in node.processes("sleep 600")) == 2)
    assert reconciled(node, run)[-1][2].endswith("which is over; repaired: killed")
    assert ours.wait() in (-signal.SIGKILL, 128 + signal.SIGKILL)
    for _ in range(2):
        ((kind, _, detail),) = reconciled(node, ended_well)
        assert kind == "stray" and detail.endswith("which is over") and foreign.poll() is None


def test_a_lost_file_is_copied_again_and_a_folder_that_went_back_in_time_is_found_out(lan):
    ash, birch = lan.cluster(2)
    made = ash.detach("--on", "birch", "--fetch", "report", "--", "sh", "-c", "echo hi > report")
    ash.byway("wait", made)
    (ash.home / "blobs" / hashlib.sha256(b"hi\n").hexdigest()).unlink()
    lost = "ash has lost some of its fetched files; repaired: copied again from birch"
    assert reconciled(ash, made) == [("missing_files", "ash", lost)]
    ash.byway("fetch", made)
    assert (ash.cwd / "report").read_text() == "hi\n"

    # As when a virtual machine is put back to a snapshot, of which its daemon can know nothing.
    (daemon := birch.daemon()).suspend()
    copy_folder(birch.home, lan.shared / "snapshot")
    daemon.resume()
    run = ash.detach("--on", "birch", "--", "sh", "-c", BLOCKED, lan.shared)
    wait_until(lambda: ash.json("byway", "ps")[0]["state"] == "running")
    assert reconciled(ash, run) == []
    birch.power_off()
    copy_folder(lan.shared / "snapshot", birch.home)
    birch.boot()
    birch.up()
    lan.converge()

    def found():
        return {kind: detail for kind, _, detail in reconciled(ash, run)}

    wait_until(lambda: "disagreement" in found())
    assert ash.byway("wait", run, check=False).returncode == 122
    assert found()["disagreement"] == "birch should have attempt 1, and has not; repaired: given up"
    assert found()["unreceived"].endswith("must be started with --restored")


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_a_daemon_reconciles_by_itself(node):
    node.delegate("--", "head", "-c", "100000", "/dev/zero")
    (blob,) = (node.home / "blobs").iterdir()
    os.unlink(blob)
    wait_until(lambda: "has lost some of its output" in node.log(), timeout=300, interval=1)
    wait_until(lambda: node.json("byway", "drift", "last", check=False)["findings"])
