"""Each kind of finding, from a fault that is done to real daemons."""

import json
import shutil

from lab import wait_until

BLOCKED = 'echo $BYWAY_ATTEMPT >> "$0/began"; until [ -e "$0/go" ]; do sleep 0.05; done'


def report(host, run):
    done = host.byway("drift", run, "--json", check=False)
    found = json.loads(done.stdout)
    assert done.returncode == bool(found["findings"])
    return found


def details(host, run):
    """By kind. All their evidence is in the graph."""
    found = report(host, run)["findings"]
    graph = host.json("gather", run, check=False)
    records = {record["id"] for record in graph["records"]}
    assert all(one["evidence"] and records.issuperset(one["evidence"]) for one in found)
    return {one["kind"]: one["detail"] for one in found}


def test_a_careless_script_and_a_killed_worker(node):
    script = """
        [ $BYWAY_ATTEMPT = 1 ] && { delegate -- echo plan a; exit 1; }
        delegate -- echo plan b
        delegate --fetch report.pdf -- true
        delegate -- sh -c 'kill -9 $PPID; sleep 60'
        delegate --name dear -- sh -c '
            touch $0/began; until [ -e $0/go ]; do sleep 0.05; done' "$0" &
        until [ -e "$0/began" ]; do sleep 0.05; done
        kill -9 $!; wait; touch "$0/go"
        while byway ps | grep -q ' dear'; do sleep 0.05; done
        sleep 0.3
    """
    node.delegate("--name", "top", "--retries", 1, "--", "sh", "-c", script, node.cwd)
    found = details(node, "last")
    assert sorted(found) == ["diverged", "missing_files", "unended", "unread"]
    assert "asked for `echo plan b` and 3 more, and not for `echo plan a`" in found["diverged"]
    assert "report.pdf" in found["missing_files"]
    assert found["unread"].startswith("nobody read its result, which took ")


def test_a_run_whose_client_was_killed_is_unread_from_every_source(node):
    client = node.spawn(["delegate", "--", "sh", "-c", BLOCKED, node.cwd])
    wait_until((node.cwd / "began").exists)
    client.kill()
    client.wait()
    (node.cwd / "go").touch()
    wait_until(lambda: report(node, "last")["findings"])
    node.run(["gather", "last", "-o", "asked.db"])
    node.run(["gather", "last", "--from", node.home, "-o", "opened.db"])
    node.run(["gather", "asked.db", "--from", "opened.db", "-o", "merged.db"])
    sql = "SELECT read_at > time AS later FROM nodes, records WHERE kind = 'settle'"
    for file in "asked.db", "opened.db", "merged.db":
        assert list(details(node, file)) == ["unread"]
        assert node.json("byway", "query", file, sql) == [{"later": 1}]


def test_a_partition_and_a_wrong_clock(lan):
    ash, birch = hosts = lan.enrol(2)
    birch.set_clock(-600)
    for host in hosts:
        host.up("--slots", 1)
    lan.converge()
    began = lan.shared / "began"
    run = ash.detach("--on", "birch", "--lost-after", "0s", "--", "sh", "-c", BLOCKED, lan.shared)
    wait_until(lambda: began.exists() and ash.json("byway", "ps")[0]["state"] == "running")
    lan.cut(ash, birch)
    assert ash.byway("wait", run, check=False).returncode == 122

    alone = report(ash, run)
    assert (alone["complete"], alone["findings"]) == (False, [])
    assert [(one["kind"], one["node"]) for one in alone["not_seen"]] == [("unended", "birch")]

    birch.gather(run, "-o", lan.shared / "birch.db", check=False)
    ash.gather(run, "--from", lan.shared / "birch.db", "-o", "both.db")
    found = details(ash, "both.db")
    assert found["disagreement"] == "ash has given attempt 1 up, and birch still has it running"
    assert found["clock"].startswith("the clock of birch is at least ")

    (lan.shared / "go").touch()
    wait_until(lambda: not birch.json("byway", "status")["running"])
    lan.heal()
    lan.converge()
    wait_until(lambda: "late" in details(ash, run))
    assert sorted(details(ash, run)) == ["clock", "late"]


def test_a_lost_offer_a_retry_across_a_partition_and_an_owner_put_back_to_a_backup(lan):
    ash, birch = lan.cluster(2, slots=1)
    began = lan.shared / "began"

    def attempts():
        return began.read_text().split() if began.exists() else []

    def offered_into_silence():
        """A link outlasts a cut by some seconds. If it went first, no offer was made."""
        lan.heal()
        lan.converge()
        lan.cut(ash, birch)
        patience = ["--lost-after", "0s", "--start-within", "10s"]
        task = ash.json("delegate", "--on", "birch", *patience, "--", "true", check=False)
        return task["state"] == "lost" and task["id"]

    run = wait_until(offered_into_silence)
    assert report(ash, run)["findings"] == []
    lan.heal()
    lan.converge()
    found = details(ash, run)
    assert found.pop("unreceived").startswith("ash sent `offer` to birch, which ")
    assert found.pop("unstarted").startswith("ash accepted it, and no node ever started it")
    assert found == {}

    ash.byway("drain")
    run = ash.detach("--retries", 1, "--lost-after", "0s", "--", "sh", "-c", BLOCKED, lan.shared)
    wait_until(lambda: attempts() and ash.json("byway", "ps")[0]["state"] == "running")
    ash.byway("undrain")
    lan.cut(ash, birch)
    wait_until(lambda: attempts() == ["1", "2"])
    lan.heal()
    lan.converge()
    wait_until(lambda: not birch.json("byway", "status")["running"])
    (lan.shared / "go").touch()
    ash.byway("wait", run)
    assert details(ash, run) == {
        "overlap": "attempt 2 started on ash before attempt 1 was known to have ended on birch"
    }

    (daemon := ash.daemon()).suspend()
    shutil.copytree(ash.home, lan.shared / "backup", ignore=shutil.ignore_patterns("*socket"))
    daemon.resume()
    (lan.shared / "go").unlink()
    run = ash.detach("--on", "birch", "--", "sh", "-c", BLOCKED, lan.shared)
    wait_until(lambda: len(attempts()) == 3)
    ash.power_off()
    shutil.rmtree(ash.home)
    shutil.copytree(lan.shared / "backup", ash.home)
    ash.boot()
    ash.up("--restored")
    lan.converge()
    wait_until(lambda: "orphan" in details(birch, run))
    assert details(birch, run)["orphan"].endswith("its owner, ash, has no record of asking for it")
