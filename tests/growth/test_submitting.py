"""Orders that are repeated, cut off, wrong, or refused by the engine."""

import json
import signal

import pytest

from lab import wait_until
from lab.engines import Ray


def complaint(result):
    assert result.returncode == 125, result
    return result.stderr.decode()


@pytest.mark.engines
def test_an_order_counts_the_nodes_that_it_already_has(site):
    site.grow("--nodes", 1)
    site.ash.kill_daemon()
    site.ash.up()
    assert b"submitted 1 of 2" in site.grow("--nodes", 2).stderr
    assert b"submitted 0 of 2" in site.grow("--nodes", 2, "--wait").stderr
    assert len(site.engine.jobs()) == len(site.loans()) == 2


def test_a_job_whose_submission_a_crash_cut_off_is_found_again(site):
    ash, hang = site.ash, site.engine.folder / "hang"
    hang.touch()
    client = ash.spawn(site.command("--nodes", 2, "--wait"))
    wait_until(site.engine.jobs)
    ash.kill_daemon()
    hang.unlink()
    ash.up()
    assert client.wait(120) == 0
    assert sorted(loan["job"] for loan in site.loans("alive")) == ["1", "2"]
    assert len(site.engine.all_jobs()) == 2


def test_a_job_that_a_crash_kept_from_its_engine_is_submitted_anew(site):
    ash, folder = site.ash, site.engine.folder
    (folder / "hang").touch()
    (folder / "hold").touch()
    client = ash.spawn(site.command("--wait"))
    wait_until(site.engine.jobs)
    ash.kill_daemon()
    for name in "1.job", "hang", "hold":
        (folder / name).unlink()
    ash.up()
    assert client.wait(120) == 0
    first, second = site.loans()
    assert (first["reason"], second["state"]) == ("its engine never got it", "alive")


@pytest.mark.engines
def test_a_job_that_waits_is_cancelled_by_release(site):
    site.borrow(2)
    site.grow("--nodes", 3)
    [waiting] = site.loans("pending")
    site.ash.byway("grow", "release", waiting["name"])
    assert len(site.loans("alive")) == 2
    if site.kind != "ray":  # Which stops a job only once it has found room for it.
        wait_until(lambda: waiting["job"] not in site.engine.jobs())
    site.ash.byway("grow", "release", "--all")
    site.assert_nothing_is_left()
    assert [loan["node"] for loan in site.loans() if loan["name"] == waiting["name"]] == [None]


def test_the_invitation_of_a_released_job_admits_nobody(site):
    (site.engine.folder / "hold").touch()
    site.grow()
    site.ash.byway("grow", "release", "--all")
    script = (site.engine.folder / "1.sh").read_bytes()
    late = site.machines[0].run(["sh"], input=script, check=False)
    assert late.returncode == 74 and b"has been given up" in late.stderr
    site.assert_nothing_is_left()


@pytest.mark.engines
def test_a_job_that_fails_says_why_and_its_queue_is_refused(site):
    site.grow("--python", "/no/such/python")
    assert site.ash.delegate("--", "true", check=False, timeout=120).returncode == 125
    said = complaint(site.grow("--python", "/no/such/python", "--wait", check=False))
    assert "FAILED" in said and "found no Python 3.11" in said


@pytest.mark.engines("stand-in", "slurm")
def test_a_rejected_job_gives_slurms_reason(site):
    if site.kind == "stand-in":
        (site.engine.folder / "reject").write_text("sbatch: error: invalid partition specified: x")
    said = complaint(site.grow("--", "--partition", "x", check=False))
    assert "sbatch: error: invalid partition specified: x" in said
    assert site.listing() == {"nodes": [], "pools": []}


def test_a_missing_engine_is_named(lan):
    [ash] = lan.cluster(1)
    only_ours = "PATH=" + ash.env["PATH"].split(":")[0]
    said = complaint(ash.run(["env", only_ours, "byway", "grow", "slurm"], check=False))
    assert "cannot run sbatch: No such file or directory" in said
    ray = ["grow", "ray", "--address", "http://127.0.0.1:8265"]
    for flags in [], ["--auto", "--max-nodes", 2]:
        said = complaint(ash.byway(*ray, *flags, check=False))
        assert "cannot reach Ray at http://127.0.0.1:8265: Connection refused" in said
    assert ash.json("byway", "grow", "list", "--all") == {"nodes": [], "pools": []}


@pytest.mark.heavy
def test_a_ray_that_wants_a_token_gets_the_nodes_secret(lan):
    [ash] = lan.cluster(1, slots=0)
    ray = Ray(lan.add(), [lan.add()], token="0123456789abcdef")
    grow = ["grow", "ray", "--address", ray.address, "--wait", "--scratch", lan.shared]
    said = complaint(ash.byway(*grow, check=False))
    assert "answered 401" in said and "byway secret set RAY_AUTH_TOKEN" in said
    ash.byway("secret", "set", "RAY_AUTH_TOKEN", input=b"0123456789abcdef\n")
    ash.byway(*grow, timeout=150)
    assert ash.delegate("--where", "engine=ray", "--", "echo", "hi").stdout == b"hi\n"
    ash.byway("grow", "ray", "--address", Ray(lan.add(), []).address)  # One that wants none.


@pytest.mark.members(2)
def test_only_a_person_at_the_authority_may_borrow(site):
    ash, birch = site.members
    assert "does not hold the cluster's authority" in complaint(
        birch.byway("grow", "slurm", check=False)
    )
    ash.down()
    ash.up("--slots", 1)
    said = complaint(ash.delegate("--on", "ash", "--", "byway", "grow", "slurm", check=False))
    assert "a task may not borrow" in said
    assert site.engine.all_jobs() == []


def test_a_dry_run_shows_the_job_and_changes_nothing(site):
    shown = site.grow("--nodes", 2, "--dry-run", "--", "--comment", "two words; $(x)")
    assert b"would submit 2" in shown.stderr
    first, _, script = shown.stdout.decode().partition("\n")
    assert first.startswith("sbatch ") and "--comment 'two words; $(x)'" in first
    assert "#!/bin/sh" in script and "byway1" not in script
    assert not (site.engine.folder / "calls").exists()
    assert not (site.ash.home / "borrowed").exists()


def test_a_users_words_stay_text_in_the_job(site):
    nasty = "a'b\"c $(touch x) `id` \\ END_OF_BOOTSTRAP {é}"
    [loan] = site.borrow(1, "--label", f"note={nasty}")
    assert site.ash.peers()[loan["name"]]["labels"]["note"] == nasty


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("slurm --auto", "--auto and --max-nodes go together"),
        ("slurm --auto --max-nodes 2 --nodes 3", "over --max-nodes"),
        ("slurm --auto --max-nodes 2 --idle 0", "could never shrink"),
        ("slurm --nodes 257", "from 1 to 256"),
        ("slurm --time 5s", "under a minute"),
        ("slurm --label engine=x", "set by Byway"),
        ("slurm --peer ssh://ash", "cannot join through ssh"),
        ("slurm -- -N 4", "each job is one node"),
        ("slurm -- --arr=1-3", "each job is one node"),
        ("slurm -- -Q", "needs the job's id"),
        ("slurm -- --time=5 job.sh", "'job.sh' is not an option"),
        ("ray --address ray://head:10001", "not the URL of Ray's Jobs API"),
        ("ray --address http://head:port", "not the URL of Ray's Jobs API"),
        ("ray --address http://me:secret@head", "only a host, a port and a path"),
    ],
)
def test_an_order_that_cannot_work_is_refused_at_once(host, words, reason):
    engine, *flags = words.split()
    assert reason in complaint(host.byway("grow", engine, "--dry-run", *flags, check=False))


def test_a_ledger_from_a_later_release_is_left_alone(lan):
    [ash] = lan.enrol(1)
    (ash.home / "borrowed").mkdir()
    (ash.home / "borrowed" / "loans.json").write_text(json.dumps({"format": 2, "loans": 7}))
    assert "has format 2" in complaint(ash.byway("up", check=False))


def test_release_calls_off_an_order_that_its_client_has_left(site):
    ash, folder = site.ash, site.engine.folder
    for name in "hang", "hold":
        (folder / name).touch()
    client = ash.spawn(site.command("--nodes", 3, "--auto", "--max-nodes", 8))
    wait_until(site.engine.jobs)
    client.send_signal(signal.SIGINT)
    assert b"the daemon goes on with the order" in client.communicate()[1]
    ash.byway("grow", "release", "--all")
    assert ash.processes("stand_in.py sbatch")
    (folder / "hang").unlink()
    wait_until(lambda: not site.listing()["pools"])
    assert [job["state"] for job in site.engine.all_jobs()] == ["CANCELLED"]


def test_a_release_does_not_wait_for_an_engine_that_hangs(site):
    ash = site.ash
    [loan] = site.borrow(1, "--label", "first=1")
    (site.engine.folder / "bin" / "squeue").write_text("#!/bin/sh\nexec sleep 1000\n")
    ash.spawn(site.command("--label", "first=1"))
    wait_until(lambda: ash.processes("sleep 1000"))
    ash.byway("grow", "release", loan["name"])
    assert ash.processes("sleep 1000") and site.loans("ended")


def test_more_labels_than_a_node_can_have_are_refused(site):
    labels = [f"--label=k{number}=v" for number in range(62)]
    assert "over the limit of 64" in complaint(site.grow(*labels, check=False))
    site.grow(*labels[1:], "--wait")
