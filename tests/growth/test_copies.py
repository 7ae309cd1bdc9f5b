"""What the sponsor keeps of a node that has gone, and who can use it."""

import json
import subprocess

import pytest

from byway.files.home import Home
from byway.journal.copies import read_copy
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

    def copy_alone():
        return read_copy(Home(str(ash.home)), loan["node"], run, 0)

    wait_until(lambda: (page := copy_alone()).records and page.ending == "closed")
    [daemon] = site.machine_of(loan).processes("cli.main daemon")
    daemon.suspend()
    client.stdin.write(b"%s/second\n" % bytes(shared))
    client.stdin.flush()
    wait_until(lambda: ash.byway("journal").stdout.count(b'"kind": "offer"') >= 2)
    site.kill(loan)
    wait_until(lambda: site.loans("failed"))
    gathered = ash.gather(run, "--json", check=False)
    assert (gathered.returncode, json.loads(gathered.stdout)["unreached"]) == (3, [loan["name"]])
