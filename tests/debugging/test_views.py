"""The SQL views, as `query`, sqlite-utils and Datasette read them from one real pipeline."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from byway.graph.views import VIEWS
from lab import Lan

# `again` makes bytes that have been used already, and so is not where `last` has them from.
PIPELINE = """
    delegate --name clean --on birch --fetch clean.txt --fetch empty -- sh -c '
        sort raw.txt > clean.txt; : > empty'
    delegate --name count --send clean.txt --send empty --fetch count.txt -- sh -c '
        wc -l < clean.txt > count.txt'
    delegate --name report --send count.txt --fetch report.txt -- sh -c '
        echo "$(cat count.txt) lines" > report.txt'
    delegate --name again --fetch again.txt -- sh -c 'sort raw.txt > again.txt'
    delegate --name last --send clean.txt --send raw.txt --fetch raw.txt -- true
"""


@pytest.fixture(scope="module")
def ash(isolated, tmp_path_factory):
    """It has run.db."""
    with Lan(tmp_path_factory.mktemp("lab")) as lan:
        ash, _ = lan.cluster(2)
        (ash.cwd / "raw.txt").write_text("b\na\n")
        ash.delegate(
            "--name", "top", "--on", "ash", "--send", "raw.txt", "--", "sh", "-ec", PIPELINE
        )
        ash.gather("last", "-o", "run.db")
        yield ash


def rows(host, sql):
    return [tuple(row.values()) for row in host.json("byway", "query", "run.db", sql)]


def name(column):
    return f"(SELECT name FROM tasks WHERE id = {column})"


def test_a_file_is_handed_over_only_if_it_has_content_and_was_made_first(ash):
    sql = f"SELECT {name('maker')}, made_as, {name('taker')}, taken_as FROM handovers"
    assert sorted(rows(ash, sql)) == [
        ("clean", "clean.txt", "count", "clean.txt"),
        ("clean", "clean.txt", "last", "clean.txt"),
        ("count", "count.txt", "report", "count.txt"),
    ]


def test_a_lineage_goes_back_through_every_task_to_what_a_person_sent(ash):
    sql = f"""SELECT source_path, {name("maker")}, {name("taker")} FROM lineage
        WHERE path = 'report.txt' ORDER BY 1"""
    assert rows(ash, sql) == [
        ("clean.txt", "clean", "count"),
        ("count.txt", "count", "report"),
        ("empty", None, "count"),
        ("raw.txt", None, "clean"),
    ]
    counts = {"again.txt": 1, "clean.txt": 1, "count.txt": 3, "empty": 1, "raw.txt": 3}
    sql = "SELECT path, count(*) FROM lineage GROUP BY path"
    assert dict(rows(ash, sql)) == counts | {"report.txt": 4}


def test_messages_and_edges_agree_with_the_json(ash):
    records = ash.json("gather", "run.db")["records"]
    edges = {(cause, record["id"]) for record in records for cause in record["causes"]}
    assert set(rows(ash, "SELECT cause, effect FROM edges")) == edges
    arrivals = {r["causes"][0]: r["id"] for r in records if r["direction"] == "in" and r["peer"]}
    sent = [r for r in records if r["direction"] == "out" and r["peer"]]
    assert arrivals and set(rows(ash, "SELECT sent, received, sender, receiver FROM messages")) == {
        (one["id"], arrivals.get(one["id"]), one["node"], one["peer"]) for one in sent
    }
    assert rows(ash, "SELECT sum(attempts), sum(succeeded) FROM workloads") == [(6, 6)]


def test_each_view_has_the_columns_that_the_manual_promises(ash):
    manual = (Path(__file__).parents[2] / "docs/debugging.md").read_text()
    section = manual.partition("### Views")[2].partition("\n#")[0]
    promised = {
        view: re.findall(r"`(\w+)`", columns)
        for view, columns in re.findall(r"(?m)^\| `(\w+)` \|.*\| (.*) \|$", section)
    }
    assert promised == {
        view: [row[1] for row in rows(ash, f"PRAGMA table_info({view})")] for view in VIEWS
    }


def test_sqlite_utils_reads_each_view_from_the_file(ash):
    listed = json.loads(ash.run(["sqlite-utils", "views", "run.db", "--counts"]).stdout)
    assert {view["view"] for view in listed if view["count"]} >= set(VIEWS)
    theirs = json.loads(ash.run(["sqlite-utils", "rows", "run.db", "results"]).stdout)
    assert theirs == ash.json("byway", "query", "run.db", "SELECT * FROM results")


def test_datasette_lists_and_serves_the_views(ash):
    def get(path):
        return ash.run(["datasette", "run.db", "--get", path]).stdout.decode()

    assert set(re.findall(r'href="/run/(\w+)"', get("/run"))) >= {*VIEWS, "tasks", "records"}
    served = json.loads(get("/run/lineage.json?_shape=array"))
    assert served == ash.json("byway", "query", "run.db", "SELECT * FROM lineage")


def test_a_file_without_a_view_still_answers_for_it(ash):
    (older := ash.cwd / "older.db").write_bytes((ash.cwd / "run.db").read_bytes())
    with closing(sqlite3.connect(older)) as connection:
        connection.executescript("DROP VIEW lineage; DROP VIEW handovers")
    sql = "SELECT * FROM lineage"
    assert ash.json("byway", "query", older, sql) == ash.json("byway", "query", "run.db", sql)
