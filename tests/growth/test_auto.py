"""`--auto`: following the queues."""

import pytest
from msgspec.structs import replace

from byway.daemon.growth import scaling
from byway.daemon.growth.ledger import Loan, Pool
from byway.daemon.growth.lenders import Shape
from byway.protocol.growth import Order
from lab import wait_until

HELD = 'echo $BYWAY_NODE >> "$0/started"; until [ -e "$0/go" ]; do sleep 0.1; done'


@pytest.mark.engines
@pytest.mark.members(2)
def test_it_grows_while_tasks_queue_anywhere_and_shrinks_when_none_do(site):
    (ash, birch), started = site.members, site.lan.shared / "started"
    site.grow("--auto", "--max-nodes", 2, "--idle", "3s")
    assert site.loans() == []
    ash.kill_daemon()
    ash.up()
    site.lan.converge(site.members)

    run = birch.detach("--each", "--", "sh", "-c", HELD, site.lan.shared, input=b"x\n" * 12)
    wait_until(lambda: started.exists() and len(set(started.read_text().split())) == 2, timeout=120)
    (site.lan.shared / "go").touch()
    birch.byway("wait", run)
    wait_until(lambda: len(site.loans("ended")) == 2)
    assert len(site.loans()) == 2
    site.assert_nothing_is_left()
    assert birch.json("gather", run)["complete"]

    assert ash.delegate("--", "echo", "again", timeout=120).stdout == b"again\n"
    assert len(site.loans()) == 3


def test_only_tasks_that_would_suit_its_nodes_may_queue(site):
    ash = site.ash
    (site.engine.folder / "hold").touch()
    site.grow("--auto", "--max-nodes", 2, "--label", "pool=x")
    for flags in ["--gpus", 1], ["--slots", 3], ["--where", "pool=y"], ["--all"]:
        assert ash.delegate(*flags, "--", "true", check=False).returncode == 125
    task = ash.detach("--where", "pool=x", "--where", "engine=slurm", "--", "true")
    assert "a new slurm node from `byway grow` on ash" in ash.byway("ps").stdout.decode()
    wait_until(site.engine.jobs)

    ash.byway("grow", "release", "--all")
    refused = ash.byway("wait", task, check=False)
    assert refused.returncode == 125 and b"not to be had for it" in refused.stderr
    assert len(site.engine.all_jobs()) == 1
    site.assert_nothing_is_left()


def test_a_job_that_nothing_waits_for_any_more_is_cancelled(site):
    (site.engine.folder / "hold").touch()
    site.grow("--auto", "--max-nodes", 2)
    task = site.ash.detach("--", "true")
    wait_until(site.engine.jobs)
    site.ash.byway("cancel", task)
    wait_until(lambda: not site.engine.jobs())
    assert [loan["reason"] for loan in site.loans()] == ["no task waited for it any more"]


def test_stop_cancels_the_waiting_jobs_that_no_person_ordered(site):
    (site.engine.folder / "hold").touch()
    site.grow("--auto", "--max-nodes", 4, "--nodes", 1, "--gpus", 1)
    site.ash.detach("--each", "--gpus", 1, "--", "true", input=b"x\n" * 3)
    wait_until(lambda: len(site.engine.jobs()) == 3, "a job for each GPU")
    site.ash.byway("grow", "stop")
    wait_until(lambda: site.engine.jobs() == ["1"])
    assert len(site.engine.all_jobs()) == 3


def test_a_task_that_suits_two_pools_grows_the_smaller_until_that_is_full(site):
    (site.engine.folder / "hold").touch()
    site.grow("--auto", "--max-nodes", 4, "--gpus", 1)
    site.grow("--auto", "--max-nodes", 2)
    site.ash.detach("--", "true")
    wait_until(site.engine.jobs)
    site.ash.detach("--each", "--", "true", input=b"x\n" * 20)
    wait_until(lambda: len(site.engine.jobs()) == 6)
    jobs = sorted(site.engine.all_jobs(), key=lambda job: job["id"])
    assert "".join(job["env"]["SLURM_GPUS_ON_NODE"] for job in jobs) == "001111"
    described = [pool["description"] for pool in site.listing()["pools"]]
    assert described == ["slurm --slots=2 --gpus=1", "slurm --slots=2"]


def test_it_backs_off_while_jobs_fail_and_recovers(site):
    ash, reject = site.ash, site.engine.folder / "reject"
    site.grow("--auto", "--max-nodes", 2)
    reject.write_text("sbatch: error: QOSMaxSubmitJobPerUserLimit")
    run = ash.detach("--each", "--", "true", input=b"x\n" * 8)
    [failed] = wait_until(lambda: site.loans("failed"))
    reject.unlink()
    [pool] = site.listing()["pools"]
    assert (pool["failures"], pool["problem"]) == (1, failed["reason"])
    assert "QOSMaxSubmitJobPerUserLimit" in ash.byway("grow", "list").stderr.decode()

    ash.byway("wait", run)
    calls = (site.engine.folder / "calls").read_text().splitlines()
    _, rejected, accepted, *_ = (float(call.split()[0]) for call in calls)
    assert accepted - rejected >= scaling.BACK_OFF_SECONDS_FIRST
    wait_until(lambda: site.listing()["pools"][0]["failures"] == 0)


def pool_of(slots, most):
    order = Order("slurm")
    return Pool("0" * 24, order, scaling.guessed("0" * 24, order, Shape(slots, 0, 0)), most)


@pytest.mark.parametrize(
    ("live", "coming", "demand", "added"),
    [
        (0, 0, 0, 0),
        (0, 0, 1, 1),
        (0, 0, 9, 3),
        (2, 2, 9, 1),
        (2, 0, 9, 3),
        (4, 0, 99, 1),
        (6, 0, 9, 0),
    ],
)
def test_it_adds_what_the_queue_needs_up_to_its_limit(live, coming, demand, added):
    loans = [Loan("x", "", "", 0.0)] * live
    assert scaling.shortfall(pool_of(4, 5), loans, coming, demand, now=1000.0) == added


def test_the_pause_doubles_to_a_limit_and_jobs_of_one_round_count_once():
    pool, pauses, now = pool_of(1, 5), [], 1000.0
    for _ in range(8):
        for late in 1, 2, 3:
            scaling.note_failure(pool, now, "no", now + late)
        pauses.append(scaling.retry_at(pool) - (now + 1))
        now = scaling.retry_at(pool)
        assert [scaling.shortfall(pool, [], 0, 9, at) for at in (now - 1, now)] == [0, 1]
    assert pauses == [10, 20, 40, 80, 160, 320, 600, 600]


def test_a_real_node_replaces_the_guess_and_a_smaller_one_takes_nothing_away():
    guess = pool_of(1, 5).prospect
    first = replace(guess, version="1", slots=8, memory=1 << 30, lasts=100.0)
    known = scaling.learnt(guess, first)
    assert (known.slots, known.memory, known.lasts) == (8, 1 << 30, 100.0)
    assert scaling.learnt(known, replace(first, slots=4, lasts=None)) == known
