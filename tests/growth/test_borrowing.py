"""A borrowed node's life, from its job's submission to what is left when it has gone."""

import json
import sqlite3

import pytest

from lab import wait_until

HELD = 'echo $BYWAY_NODE >> "$0/started"; until [ -e "$0/go" ]; do sleep 0.1; done; echo done'


def lines(path):
    return path.read_text().split() if path.exists() else []


def hold_four_retryable_tasks(site):
    """A batch that fills both nodes, and waits for the file `go`."""
    flags = ["--each", "--retries", 2, "--retry-on", "lost", "--lost-after", "1h"]
    run = site.ash.detach(*flags, "--", "sh", "-c", HELD, site.lan.shared, input=b"a\nb\nc\nd\n")
    wait_until(lambda: len(lines(site.lan.shared / "started")) == 4)
    return run


def attempts_by_state(graph):
    attempts = [attempt for task in graph["tasks"] for attempt in task["attempts"]]
    return sorted((attempt["state"], attempt["node"]) for attempt in attempts)


@pytest.mark.engines
def test_a_recursive_job_is_gathered_whole_after_its_nodes_are_released(site):
    ash = site.ash
    names = {loan["name"] for loan in site.borrow(2, "--gpus", 1, "--label", "pool=x")}
    for peer in map(ash.peers().get, names):
        assert (peer["slots"], peer["gpus"], peer["labels"]["pool"]) == (2, 1, "x")
        assert peer["labels"]["engine"] == ("ray" if site.kind == "ray" else "slurm")
    assert ash.delegate("--", "./tree.sh", 3).stdout == b"2\n"
    before = ash.json("gather", "last")
    assert {task["node"] for task in before["tasks"]} == names

    released = ash.json("byway", "grow", "release", "--all")["nodes"]
    assert [(loan["state"], loan["copy"]) for loan in released] == [("ended", "whole")] * 2
    site.assert_nothing_is_left()
    revoked = json.loads((ash.home / "revoked.json").read_text())
    assert {each["name"] for each in revoked} == names

    after = ash.json("gather", "last")
    assert after["complete"] and len(after["tasks"]) == 15
    assert (after["tasks"], after["records"]) == (before["tasks"], before["records"])
    ash.gather("last", "-o", "run.db")
    with sqlite3.connect(ash.cwd / "run.db") as database:
        whole = "SELECT count(*) FROM outputs WHERE text LIKE '%2999' || char(10) || '3000%'"
        assert database.execute(whole).fetchone() == (8,)
    leaf = after["tasks"][-1]["id"]
    assert len(ash.byway("logs", leaf).stdout.split()) == 3000
    ash.byway("drift", "last")


@pytest.mark.engines
def test_retryable_tasks_finish_elsewhere_when_a_job_is_killed(site):
    ash = site.ash
    victim, survivor = site.borrow(2)
    ash.delegate("--on", victim["name"], "--", "./tree.sh", 1)
    earlier = ash.json("gather", "last")
    wait_until(lambda: site.has_copied(victim, earlier["run"]))
    run = hold_four_retryable_tasks(site)
    copy = ash.home / "borrowed" / victim["node"]
    wait_until(lambda: len(copied(ash, copy, run, "accept")) == 2)

    site.kill(victim)
    (site.lan.shared / "go").touch()
    assert ash.byway("wait", run, timeout=120).stdout == b"done\n" * 4
    [failed] = site.loans("failed")
    assert (failed["name"], failed["copy"]) == (victim["name"], "partial")
    assert "its job ended as FAILED" in failed["reason"]

    gathered = ash.gather(run, "--json", check=False)
    graph = json.loads(gathered.stdout)
    assert (gathered.returncode, graph["unreached"]) == (3, [victim["name"]])
    assert b"copy of its journal stops at" in gathered.stderr
    lost, finished = ("lost", victim["name"]), ("succeeded", survivor["name"])
    assert attempts_by_state(graph) == [lost] * 2 + [finished] * 4
    seen = {record["kind"] for record in graph["records"] if record["node"] == victim["name"]}
    assert seen == {"offer", "accept"}
    # It had nothing more to do with this run, so its end leaves no gap there.
    assert ash.json("gather", earlier["run"]) == earlier


@pytest.mark.engines
def test_a_retryable_parent_whose_job_is_killed_repeats_no_finished_child(site):
    ash, shared = site.ash, site.lan.shared
    loans = {loan["name"]: loan for loan in site.borrow(2)}
    script = f"""delegate -- sh -c 'echo ran >> $0/count; seq 5000' $0 | wc -l; {HELD}"""
    run = ash.detach("--retries", 1, "--", "sh", "-c", script, shared)
    [first] = wait_until(lambda: lines(shared / "started"))
    site.kill(loans.pop(first))
    (shared / "go").touch()
    assert ash.byway("wait", run, timeout=120).stdout == b"5000\ndone\n"
    assert (lines(shared / "started"), lines(shared / "count")) == ([first, *loans], ["ran"])


def copied(host, folder, run, kind):
    listed = host.byway("journal", env={"BYWAY_HOME": str(folder)}, check=False).stdout
    records = map(json.loads, listed.splitlines())
    return [record for record in records if (record["run"], record["kind"]) == (run, kind)]


@pytest.mark.engines
def test_a_job_that_its_engine_stops_hands_over_first(site):
    ash = site.ash
    victim, survivor = site.borrow(2)
    run = hold_four_retryable_tasks(site)
    site.engine.stop(victim["job"])
    [ended] = wait_until(lambda: site.loans("ended", "failed"))
    assert (ended["reason"], ended["copy"]) == ("its job was stopped", "whole")
    (site.lan.shared / "go").touch()
    assert ash.byway("wait", run).stdout == b"done\n" * 4
    lost, finished = ("lost", victim["name"]), ("succeeded", survivor["name"])
    assert attempts_by_state(ash.json("gather", run)) == [lost] * 2 + [finished] * 4
    ash.byway("grow", "release", "--all")
    site.assert_nothing_is_left()


@pytest.mark.engines
def test_an_invitation_shows_in_no_listing_or_command_line(site):
    site.borrow(2)
    hosts = site.lan.hosts
    shown = [" ".join(process.cmdline()) for host in hosts for process in host.processes()]
    shown += [str(each.environ()) for host in hosts for each in host.processes("byway.")]
    shown += [site.engine.listings(), (site.ash.home / "borrowed" / "loans.json").read_text()]
    assert "byway-" in site.engine.listings()
    assert [text for text in shown if "byway1" in text] == []
    assert not [*site.scratch.glob("*/plan.json")]
    assert {folder.stat().st_mode & 0o777 for folder in site.scratch.iterdir()} == {0o700}
    book = json.loads((site.ash.home / "invitations.json").read_text())["invitations"]
    assert [(each["uses"], len(each["used_by"])) for each in book.values()] == [(1, 1)] * 2


def test_byway_is_brought_to_a_machine_that_has_none(site):
    site.hide_byway()
    site.borrow(1)
    program = (
        "import byway, sys\n@byway.task\ndef where():\n    return byway.__file__\n"
        "if __name__ == '__main__':\n    print(where.delegate().result())\n"
    )
    (site.ash.cwd / "where.py").write_text(program)
    assert site.ash.run(["python", "where.py"]).stdout.startswith(bytes(site.scratch))
    (site.ash.cwd / "flow.py").write_text("6 * 7\n")
    assert site.ash.delegate("--no-sandbox", "--workflow", "flow.py").stdout.strip() == b"42"


def test_an_idle_node_leaves_and_a_busy_one_stays(site):
    site.grow("--nodes", 2, "--idle", "3s")
    task = site.ash.detach("--", "sh", "-c", HELD, site.lan.shared)
    [idle] = wait_until(lambda: site.loans("ended"))
    assert (idle["reason"], idle["copy"]) == ("it was idle for 3s", "whole")
    assert [loan["name"] for loan in site.loans("alive")] == lines(site.lan.shared / "started")
    (site.lan.shared / "go").touch()
    assert site.ash.byway("wait", task).stdout == b"done\n"
    wait_until(lambda: len(site.loans("ended")) == 2)
    site.assert_nothing_is_left()


@pytest.mark.engines
def test_a_node_drains_before_its_time_limit_and_takes_nothing_that_would_outlast_it(site):
    ash, shared = site.ash, site.lan.shared
    # A limit among sbatch's options shows only once the job runs, so there the task queues first.
    limits = {"stand-in": "-- --time=0:40", "slurm": "-- --time=1", "ray": "--time 1m"}
    site.grow("--drain", "5s", *limits[site.kind].split())
    task = ash.detach("--", "sh", "-c", HELD, shared)
    fitting = ash.detach("--timeout", "5s", "--", "true")
    refused = ash.delegate("--timeout", "50s", "--", "touch", shared / "ran", check=False)
    ash.byway("wait", fitting)
    assert refused.returncode == 125 and b"50s before its time limit" in refused.stderr

    [leaving] = wait_until(lambda: site.loans("leaving", "ended"))
    assert leaving["reason"].startswith("its time was nearly up")
    late = ash.detach("--", "touch", shared / "ran")
    lost = ash.byway("wait", task, check=False)
    assert lost.returncode == 122 and b"its time was up" in lost.stderr
    assert ash.byway("wait", late, check=False).returncode == 125
    assert not (shared / "ran").exists()
    assert ash.json("gather", task)["complete"]
    site.assert_nothing_is_left()


def test_release_waits_for_running_tasks_and_their_children(site):
    ash, shared = site.ash, site.lan.shared
    [loan] = site.borrow(1)
    task = ash.detach("--", "sh", "-c", f"delegate -- sh -c '{HELD}' $0; echo after", shared)
    wait_until((shared / "started").exists)
    ash.byway("grow", "release", loan["name"], "--no-wait")
    wait_until(lambda: "tasks have yet to end" in (site.loans()[0]["reason"] or ""))
    (shared / "go").touch()
    assert ash.byway("wait", task).stdout == b"done\nafter\n"
    assert ash.json("byway", "grow", "release", loan["job"])["nodes"][0]["copy"] == "whole"


def test_release_now_stops_every_process_and_leaves_no_gap(site):
    ash = site.ash
    site.borrow(1)
    task = ash.detach(
        "--", "sh", "-c", f"setsid sleep 987 & delegate -- sh -c '{HELD}' $0", site.lan.shared
    )
    wait_until((site.lan.shared / "started").exists)
    ash.byway("grow", "release", "--all", "--now")
    assert ash.byway("wait", task, check=False).returncode == 122
    graph = ash.json("gather", task)
    assert [task["state"] for task in graph["tasks"]] == ["lost", "lost"]
    site.assert_nothing_is_left()
    assert [machine.processes("sleep 987") for machine in site.machines] == [[], []]


@pytest.mark.members(2)
def test_a_node_stays_for_an_owner_that_is_away(site):
    (ash, birch), shared = site.members, site.lan.shared
    site.borrow(1)
    task = birch.detach("--", "sh", "-c", f"{HELD}; seq 100000", shared)
    wait_until((shared / "started").exists)
    birch.down()
    (shared / "go").touch()
    ash.byway("grow", "release", "--all", "--no-wait")
    wait_until(lambda: "birch, which is unreachable" in (site.loans()[0]["reason"] or ""))
    birch.up()
    assert len(birch.byway("wait", task).stdout.split()) == 100001
    wait_until(lambda: site.loans("ended"))
    assert birch.json("gather", task)["complete"]


def test_a_daemon_that_dies_in_its_job_is_started_again(site):
    [loan] = site.borrow(1)
    task = site.ash.detach("--", "sh", "-c", HELD, site.lan.shared)
    wait_until((site.lan.shared / "started").exists)
    [daemon] = site.machine_of(loan).processes("cli.main daemon")
    daemon.kill()
    (site.lan.shared / "go").touch()
    assert site.ash.byway("wait", task).stdout == b"done\n"
    site.ash.byway("grow", "release", "--all")
    assert site.ash.json("gather", task)["complete"]
    assert len(lines(site.lan.shared / "started")) == 1


@pytest.mark.engines("slurm", "ray")
def test_nodes_on_one_machine_hand_out_the_gpus_that_each_was_given(site):
    hosts = {loan["name"]: loan["host"] for loan in site.borrow(4, "--slots", 1, "--gpus", 1)}
    show = ["--all", "--tag", "--gpus", 1, "--", "printenv", "CUDA_VISIBLE_DEVICES"]
    given = [line.split() for line in site.ash.delegate(*show).stdout.decode().splitlines()]
    assert len({(hosts[name], device) for name, device in given}) == 4


@pytest.mark.members(2)
def test_an_owner_that_has_its_results_may_go_while_the_node_is_busy(site):
    (ash, birch), shared = site.members, site.lan.shared
    [loan] = site.borrow(1)
    ash.detach("--", "sh", "-c", HELD, shared)
    wait_until((shared / "started").exists)
    birch.delegate("--", "true")
    # The node asks birch at its next tick, of which four pass meanwhile.
    ash.delegate("--", "sleep", 1)
    birch.down()
    (shared / "go").touch()
    assert ash.json("byway", "grow", "release", loan["name"])["nodes"][0]["copy"] == "whole"


@pytest.mark.members(2)
def test_an_idle_node_that_waits_for_an_owner_still_takes_tasks(site):
    (ash, birch), shared = site.members, site.lan.shared
    site.grow("--idle", "3s")
    wait_until(
        lambda: birch.delegate("--detach", "--", "sh", "-c", HELD, shared, check=False).stdout
    )
    wait_until((shared / "started").exists)
    birch.down()
    (shared / "go").touch()
    wait_until(lambda: "birch, which is unreachable" in (site.loans("alive")[0]["reason"] or ""))
    assert ash.delegate("--", "echo", "hi").stdout == b"hi\n"
    birch.up()
    assert birch.byway("wait", "last").stdout == b"done\n"
    wait_until(lambda: site.loans("ended"))


def test_a_task_that_has_become_too_long_for_the_node_is_refused(site):
    ash = site.ash
    site.borrow(1, "--slots", 1, "--idle", 0, "--time", "10m")
    ash.detach("--", "sh", "-c", HELD, site.lan.shared)
    wait_until((site.lan.shared / "started").exists)

    def queued(seconds):
        return ash.delegate("--detach", "--timeout", seconds, "--", "true", check=False).stdout

    wait_until(lambda: not queued(600), "all to know the time limit")
    task = next(filter(None, map(queued, range(580, 0, -2)))).decode().strip()
    refused = ash.byway("wait", task, check=False)
    assert refused.returncode == 125 and b"before its time limit" in refused.stderr
    assert site.loans("alive")


def test_a_stopped_job_ends_cleanly_though_its_sponsor_is_away(site):
    site.borrow(1, "--idle", "3s")
    site.ash.down()
    wait_until(lambda: "leaving, as it was idle" in (site.engine.folder / "1.log").read_text())
    site.engine.stop(1)
    wait_until(lambda: not any(site.scratch.iterdir()), "the scratch to be empty")


def test_a_leaving_node_runs_the_detached_tasks_that_it_owns(site):
    ash, shared = site.ash, site.lan.shared
    site.borrow(1, "--slots", 1)
    script = f"for n in 1 2 3; do delegate --detach -- sh -c '{HELD}' $0; done"
    ash.delegate("--", "sh", "-c", script, shared)
    ash.byway("grow", "release", "--all", "--no-wait")
    wait_until(lambda: "tasks have yet to end" in (site.loans()[0]["reason"] or ""))
    (shared / "go").touch()
    wait_until(lambda: site.loans("ended"))
    assert [task["state"] for task in ash.json("gather", "last")["tasks"]] == ["succeeded"] * 4


def test_a_leaving_node_with_little_time_still_checks_its_results(site):
    ash, shared = site.ash, site.lan.shared
    site.borrow(1, "--time", "5m")
    rule = f'[[rule]]\nname = "report"\ncheck = ["touch", "{shared}/checked"]\nwhy = "To be sure."'
    (ash.cwd / "p.toml").write_text(rule)
    task = ash.detach("--policy", "p.toml", "--name", "report", "--", "sh", "-c", HELD, shared)
    wait_until((shared / "started").exists)
    ash.byway("grow", "release", "--all", "--no-wait")
    wait_until(lambda: "tasks have yet to end" in (site.loans()[0]["reason"] or ""))
    (shared / "go").touch()
    assert ash.byway("wait", task).stdout == b"done\n"
    assert (shared / "checked").exists()


def test_a_sponsor_that_restarts_during_release_now_still_gets_the_handover(site):
    ash = site.ash
    site.borrow(1)
    task = ash.detach("--grace", "4s", "--", "sh", "-c", f"trap '' TERM; {HELD}", site.lan.shared)
    wait_until((site.lan.shared / "started").exists)
    ash.byway("grow", "release", "--all", "--now", "--no-wait")
    ash.down()
    ash.up()
    assert wait_until(lambda: site.loans("ended"))[0]["copy"] == "whole"
    assert ash.json("gather", task)["complete"]
