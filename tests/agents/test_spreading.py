"""Trees of agents on several hosts: their shape, their budgets, and crashes."""

import subprocess
import threading
from collections import Counter

import pytest

from agents import serving
from agents.scripted import Reply, Server, call, text, turns, use
from lab import Lan, wait_until


@pytest.fixture(scope="module")
def _three(isolated, tmp_path_factory):
    server = Server()
    with Lan(tmp_path_factory.mktemp("lab")) as lan:
        yield serving.cluster(lan, server, 3, slots=1), server, lan.shared
    server.close()


@pytest.fixture
def three(_three):
    """Hosts with one slot each, their server, and a folder that they share."""
    hosts, server, _ = _three
    server.requests, server.faults = [], []
    yield _three
    print(*(host.log() for host in hosts))
    assert not server.faults, server.faults[0]


def shape(graph):
    names = {task["id"]: task["name"] for task in graph["tasks"]}
    return {task["name"]: names.get(task["parent"]) for task in graph["tasks"]}


def splitting(*jobs):
    patches = [call("apply_patch", patch=f"1-1-{n}") for n in range(1, len(jobs) + 1)]
    jobs = [{"prompt": name, "name": name, "on": node} for name, node in jobs]
    return turns(use(call("delegate", jobs=jobs)), use(*patches), "merged")


def test_an_audit_spreads_and_survives_a_power_cut_without_repeating_a_call(three):
    (ash, birch, _), server, shared = three
    effects, tree = shared / "effects", ash.cwd / "audit"
    tree.mkdir()
    for name in "login", "export", "billing":
        (tree / name).write_text("unsafe\n")

    def mending(name, *more):
        edit = call("edit", path=name, old="unsafe", new="safe")
        return turns(use(edit, call("shell", command=f"echo {name} >> {effects}")), *more, "mended")

    scripts = {
        "audit": splitting(("api", "birch"), ("billing", "cedar")),
        "api": splitting(("login", "birch"), ("export", "ash")),
        "login": mending("login", use(call("shell", command=f"echo cut >> {effects}; sleep 999"))),
        "export": mending("export"),
        "billing": mending("billing"),
    }
    server.script = lambda request: scripts[request.prompt](request)
    flags = ["--on", "ash", "--send", ".", "--patch", "../p", "--no-sandbox", "--name", "audit"]
    root = ash.spawn(["delegate", *flags, "--agent", "audit"], cwd=tree)
    wait_until(lambda: effects.exists() and "cut" in effects.read_text())
    birch.power_off()
    birch.boot()
    server.plug(birch)
    birch.up()
    assert (root.communicate()[0], root.returncode) == (b"merged\n", 0)

    calls = Counter((request.prompt, request.turn) for request in server.requests)
    assert set(calls.values()) == {1}
    assert sorted(effects.read_text().split()) == ["billing", "cut", "export", "login"]
    [told] = (r for r in server.requests if (r.prompt, r.turn) == ("login", 2))
    assert "cut off by a crash" in told.results[0]
    subprocess.run(["git", "apply", "../p"], cwd=tree, check=True)
    assert {path.read_text() for path in tree.iterdir()} == {"safe\n"}

    graph = ash.json("gather", "last")
    parents = {"audit": None, "api": "audit", "billing": "audit", "login": "api", "export": "api"}
    assert shape(graph) == parents
    tasks = {task["name"]: task for task in graph["tasks"]}
    assert {request.host for request in server.requests} == {"ash", "birch", "cedar"}
    assert [attempt["node"] for attempt in tasks["login"]["attempts"]] == ["birch", "birch"]
    assert tasks["audit"]["tree_usage"]["input_tokens"] == 100 * len(server.requests)
    assert tasks["api"]["tree_usage"]["input_tokens"] == 100 * (3 + 3 + 2)
    assert b"with all below it 1,300 tokens in" in ash.gather("last").stdout


def always_three_more(request):
    if request.turn:
        return "that is all"
    others = [node for node in ("ash", "birch", "cedar") if node != request.host]
    jobs = [{"prompt": "more", "on": node} for node in (*others, others[0])]
    return use(text("Splitting."), call("delegate", jobs=jobs), usage={"input_tokens": 3000})


def test_a_model_that_always_delegates_stops_at_the_cap_on_agents(three):
    (ash, *_), server, _ = three
    server.script = always_three_more
    ash.delegate("--max-agents", 7, "--agent", "go")
    assert sum(request.turn == 0 for request in server.requests) == 7
    assert len({request.host for request in server.requests}) == 3
    assert "limit of 7 agents" in str([request.results for request in server.requests])


@pytest.mark.parametrize(
    ("flag", "limit", "spent"),
    [
        ("--max-total-tokens", 20_000, lambda used: used["input_tokens"] + used["output_tokens"]),
        ("--max-cost", 0.06, lambda used: used["cost"]),
    ],
    ids=["tokens", "cost"],
)
def test_it_stops_at_the_budget_of_the_whole_tree(three, flag, limit, spent):
    (ash, *_), server, _ = three
    server.script = always_three_more
    done = ash.delegate(flag, limit, "--agent", "go", check=False)
    assert done.returncode == 1 and b"reached its limit" in done.stderr
    assert done.stdout.startswith(b"Splitting.")
    root = ash.json("gather", "last")["tasks"][0]
    assert limit / 2 < spent(root["tree_usage"]) <= limit
    assert len({request.host for request in server.requests}) > 1


def test_a_limit_keeps_the_partial_answer_and_patch(three):
    (ash, *_), server, _ = three
    server.script = turns(
        use(call("edit", path="f", new="begun\n"), usage={"input_tokens": 4500}),
        Reply([text("It is nearly")], output_tokens=999),
    )
    flags = ["--max-total-tokens", 9800, "--patch", "partial"]
    done = ash.delegate(*flags, "--agent", "go", check=False)
    assert (done.returncode, done.stdout) == (1, b"It is nearly\n")
    assert b"limit of 9,800 tokens" in done.stderr
    assert "+begun" in (ash.cwd / "partial").read_text()


def test_a_killed_agent_asks_again_only_for_the_reply_that_it_was_awaiting(three):
    (ash, birch, _), server, _ = three
    asked, killed = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        killed.wait(60)
        return use(call("read", path="f"), call("read", path="$TMPDIR/1-1.txt", line_count=1))

    first = use(call("shell", command="echo kept > f; seq 100000"))
    server.script = turns(first, slow, lambda request: request.results[0])
    root = ash.spawn(["delegate", "--on", "birch", "--agent", "go"])
    assert asked.wait(60)
    ash.kill_daemon()
    [agent] = (p for p in birch.processes() if "/work/" in p.cwd() or "/tasks/" in p.cwd())
    agent.kill()
    killed.set()
    ash.up()
    assert root.communicate()[0] == b"1\tkept\n"
    assert [request.turn for request in server.requests] == [0, 1, 1, 2]
    assert server.requests[-1].failed == [False, False]


def test_with_retries_an_agent_moves_off_a_host_that_stays_dead(three):
    (ash, birch, cedar), server, shared = three
    server.script = turns(
        use(call("shell", command="seq 100000 > f"), call("delegate", jobs=[{"command": "true"}])),
        use(call("shell", command=f"echo $BYWAY_NODE > {shared}/where; sleep 999")),
        use(call("shell", command="wc -l f")),
        lambda request: request.results[0],
    )
    ash.byway("drain")
    flags = ["--retries", 1, "--lost-after", "1s", "--no-sandbox"]
    root = ash.spawn(["delegate", *flags, "--agent", "go"])
    where = wait_until(lambda: (shared / "where").exists() and (shared / "where").read_text())
    {"birch": birch, "cedar": cedar}[where.strip()].power_off()  # So this test comes last.
    assert root.communicate(timeout=60)[0] == b"Exit code 0.\n100000 f\n"
    assert [request.turn for request in server.requests] == [0, 1, 2, 3]
