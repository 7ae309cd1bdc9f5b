"""`why`, `diff`, `failures`, `query` and expectations, on the runs of one real daemon."""

import json
from contextlib import closing

import pytest

from byway.graph.model import Graph
from byway.graph.query import query
from byway.protocol.errors import BywayError
from lab import Host, wait_until

# With `good` its children end in another order than with anything else.
JOB = r"""#!/bin/sh
twin() { delegate --name twin -- echo "$1"; }
if [ "$1" = good ]; then twin a; twin b; delegate --name docs -- true
else twin b; twin a; delegate --name lint -- true; fi
delegate --name test -- delegate --name unit -- sh -c '[ $0 = good ] || {
    printf "no \033[31mheader\n" >&2; exit 2; }' "$1"
"""
POLICY = """
[[expect]]
name = "twin"
count = 2
output = "[ab]"
before = "test"

[[expect]]
name = "docs"
count = { min = 1 }
why = "The manual is built."

[[expect]]
name = "unit"
state = "succeeded"
"""
CONVERT = '[ $0 = b.wav ] || { echo "$0: bad header at byte $$" >&2; exit 2; }'


@pytest.fixture(scope="module")
def ash(tmp_path_factory):
    """It has good.db and bad.db, two runs of one job."""
    with closing(Host("ash", tmp_path_factory.mktemp("lab") / "ash")) as host:
        host.up("--slots", 4)
        (host.cwd / "job.sh").write_text(JOB)
        (host.cwd / "job.sh").chmod(0o755)
        (host.cwd / "policy.toml").write_text(POLICY)
        for name in ("good", "bad"):
            host.delegate("--policy", "policy.toml", "--", "./job.sh", name, check=False)
            host.gather("last", "-o", f"{name}.db")
        yield host


def ask(host, *arguments, status=0):
    done = host.byway(*arguments, "--json", check=False)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def chain(host, *arguments):
    return [(link["name"], link["detail"]) for link in ask(host, "why", *arguments)["chain"]]


def test_why_ends_at_the_first_failure_and_keeps_its_words_from_the_terminal(ash):
    said = ash.byway("why", "bad.db").stdout.decode().splitlines()
    assert "(test) failed" in said[1] and said[3].startswith("records: ")
    assert said[2].endswith(r"(unit) failed on ash: exit 2: no \x1b[31mheader")
    twins = ash.byway("why", "bad.db", "twin", check=False)
    assert twins.returncode == 125 and b"fits 2 tasks" in twins.stderr


def test_why_names_the_gate_that_a_run_waits_at_and_then_who_cancelled_it(ash):
    run = ash.detach(
        "--name", "top", "--", "delegate", "--name", "push", "--ask", "Sure?", "--", "true"
    )
    wait_until(lambda: ash.json("byway", "approvals"))
    top, (name, detail) = chain(ash, run[:8])
    assert top == ("top", "is waiting for a child")
    assert name == "push" and "held at a gate" in detail and "Sure?" in detail
    ash.byway("cancel", run)
    (_, below), (name, above) = chain(ash, run, "push")
    assert "a task above it" in below and name == "top" and above.startswith("was cancelled by ")


def test_diff_shows_what_changed_and_not_the_order(ash):
    found = ask(ash, "diff", "good.db", "bad.db", "--ignore", "work", status=1)["differences"]
    assert [(one["kind"], "/".join(one["path"]), one["aspect"]) for one in found] == [
        ("changed", "", "state"),
        ("missing", "docs", None),
        ("extra", "lint", None),
        ("changed", "test", "state"),
        ("changed", "test/unit", "state"),
    ]
    assert ash.byway("diff", "bad.db", "bad.db").stdout.endswith(b"no differences\n")


def test_a_run_is_held_to_its_own_expectations_and_to_a_baseline(ash):
    assert ask(ash, "drift", "good.db")["findings"] == []
    found = ask(ash, "drift", "bad.db", "--expect", "good.db", status=1)["findings"]
    assert [one["detail"] for one in found if one["kind"] == "expectation"] == [
        "at least 1 of its tasks should be named 'docs', and it has 0: "
        "The manual is built. (policy.toml:8)",
        "it should be succeeded, and is failed (policy.toml:13)",
    ]
    baseline = [one["detail"] for one in found if one["kind"] == "baseline"]
    assert len(baseline) == 5 and "it lacks the child 'docs', which the baseline has" in baseline
    assert all(one["evidence"] for one in found)


def test_expectations_of_output_order_and_count_can_fail(ash):
    (ash.cwd / "more.toml").write_text(
        '[[expect]]\nname = "twin"\noutput = "a"\ncount = { max = 1 }\n'
        '[[expect]]\nname = "unit"\nbefore = "docs"\n'
        '[[expect]]\nname = "typo"\nstate = "succeeded"\n'
    )
    found = ask(ash, "drift", "good.db", "--expect", "more.toml", status=1)["findings"]
    expected = ["at most 1 of", "named 'typo', and it has 0", "'a', and is 'b'", "did not wait"]
    assert len(found) == len(expected)
    assert all(text in one["detail"] for text, one in zip(expected, found, strict=True))


def test_failures_are_grouped_known_from_earlier_runs_and_given_back_as_a_list(ash):
    ash.delegate("--each", "--", "sh", "-c", CONVERT, input=b"first.wav\n", check=False)
    items = b"a.wav\0b.wav\0two\nlines\0c10.wav\0"
    ash.delegate("--each", "-0", "--", "sh", "-c", CONVERT, input=items, check=False)
    report = ask(ash, "failures", "last")
    common, odd = report["groups"]
    assert common["cause"] == "exit 2: <item>: bad header at byte <n>"
    assert (sorted(common["inputs"]), len(common["earlier"])) == (["a.wav", "c10.wav"], 1)
    assert (odd["count"], odd["earlier"], report["consequences"]) == (1, [], 1)
    assert ash.byway("failures", "last", "--inputs", "-0").stdout == items.replace(b"b.wav\0", b"")
    lines = ash.byway("failures", "last", "--inputs", check=False)
    assert (lines.returncode, lines.stdout) == (125, b"") and b"add -0" in lines.stderr


def test_the_loser_of_a_race_is_no_failure(ash):
    race = 'id=$(delegate --detach -- sleep 600); byway cancel "$id"; byway wait "$id"; true'
    ash.delegate("--", "sh", "-c", race)
    assert ash.byway("failures", "last").stdout.endswith(b": no failures\n")


def test_query_reads_a_live_run_through_the_views(ash):
    run = ask(ash, "query", "good.db", "SELECT id FROM run")[0]["id"]
    sql = "SELECT path, stdout, 1 AS path FROM results JOIN paths USING (id) WHERE name = 'twin'"
    assert ask(ash, "query", run, sql) == [
        {"path": "./job.sh good/twin", "stdout": text, "path_2": 1} for text in ("a\n", "b\n")
    ]


def test_a_mistake_is_named_and_never_passes_for_a_clean_run(ash):
    (ash.cwd / "empty.toml").write_text("")
    whole = (ash.cwd / "bad.db").read_bytes()
    (ash.cwd / "torn.db").write_bytes(whole[: len(whole) * 2 // 3].ljust(len(whole), b"\0"))
    for arguments, words in {
        ("drift", "good.db", "--expect", "empty.toml"): b"empty.toml has no [[expect]] table",
        ("why", "unit"): b"`byway why last NAME`",
        ("query", "torn.db", "SELECT * FROM results, events"): b"torn.db is damaged",
    }.items():
        done = ash.byway(*arguments, check=False)
        assert (done.returncode, done.stdout) == (125, b"") and words in done.stderr
    assert ask(ash, "query", "good.db", "PRAGMA TABLE_INFO(paths)")[0]["name"] == "id"


def test_why_takes_a_prefix_for_a_task_even_if_a_folder_has_that_name(ash):
    unit = ask(ash, "why", "bad.db", "unit")["task"]
    (ash.cwd / unit[:8]).mkdir()
    assert ask(ash, "why", unit[:8])["task"] == unit


def test_query_changes_nothing_and_gives_up_in_time(ash):
    path, other = ash.cwd / "bad.db", ash.cwd / "other.db"
    before = path.read_bytes()
    endless = "WITH RECURSIVE a(x) AS (SELECT 1 UNION ALL SELECT x FROM a) SELECT count(*) FROM a"
    for sql, words in {
        "DELETE FROM tasks": "only read",
        "CREATE TEMP TABLE t (x)": "only read",
        f"ATTACH '{other}' AS other": "only read",
        f"VACUUM INTO '{other}'": "only read",
        "SELECT 1; DROP TABLE tasks": "one statement",
        "SELECT * FROM task": "no such table",
        "SELECT zeroblob(1e9)": "too big",
        "-- nothing": "no query",
        endless: "took over",
    }.items():
        with (
            closing(Graph.open(str(path))) as graph,
            pytest.raises(BywayError, match=words),
            query(graph, sql, 0.1 if sql is endless else 60) as (_, rows),
        ):
            list(rows)
    assert path.read_bytes() == before and not other.exists()
