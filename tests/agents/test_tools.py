"""One agent and each of its tools."""

import json
import subprocess

import pytest

from agents.scripted import KEY, call, text, turns, use
from lab import wait_until


def results_of(model, ash, *calls, flags=()):
    """What the model is told after making these calls in one reply."""
    model.script = turns(use(*calls), "done")
    ash.delegate(*flags, "--agent", "go")
    return model.requests[-1].results


def test_the_answer_is_on_stdout_and_the_transcript_on_stderr(model, ash):
    model.script = turns(use(text("Looking."), call("shell", command="echo hi")), "It said hi.")
    done = ash.delegate("--agent", "what does it say?")
    assert done.stdout == b"It said hi.\n"
    assert done.stderr.decode().splitlines() == [
        "[scripted on ash; limits for its tree: 2,000,000 tokens, 50 agents]",
        "Looking.",
        "> shell: echo hi",
        "  | Exit code 0.",
        "  | hi",
        "It said hi.",
        "[used 200 tokens in, 20 out, $0.0009]",
    ]
    assert ash.byway("logs", "last").stderr == done.stderr
    [task] = ash.json("gather", "last")["tasks"]
    assert task["usage"] == {"input_tokens": 200, "output_tokens": 20, "cost": 0.0009}


def test_progress_is_shown_before_the_agent_ends(model, ash):
    model.script = turns(use(text("Waiting."), call("listen", topic="go")), lambda r: r.results[0])
    child = ash.spawn(["delegate", "--agent", "wait"])
    while b"> listen" not in child.stderr.readline():
        assert child.poll() is None
    ash.byway("say", "go", "now", "--to", "last")
    assert child.communicate()[0] == b"From outside the run: now\n"


def test_edits_come_back_as_a_patch(model, ash):
    (ash.cwd / "a.txt").write_text("one\ntwo\ntwo\n")
    said = results_of(
        model,
        ash,
        call("edit", path="a.txt", old="two", new="2"),
        call("edit", path="a.txt", old="one", new="1"),
        call("edit", path="new/-b $(x).txt", new="é\n"),
        call("read", path="a.txt", line_count=2),
        call("read", path="absent"),
        flags=["--send", ".", "--patch", "out.patch"],
    )
    assert "occurs 2 times" in said[0]
    assert said[3] == "1\t1\n2\ttwo\n(There is more, from line 3.)"
    assert model.requests[-1].failed == [True, False, False, False, True]
    subprocess.run(["git", "apply", "out.patch"], cwd=ash.cwd, check=True)
    assert (ash.cwd / "a.txt").read_text() == "1\ntwo\ntwo\n"
    assert (ash.cwd / "new" / "-b $(x).txt").read_text() == "é\n"


def test_the_calls_of_one_reply_run_at_once(model, ash):
    meet = "touch {}; until [ -e {} ]; do sleep 0.02; done"
    calls = [call("shell", command=meet.format(*pair), timeout_seconds=60) for pair in ("ab", "ba")]
    assert results_of(model, ash, *calls) == ["Exit code 0.\n"] * 2


def test_bad_calls_are_told_to_the_model(model, ash):
    said = results_of(
        model,
        ash,
        call("browse"),
        call("shell", cmd="ls"),
        call("shell", command="a\0b"),
        call("shell", command="sleep 100", timeout_seconds=0.1),
        call("delegate", jobs=[{"prompt": "a", "command": "b"}]),
        call("undo", checkpoint="abcdef"),
    )
    wanted = ["no tool called", "unknown field `cmd`", "NUL", "Stopped after", "either", "no check"]
    assert [part in result for part, result in zip(wanted, said, strict=True)] == [True] * 6


def test_long_output_is_clipped_and_kept_whole_in_a_file(model, ash):
    model.script = turns(
        use(call("shell", command="seq 100000")),
        use(call("read", path="$TMPDIR/1-1.txt", first_line=50001, line_count=1)),
        "done",
    )
    ash.delegate("--agent", "count")
    [clipped], [middle] = (request.results for request in model.requests[1:])
    assert len(clipped) < 17_000
    assert "$TMPDIR/1-1.txt" in clipped and clipped.endswith("100000\n")
    assert middle.startswith("50001\t50000\n")


def test_output_that_cannot_be_kept_does_not_end_the_agent(model, ash):
    [said] = results_of(model, ash, call("shell", command="mkdir $TMPDIR/1-1.txt; seq 100000"))
    assert said.endswith("100000\n")


def test_undo_goes_back_to_a_checkpoint(model, ash):
    model.script = turns(
        use(call("edit", path="f", new="good"), call("checkpoint", why="it works")),
        lambda request: use(
            call("shell", command="echo bad > f; touch junk"),
            call("undo", checkpoint=request.results[1].split()[-1].rstrip(".")),
            call("shell", command="cat f; echo; ls"),
        ),
        lambda request: request.results[2],
    )
    assert ash.delegate("--agent", "try").stdout == b"Exit code 0.\ngood\nf\n"
    assert b"it works" in ash.byway("history", "last").stdout


def test_tools_are_confined_and_never_see_the_key(model, ash):
    secret, outside = ash.home / "secrets" / "MODEL_KEY", ash.cwd / "outside"
    said = results_of(
        model,
        ash,
        call("shell", command="env; cat /proc/*/environ"),
        call("read", path=str(secret)),
        call("edit", path=str(outside), new="x"),
    )
    assert "BYWAY_TASK" in said[0] and "***" not in said[0]
    assert model.requests[-1].failed[1]
    assert not outside.exists()
    said += results_of(model, ash, call("read", path=str(secret)), flags=["--no-sandbox"])
    assert said[-1] == "1\t***"
    files = [path for path in ash.home.rglob("*") if path.is_file() and path != secret]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
    assert KEY not in json.dumps([request.body for request in model.requests])


def test_a_patch_that_holds_the_key_is_withheld_and_not_garbled(model, ash):
    job = {"command": f"cat {ash.home}/secrets/MODEL_KEY > f"}
    calls = call("delegate", jobs=[job]), call("apply_patch", patch="1-1-1")
    report, applied = results_of(model, ash, *calls, flags=["--no-sandbox"])
    assert "holds a secret" in report and applied.startswith("Nothing was applied")


def test_tool_narrows_the_set_for_descendants_too(model, ash):
    def script(request):
        if request.prompt == "child" or request.turn:
            return "done"
        jobs = [{"prompt": "child", "tools": ["read", "shell"]}]
        return use(call("delegate", jobs=jobs), call("delegate", jobs=[{"command": "true"}]))

    model.script = script
    ash.delegate("--tool", "read,delegate", "--tool", "peers", "--agent", "parent")
    tools = {request.prompt: request.tools for request in model.requests}
    assert tools == {"parent": ["read", "delegate", "peers"], "child": ["read"]}
    assert "no shell" in model.requests[-1].results[1]


def test_a_policy_refuses_one_call_and_holds_another(model, ash):
    (ash.cwd / "policy.toml").write_text(
        '[[rule]]\ntool = "shell"\ncommand = "rm *"\nthen = "deny"\nwhy = "Nothing is removed."\n'
        '[[rule]]\ntool = "edit"\nthen = "ask"\nwhy = "Edits need a person."\n'
    )
    calls = (
        call("shell", command="rm x"),
        call("shell", command="ls"),
        call("edit", path="f", new=""),
    )
    model.script = turns(use(*calls), "done")
    task = ash.detach("--policy", "policy.toml", "--agent", "go")
    [held] = wait_until(lambda: ash.json("byway", "approvals"))
    assert len(model.requests) == 1
    ash.byway("approve", held["id"])
    ash.byway("wait", task)
    assert model.requests[-1].failed == [True, False, False]
    assert "Nothing is removed." in model.requests[-1].results[0]


def test_a_sub_agent_starts_from_its_parents_files_and_conflicts_are_reported(model, ash):
    def script(request):
        if request.prompt != "parent":
            edit = call("edit", path="f", old="draft", new=request.prompt)
            return turns(use(edit), f"{request.prompt} is in")(request)
        return turns(
            use(call("edit", path="f", new="draft\n")),
            use(call("delegate", jobs=[{"prompt": "red"}, {"prompt": "blue"}])),
            use(call("apply_patch", patch="2-1-1"), call("apply_patch", patch="2-1-2")),
            "done",
        )(request)

    model.script = script
    ash.delegate("--fetch", "f", "--agent", "parent")
    [report], applied = (r.results for r in model.requests if r.prompt == "parent" and r.turn > 1)
    assert "red is in" in report and "The patch is 2-1-2" in report
    assert applied[0].startswith("Applied")
    assert applied[1].startswith("Nothing was applied") and "f:1" in applied[1]
    assert (ash.cwd / "f").read_text() == "red\n"


def test_agents_of_one_run_talk_and_list_their_peers(model, ash):
    scripts = {
        "parent": turns(
            use(call("delegate", jobs=[{"prompt": "ear"}, {"prompt": "mouth"}]), call("peers")),
            lambda request: "\n".join(request.results),
        ),
        "mouth": turns(use(call("say", topic="news", message="found it")), "said"),
        "ear": turns(use(call("listen", topic="news")), lambda request: request.results[0]),
    }
    model.script = lambda request: scripts[request.prompt](request)
    answer = ash.delegate("--agent", "parent").stdout.decode()
    assert ": found it" in answer and "ash: alive" in answer


@pytest.mark.parametrize("flags", [["--stdin"], ["--stdin", "--setup", "echo ready > made"]])
def test_stdin_joins_the_prompt_and_a_setup_comes_first(model, ash, flags):
    model.script = turns(use(call("shell", command="ls")), lambda request: request.results[0])
    done = ash.delegate(*flags, "--agent", "sum up", input=b"a long text")
    assert model.requests[0].prompt == "sum up\n\n<input>\na long text\n</input>"
    assert (b"made" in done.stdout) == ("--setup" in flags)


def test_a_batch_gives_each_item_an_agent(model, ash):
    model.script = lambda request: request.prompt.upper()
    done = ash.delegate("--each", "--keep-order", "--agent", "greet {}", input=b"ann\nbo\n")
    assert done.stdout == b"GREET ANN\nGREET BO\n"


def test_a_models_control_characters_do_not_reach_the_transcript(model, ash):
    model.script = turns(use(text("\x1b[2J"), call("shell", command="printf '\\033[1m'")), "ok")
    assert b"\x1b" not in ash.delegate("--agent", "go").stderr


def test_a_rule_on_a_tool_cannot_be_got_round_by_delegating(model, ash):
    (ash.cwd / "policy.toml").write_text(
        '[[rule]]\ntool = "shell"\ncommand = "rm *"\nthen = "deny"\nwhy = "Nothing is removed."\n'
        '[[rule]]\ntool = "edit"\nthen = "deny"\nwhy = "Nothing is changed."\n'
        '[[rule]]\nname = "named"\nthen = "deny"\nwhy = "Other rules still hold."\n'
    )
    named = {"command": "true", "name": "named"}
    delegated, scripted, applied = results_of(
        model,
        ash,
        call("delegate", jobs=[{"command": "rm -f x"}, {"command": "touch y"}, named]),
        call("run_workflow", script="await command('rm -f x')"),
        call("apply_patch", patch="1-1-2"),
        flags=["--policy", "policy.toml"],
    )
    assert "Nothing is removed." in delegated and "Job 2 succeeded" in delegated
    assert "Other rules still hold." in delegated
    assert "Nothing is removed." in scripted and "Nothing is changed." in applied
    assert ash.json("byway", "drift", "last", check=False)["findings"] == []
