"""An agent that is stopped or breaks, and how it goes on afterwards."""

import os
import shutil
import signal
import threading

import pytest

from agents import serving
from agents.scripted import Reply, call, text, turns, use
from lab import wait_until


@pytest.fixture
def stalling():
    """A reply that is asked for and never comes."""
    asked, over = threading.Event(), threading.Event()

    def reply(request):
        asked.set()
        over.wait(120)
        return "too late"

    reply.wait = lambda: wait_until(asked.is_set)
    yield reply
    over.set()


def test_a_cancelled_agent_gives_its_words_its_patch_and_its_bill(model, ash, stalling):
    model.script = turns(use(text("So far."), call("edit", path="f", new="begun\n")), stalling)
    child = ash.spawn(["delegate", "--patch", "p", "--agent", "go"])
    stalling.wait()
    ash.byway("cancel", "last")
    stdout, stderr = child.communicate()
    assert (child.returncode, stdout) == (125, b"So far.\n")
    assert b"[used 100 tokens in, 10 out" in stderr
    assert "+begun" in (ash.cwd / "p").read_text()


def test_no_agent_waits_for_the_claim_of_one_that_was_stopped(model, ash, stalling):
    model.script = turns(stalling)
    script = "delegate --name first --agent one; delegate --agent two"
    root = ash.spawn(["delegate", "--max-total-tokens", 5000, "--", "sh", "-c", script])
    stalling.wait()
    [first] = (task for task in ash.json("byway", "ps") if task["name"] == "first")
    ash.byway("cancel", first["id"])
    assert b"its limit of 5,000 tokens" in root.communicate(timeout=60)[1]


def test_no_reply_is_shortened_for_what_another_agent_only_holds(model, ash):
    held = threading.Event()
    model.script = lambda request: held.wait(60) and Reply([text("whole")], output_tokens=900)
    flags, script = ["--max-total-tokens", 2500], "delegate --tool none --agent a & " * 2 + "wait"
    root = ash.spawn(["delegate", *flags, "--", "sh", "-c", script])
    while b"waiting: other agents" not in root.stderr.readline():
        assert root.poll() is None
    held.set()
    assert root.communicate()[0] == b"whole\n" * 2
    assert [request.body["max_tokens"] for request in model.requests] == [1000, 1000]


def test_a_term_from_outside_as_at_a_shutdown_is_followed_by_a_replay(model, ash, stalling):
    replies = iter([use(text("So far."), call("peers")), None, "whole"])
    model.script = lambda request: next(replies) or stalling(request)
    child = ash.spawn(["delegate", "--agent", "go"])
    stalling.wait()
    [agent] = (process for process in ash.processes() if "/work/" in process.cwd())
    agent.send_signal(signal.SIGTERM)
    assert (child.communicate()[0], child.returncode) == (b"whole\n", 0)


def test_half_a_character_in_a_reply_does_no_harm(model, ash):
    model.script = turns(use(text("odd \ud83d"), call("peers")), "ok")
    assert ash.delegate("--agent", "go").stdout == b"ok\n"


def test_resume_after_a_budget_goes_on_with_the_sub_agents_and_bills_only_that(model, ash):
    scripts = {
        "root": turns(
            use(call("delegate", jobs=[{"prompt": "part"}]), usage={"input_tokens": 1000}),
            lambda request: request.results[0],
        ),
        "part": turns(use(call("peers"), usage={"input_tokens": 9000}), "finished"),
    }
    model.script = lambda request: scripts[request.prompt](request)
    assert ash.delegate("--max-total-tokens", 11_000, "--agent", "root", check=False).returncode
    done = ash.byway("resume", "last")
    assert done.stdout == b"## Job 1 succeeded on ash\nfinished\n"
    assert len(model.requests) == 4
    assert b"[used 100 tokens in, 10 out, $0.0004; with all below it, 200 tokens in" in done.stderr
    root, part = ash.json("gather", "last")["tasks"]
    assert root["tree_usage"]["input_tokens"] == 200
    assert ash.json("byway", "drift", "last")["findings"] == []

    refused = ash.byway("resume", "last", "--redo", part["id"], check=False)
    assert f"with --redo {root['id'][:8]}" in refused.stderr.decode()


def test_a_budget_that_no_resume_could_get_past_says_so(model, ash):
    done = ash.delegate("--max-total-tokens", 100, "--agent", "go", check=False)
    assert b"less than its next call" in done.stderr and b"resume" not in done.stderr


def test_an_answer_that_a_checker_rejects_goes_back_to_the_model(model, ash):
    (ash.cwd / "p.toml").write_text(
        '[[rule]]\nkind = "agent"\ncheck = ["grep", "-q", "good"]\nwhy = "It must be right."\n'
    )
    model.script = turns("bad", Reply([text("worse")]), "good")
    assert ash.delegate("--retries", 2, "--policy", "p.toml", "--agent", "go").stdout == b"good\n"
    assert [request.turn for request in model.requests] == [0, 1, 2]
    assert "It must be right." in model.requests[-1].last[0]["text"]


def test_a_node_without_git_or_a_sandbox_says_so(isolated, host, server):
    serving.equip(host, server)
    (programs := host.cwd / "bin").mkdir()
    for name in "sh", "touch":
        os.symlink(shutil.which(name), programs / name)
    host.run(["env", f"PATH={programs}", shutil.which("byway"), "up"])
    server.script = turns(
        use(call("delegate", jobs=[{"command": "touch f"}])), lambda r: r.results[0]
    )
    assert b"a patch needs git" in host.delegate("--no-sandbox", "--agent", "go").stdout
    done = host.delegate("--agent", "go", check=False)
    assert not done.returncode or b"--no-sandbox" in done.stderr  # A new Landlock needs no bwrap.
