"""`why --explain`, and drift among agents, with real agents and a scripted model."""

import json
import threading

import pytest

from agents.scripted import Server, turns
from agents.serving import equip
from lab import wait_until

JOB = 'delegate --name fine -- true; delegate --name unit --env WORD=private -- sh -c "$0"'
UNIT = "echo no header >&2; echo in line 7 >&2; exit 2"


@pytest.fixture
def model(isolated, host):
    server = Server()
    equip(host, server)
    host.up("--slots", 2)
    yield server
    server.close()
    assert not server.faults, server.faults[0]


def given(request):
    return json.loads(request.prompt.partition("<input>")[2].rpartition("</input>")[0])


def claiming(records):
    return json.dumps([{"text": "The file\nhas no \033[31mheader.", "records": records}])


def test_an_agent_is_given_the_chain_and_may_cite_only_its_records(model, host):
    (host.cwd / "job.sh").write_text(JOB.replace("$0", UNIT))
    job = ["--name", "job", "--send", "job.sh", "--", "sh", "job.sh"]
    run = host.json("delegate", *job, check=False)["id"]
    model.script = turns(
        claiming(["made-up-1"]),
        lambda request: claiming(given(request)["chain"][-1]["link"]["evidence"]),
    )
    report = host.json("byway", "why", run, "--explain")
    (claim,) = report["explanation"]["claims"]
    assert claim["records"] == report["chain"][-1]["evidence"]

    first, second = model.requests
    assert first.tools == [] and "made-up-1" in second.last[0]["text"]
    dossier = given(first)
    assert [task["link"]["name"] for task in dossier["chain"]] == ["job", "unit"]
    assert dossier["chain"][1]["output"] == {"stderr": "no header\nin line 7\n"}
    assert {one["task"] for one in dossier["records"]} == {one["task"] for one in report["chain"]}
    assert "private" not in first.prompt

    host.gather(run, "-o", "run.db")
    said = host.byway("why", "run.db", "--explain").stdout.decode().splitlines()
    assert said[-1] == rf"- The file has no \x1b[31mheader. [{' '.join(claim['records'])}]"

    model.script = lambda request: claiming([])
    uncited = host.byway("why", run, "--explain", check=False)
    assert uncited.returncode == 125 and b"gave no explanation" in uncited.stderr
    assert b"(unit) failed" in uncited.stdout and b"The file" not in uncited.stdout


def test_an_answer_that_nobody_read_is_found_with_its_cost(model, host):
    abandoned = threading.Event()
    model.script = lambda request: abandoned.wait(60) and "42"
    client = host.spawn(["delegate", "--agent", "think"])
    wait_until(lambda: model.requests)
    (link,) = host.json("byway", "why", "last")["chain"]
    assert link["detail"] == "is waiting on ash for its model's reply"
    client.kill()
    client.wait()
    abandoned.set()
    (found,) = wait_until(lambda: host.json("byway", "drift", "last", check=False)["findings"])
    assert found["detail"].endswith(" and 100 tokens in, 10 out, $0.0004")
    host.byway("wait", "last")
    assert host.json("byway", "drift", "last")["findings"] == []


def test_with_no_model_the_chain_is_still_shown(node):
    node.delegate("--", "false", check=False)
    done = node.byway("why", "last", "--explain", check=False)
    assert done.returncode == 125 and b"(false) failed" in done.stdout and b"model" in done.stderr
