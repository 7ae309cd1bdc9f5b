"""Every way in which a model's reply, or a call of it, can end."""

import json

import pytest

from agents.scripted import KEY, Failure, Reply, call, text, turns, use

SPENT = {"error_code": "enforced_spend_limit_reached"}


def in_order(*replies):
    """One for each request, whatever its history."""
    remaining = iter(replies)
    return lambda request: next(remaining)


@pytest.mark.parametrize("stop", ["end_turn", "stop_sequence"])
def test_a_finished_reply_is_the_answer(model, ash, stop):
    model.script = turns(Reply([text("42")], stop))
    assert ash.delegate("--agent", "go").stdout == b"42\n"


@pytest.mark.parametrize("stop", ["pause_turn", "compaction"])
def test_a_paused_reply_is_carried_on(model, ash, stop):
    model.script = turns(Reply([text("So far…")], stop), "42")
    assert ash.delegate("--agent", "go").stdout == b"42\n"


@pytest.mark.parametrize(
    ("stop", "reason"),
    [
        ("max_tokens", "cut off"),
        ("refusal", "refused"),
        ("model_context_window_exceeded", "ran out of context"),
        ("schema_enforcement_failed", "schema"),
        ("something_new", "something_new"),
        ("end_turn", "amid tool calls"),
    ],
)
def test_any_other_stop_fails_runs_no_tool_and_keeps_the_words(model, ash, stop, reason):
    model.script = turns(Reply([text("Half an ans"), call("shell", command="ls")], stop))
    done = ash.delegate("--agent", "go", check=False)
    assert (done.returncode, done.stdout) == (1, b"Half an ans\n")
    assert reason in done.stderr.decode().partition("failed: ")[2]
    assert b"> shell" not in done.stderr and len(model.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        use(call("shell", command="rm -r build/old"), breaks="early"),
        Reply([text("Half")], breaks="overloaded_error"),
        Failure(529, "overloaded_error"),
        Failure(429, "rate_limit_error", headers={"retry-after": "0.2"}),
    ],
    ids=["early end", "overload in the stream", "529", "429"],
)
def test_a_passing_fault_is_tried_again_with_the_same_history(model, ash, fault):
    model.script = in_order(fault, "whole")
    done = ash.delegate("--agent", "go")
    assert done.stdout == b"whole\n"
    assert b"trying again in" in done.stderr and b"> shell" not in done.stderr
    assert model.requests[0].body == model.requests[1].body
    [task] = ash.json("gather", "last")["tasks"]
    assert task["usage"]["input_tokens"] == (200 if isinstance(fault, Reply) else 100)
    assert len(task["attempts"]) == 1


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (Failure(401, "authentication_error", f"bad key {KEY}"), "check the secret MODEL_KEY"),
        (Failure(404, "not_found_error"), "check [models]"),
        (
            Failure(429, "rate_limit_error", details=SPENT),
            "raise the account's limit",
        ),
    ],
    ids=["401", "404", "spend limit"],
)
def test_a_lasting_fault_fails_at_once_and_resume_goes_on_from_there(model, ash, fault, advice):
    model.script = in_order(use(call("edit", path="f", new="kept")), fault)
    done = ash.delegate("--fetch", "f", "--agent", "go", check=False)
    assert done.returncode == 1
    assert advice in done.stderr.decode() and KEY not in done.stderr.decode()
    model.script = turns(None, use(call("read", path="f")), lambda request: request.results[0])
    assert ash.byway("resume", "last").stdout == b"1\tkept\n"


def test_a_key_that_no_header_can_hold_fails_at_once(model, ash):
    ash.byway("secret", "set", "MODEL_KEY", input=f"{KEY}\n# from the console".encode())
    try:
        assert b"not one line" in ash.delegate("--agent", "go", check=False).stderr
    finally:
        ash.byway("secret", "set", "MODEL_KEY", input=KEY.encode())


def test_one_agents_rate_limit_holds_back_the_others_on_its_node(model, ash):
    model.script = lambda request: Failure(429, "rate_limit_error", headers={"retry-after": "500"})
    try:
        for prompt, sign in ("first", b"trying again in 8m"), ("second", b"node is rate-limited"):
            child = ash.spawn(["delegate", "--agent", prompt])
            while sign not in child.stderr.readline():
                assert child.poll() is None
            ash.byway("cancel", "last")
    finally:
        for pause in ash.home.glob("spool/*.pause"):
            pause.unlink()
    assert [request.prompt for request in model.requests] == ["first"]


def test_an_answer_is_held_to_its_schema(model, ash):
    (ash.cwd / "s.json").write_text('{"type": "array", "items": {"type": "integer"}}')
    model.script = turns("one, two", '[1, "2"]', "```json\n[1,\n 2]\n```")
    assert ash.delegate("--schema", "s.json", "--agent", "count").stdout == b"[1, 2]\n"
    assert "at $[1]" in model.requests[-1].last[0]["text"]
    model.script = lambda request: "never JSON"
    done = ash.delegate("--schema", "s.json", "--agent", "count", check=False)
    assert done.returncode == 1 and b"would not do, 3 times" in done.stderr


def test_a_schema_or_a_number_that_is_out_of_bounds_is_named(model, ash):
    (ash.cwd / "bad.json").write_text('{"$schema": 3}')
    done = ash.delegate("--schema", "bad.json", "--agent", "count", check=False)
    assert done.returncode == 1 and b"not a JSON Schema" in done.stderr
    (ash.cwd / "s.json").write_text('{"type": "number"}')
    model.script = turns("1e999", "NaN", "1")
    assert ash.delegate("--schema", "s.json", "--agent", "count").stdout == b"1\n"


def test_a_server_that_counts_no_tokens_still_meets_the_budget(model, ash):
    model.script = lambda request: use(call("peers"), usage={"input_tokens": 0}, output_tokens=0)
    done = ash.delegate("--max-total-tokens", 15_000, "--agent", "go", check=False)
    assert b"reached its limit" in done.stderr and len(model.requests) < 6


def test_an_empty_reply_is_no_answer(model, ash):
    model.script = in_order(Reply([]), Reply([text(" \n")]), "42")
    assert ash.delegate("--agent", "go").stdout == b"42\n"


def test_thinking_goes_back_unchanged_and_the_prefix_is_cached(model, ash):
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 100,
    }
    thought = {"type": "thinking", "thinking": "hm"}
    model.script = turns(use(thought, call("peers")), Reply([text("ok")], usage=usage))
    task = ash.json("delegate", "--agent", "go")
    first, second = (request.body for request in model.requests)
    assert (first["system"], first["tools"]) == (second["system"], second["tools"])
    assert "cache_control" in second["system"][0] and "cache_control" in model.requests[1].last[-1]
    assert second["messages"][1]["content"][0]["thinking"] == "hm"
    dollars = (110 * 3 + 1000 * 0.3 + 100 * 3.75 + 20 * 15) / 1e6
    assert task["usage"] == {"input_tokens": 1210, "output_tokens": 20, "cost": dollars}


@pytest.mark.parametrize("told", [False, True], ids=["by our count", "by the server's word"])
def test_a_long_history_is_replaced_by_a_summary(model, ash, told):
    first = use(call("shell", command="echo needle"), usage={"input_tokens": 9 if told else 7000})
    refusal = [Failure(400, "invalid_request_error", "prompt is too long")] * told
    model.script = in_order(first, *refusal, "I found the thing.", "done")
    assert ash.delegate("--model", "small", "--agent", "go").stdout == b"done\n"
    *_, summarising, after = model.requests
    assert summarising.body["tool_choice"] == {"type": "none"}
    assert after.prompt.startswith("go\n") and "I found the thing." in after.prompt
    assert "needle" not in json.dumps(after.body) and "cache_control" not in json.dumps(after.body)


def test_an_agent_whose_calls_all_fail_is_stopped(model, ash):
    model.script = lambda request: use(call("read", path="absent"))
    done = ash.delegate("--agent", "go", check=False)
    assert b"5 turns in a row" in done.stderr and len(model.requests) == 5


PROGRAM = """
import byway, dataclasses

@dataclasses.dataclass
class Finding:
    path: str
    line: int

print(byway.agent("find", list[Finding], tools=["read"]).result(), byway.agent("say").result())
"""


def test_python_gets_a_typed_result(model, ash):
    answers = {"find": '[{"path": "a.py", "line": 3}]', "say": "hello"}
    model.script = lambda request: answers[request.prompt]
    assert ash.run(["python", "-c", PROGRAM]).stdout == b"[Finding(path='a.py', line=3)] hello\n"
    assert model.requests[0].tools == ["read"]


@pytest.mark.parametrize(
    "command",
    [
        "delegate --agent go",
        "delegate --agent go >/dev/null 2>&1; byway wait last",
        "echo item | delegate --each --agent go",
    ],
)
def test_a_terminal_shows_the_answer_once(model, ash, terminal, command):
    model.script = turns("It is\n\tforty-two.\n")
    terminal.start(ash, ["sh", "-c", f"{command}; echo over"])
    terminal.expect(b"over")
    assert terminal.shown.count(b"forty-two") == 1


def test_an_answer_that_is_redirected_from_a_terminal_is_whole(model, ash, terminal):
    model.script = turns("forty-two")
    terminal.start(ash, ["sh", "-c", "delegate --agent go >answer; echo over"])
    terminal.expect(b"forty-two.*over")
    assert (ash.cwd / "answer").read_text() == "forty-two\n"


def test_a_terminal_gets_an_answer_that_the_transcript_does_not_end_with(model, ash, terminal):
    model.script = turns('{\n  "n": 42\n}')
    (ash.cwd / "schema").write_text('{"type": "object"}')
    terminal.start(ash, ["delegate", "--agent", "go", "--schema", "schema"])
    terminal.expect(rb'\[used .*\{"n": 42\}')


def test_a_terminal_gets_both_streams_of_a_command_however_alike(ash, terminal):
    script = "printf 'first\\nsame\\nlast\\n' >&2; echo same"
    terminal.start(ash, ["sh", "-c", 'delegate -- sh -c "$0"; echo over', script])
    terminal.expect(b"over")
    assert terminal.shown.count(b"same") == 2
