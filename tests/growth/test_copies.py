"""What the sponsor keeps of a node that has gone, and who can use it."""

import json
import re
import subprocess

import pytest

from lab import wait_until


@pytest.mark.members(2)
def test_any_member_and_the_sponsors_bare_folder_give_the_whole_graph(site):
    ash, birch = site.members
    site.borrow(2)
    birch.delegate("--", "sh", "-c", "for n in 1 2 3; do delegate -- seq 3000 & done; wait")
    before = birch.json("gather", "last")
    ash.byway("grow", "release", "--all")
    wait_until(lambda: len(birch.peers()) == 2)
    assert birch.json("gather", "last") == before
    assert len(birch.byway("logs", before["tasks"][-1]["id"]).stdout.split()) == 3000

    ash.down()
    assert birch.gather("last", check=False).returncode == 3
    birch.down()
    birch.run(["cp", "-r", birch.home / "journal.db", *birch.home.glob("*-wal"), site.lan.shared])
    offline = ash.json("gather", before["run"], "--from", site.lan.shared / "journal.db")
    assert offline["complete"] and offline["tasks"] == before["tasks"]


def test_resume_reuses_what_only_a_vanished_node_had(site):
    ash, shared = site.ash, site.lan.shared
    site.borrow(1)
    script = """delegate -- sh -c 'echo ran >> $0/count; seq 5000' $0 | wc -l; test -e $0/go"""
    assert ash.delegate("--", "sh", "-c", script, shared, check=False).returncode == 1
    ash.byway("grow", "release", "--all")
    site.borrow(1)
    (shared / "go").touch()
    assert ash.byway("resume", "last").stdout == b"5000\n"
    assert (shared / "count").read_text() == "ran\n"


def test_copying_goes_on_after_the_sponsor_is_killed(site):
    ash = site.ash
    site.borrow(2)
    run = ash.detach("--", "./tree.sh", 4)
    ash.kill_daemon()
    ash.up()
    assert ash.byway("wait", run).stdout == b"2\n"
    ash.byway("grow", "release", "--all", "--no-wait")
    ash.kill_daemon()
    ash.up()
    wait_until(lambda: len(site.loans("ended")) == 2)
    graph = ash.json("gather", run)
    assert graph["complete"] and len(graph["tasks"]) == 31
    site.assert_nothing_is_left()


def test_gc_keeps_a_copy_and_its_blobs_for_as_long_as_their_runs(site):
    ash = site.ash
    [loan] = site.borrow(1)
    ash.delegate("--", "./tree.sh", 1)
    leaf = ash.json("gather", "last")["tasks"][-1]["id"]
    ash.byway("grow", "release", "--all")
    copy = ash.home / "borrowed" / loan["node"]

    assert ash.json("byway", "gc", "--older-than", "1h")["runs"] == 0
    assert copy.exists() and len(ash.byway("logs", leaf).stdout.split()) == 3000
    taken = ash.json("byway", "gc", "--older-than", "0s")
    assert (taken["runs"], taken["kept_for"]) == (1, {})
    assert not copy.exists()
    assert ash.byway("logs", leaf, check=False).returncode == 125


def test_a_run_is_not_whole_if_the_node_was_sent_more_than_its_copy_shows(site):
    ash, shared = site.ash, site.lan.shared
    [loan] = site.borrow(1, "--idle", 0)
    batch = ["delegate", "--each", "--retries", 1, "--", "touch"]
    client = ash.spawn(batch, stdin=subprocess.PIPE)
    client.stdin.write(b"%s/first\n" % bytes(shared))
    client.stdin.flush()
    wait_until((shared / "first").exists)
    run = ash.json("gather", "last")["run"]
    wait_until(lambda: site.has_copied(loan, run))
    [daemon] = site.machine_of(loan).processes("cli.main daemon")
    daemon.suspend()
    client.stdin.write(b"%s/second\n" % bytes(shared))
    client.stdin.flush()
    wait_until(lambda: ash.byway("journal").stdout.count(b'"kind": "offer"') >= 2)
    site.kill(loan)
    wait_until(lambda: site.loans("failed"))
    gathered = ash.gather(run, "--json", check=False)
    assert (gathered.returncode, json.loads(gathered.stdout)["unreached"]) == (3, [loan["name"]])


def test_a_batch_that_a_vanished_node_owned_can_still_be_read(site):
    ash = site.ash
    site.borrow(1)
    inner = "seq 3 | delegate --each --name b --fetch out -- sh -c 'echo $0 | tee out' >/dev/null"
    ash.delegate("--", "sh", "-c", inner)
    [batch] = [task["id"] for task in ash.json("gather", "last")["tasks"] if task["batch"]]
    ash.byway("grow", "release", "--all")
    assert ash.byway("wait", batch).stdout == b"1\n2\n3\n"
    ash.byway("fetch", batch, "--out", "got")
    assert sorted(path.read_text() for path in ash.cwd.glob("got/*/out")) == ["1\n", "2\n", "3\n"]
    assert b"had already ended (succeeded)" in ash.byway("cancel", batch).stderr
    assert b"revoked: 1 borrowed node" in ash.byway("doctor", check=False).stdout


@pytest.mark.parametrize("end", ["released", "killed"])
@pytest.mark.sponsor(disk="tmpfs", megabytes=64)
def test_what_the_sponsor_has_no_room_for_is_a_gap_and_fills_no_disk(site, end):
    ash = site.ash
    [loan] = site.borrow(1)
    script = """delegate -- head -c 70M /dev/zero | wc -c
        delegate --fetch big -- sh -c 'head -c 71M /dev/zero >big'
        delegate -- seq 5000 | wc -l"""
    ash.delegate("--", "sh", "-c", script)
    small = ash.json("gather", "last")["tasks"][-1]["id"]
    wait_until(lambda: len(set(re.findall(r"blob (\w+) is not copied", ash.log()))) == 2)
    run = ash.json("gather", "last")["run"]
    wait_until(lambda: site.has_copied(loan, run, but=2))
    if end == "killed":
        site.kill(loan)
    else:
        ash.byway("grow", "release", "--all")
    [ended] = wait_until(lambda: site.loans("ended", "failed"))
    assert (ended["copy"], ash.json("byway", "status")["disk"]) == ("partial", "ok")
    assert len(ash.byway("logs", small).stdout.split()) == 5000

    assert ash.gather("last", "-o", "run.db", check=False).returncode == 3
    for sources in ["last"], ["run.db", "--from", "run.db"]:
        [gap] = json.loads(ash.gather(*sources, "--json", check=False).stdout)["gaps"]
        assert (gap["kind"], gap["node"]) == ("uncopied", loan["name"])
        assert "lacks 2 of its outputs and files" in gap["detail"]


@pytest.mark.members(2)
def test_gc_by_size_knows_the_age_of_a_run_that_it_has_only_a_copy_of(site):
    ash, birch = site.members
    site.borrow(1)
    for host in ash, birch:
        host.delegate("--", "head", "-c", "3M", "/dev/urandom")
    ash.byway("grow", "release", "--all")
    wait_until(lambda: len(birch.peers()) == 2)
    assert ash.json("byway", "gc", "--keep-size", "5M")["runs"] == 1
    assert ash.byway("wait", "last", check=False).returncode == 125
    assert birch.json("gather", "last")["complete"]


@pytest.mark.sponsor(disk="tmpfs", megabytes=64)
def test_a_blob_that_found_no_room_is_copied_once_there_is_some(site):
    ash = site.ash
    site.borrow(1)
    (ballast := ash.home.parent / "ballast").write_bytes(bytes(40 << 20))
    ash.delegate("--", "sh", "-c", "delegate -- head -c 20M /dev/zero | wc -c")
    wait_until(lambda: "1 blob of it cannot be copied" in (site.loans()[0]["reason"] or ""))
    ballast.unlink()
    wait_until(lambda: not site.loans()[0]["reason"])
    ash.byway("grow", "release", "--all")
    assert len(ash.byway("logs", ash.json("gather", "last")["tasks"][1]["id"]).stdout) == 20 << 20
