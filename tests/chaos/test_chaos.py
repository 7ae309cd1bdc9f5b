"""A short chaos run, and proof that its checks can fail."""

from dataclasses import replace

from chaos.faults import FAULTS
from chaos.promises import broken_promises
from chaos.trial import Trial


def test_no_promise_is_broken_in_a_short_run(lan):
    trial = Trial(lan, seed=1, hosts=3, faults=list(FAULTS))
    trial.run(seconds=20)
    broken, tasks = broken_promises(trial)
    assert broken == []
    assert trial.faults.counts and any(task["state"] == "succeeded" for task in tasks)


def test_the_checks_notice_a_repeat_a_forgotten_run_and_a_process_that_is_left(lan):
    trial = Trial(lan, seed=1, hosts=2, faults=["clock-jump"])
    trial.run(seconds=0.2)
    with open(trial.ledger, "a") as ledger:
        print(*trial.entries()[0], file=ledger)
    trial.orders.append(replace(trial.orders[0], id="0" * 24))
    lan.hosts[0].spawn(["sleep", 600])
    broken = "\n".join(broken_promises(trial, patience=0)[0])
    assert "happened 2 times" in broken
    assert "was acknowledged, and is forgotten" in broken
    assert "a process is left on ash" in broken
