"""The program, with no daemon."""

import json
import os
import pwd
import sqlite3
import subprocess
from contextlib import closing

import pytest

from byway.protocol.codec import encode
from byway.protocol.queries import Match
from byway.protocol.records import Request, Row, Shelf

EVERY_NODE = ["--from", "ash", "birch/journal.db", "--from", "cedar"]


def test_folders_and_journals_need_no_daemon(story):
    story.spread()
    done = story.gather(story.run[:5], "--json", *EVERY_NODE)
    document = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert (document["run"], document["complete"], document["unreached"]) == (story.run, True, [])
    assert {"id", "parent", "name", "input", "state", "exit_code", "node", "usage"} <= set(
        document["tasks"][0]
    )
    assert document["tasks"][0]["attempts"][0]["started"] == "2027-01-15T08:00:05.000000Z"
    assert document["records"][0]["peer"] is None


def test_last_is_read_from_this_nodes_journal_and_gaps_exit_3(story):
    story.spread()
    match = Match(story.run, story.run, story.ids["ash"])
    story.shelve("ash", Row(Shelf.LATEST, pwd.getpwuid(os.getuid()).pw_name, encode(match)))
    done = story.gather("last", home="ash")
    assert done.returncode == 3
    assert "middle" in done.stdout and "the graph has gaps" in done.stdout
    assert done.stderr.startswith("gather: gap: birch took part")


@pytest.mark.parametrize("content", [None, b"not a database" * 100])
def test_an_unreadable_source_is_a_gap(story, content):
    story.spread()
    if content:
        (story.folder / "junk.db").write_bytes(content)
    done = story.gather(story.run, "--json", *EVERY_NODE, "junk.db")
    assert done.returncode == 3 and "junk.db" in done.stderr
    assert [gap["kind"] for gap in json.loads(done.stdout)["gaps"]] == ["unreadable"]


def test_a_gathered_file_stands_in_for_its_run(story):
    story.spread()
    assert story.gather(story.run, "--from", "ash", "-o", "run.db").returncode == 3
    assert story.gather("run.db").returncode == 3
    assert story.gather("run.db", "--from", "birch", "cedar", "-o", "run.db").returncode == 0
    for form in ("tree", "json"):
        direct = story.gather(story.run, "--format", form, *EVERY_NODE).stdout
        assert story.gather("run.db", "--format", form).stdout == direct != ""


def test_a_piped_database_answers_sql_about_bodies(story):
    story.spread()
    path = story.folder / "piped"
    path.write_bytes(story.gather(story.run, "--format", "db", *EVERY_NODE, text=False).stdout)
    sql = """SELECT name, json_extract(body, '$.outcome.error') FROM records
        JOIN tasks ON tasks.id = task WHERE kind = 'settle' AND state = 'failed'"""
    with closing(sqlite3.connect(path)) as database:
        assert database.execute(sql).fetchall() == [("bad", "no such file\nmore")]


@pytest.mark.parametrize(
    ("sql", "complaint"),
    [
        ("PRAGMA user_version = 99", "has format 99"),
        ("DROP TABLE tasks", "is damaged"),
        ("UPDATE tasks SET state = 'odd'", "is damaged"),
    ],
)
def test_a_newer_or_damaged_gathered_file_is_refused(story, sql, complaint):
    story.spread()
    story.graph().save(str(story.folder / "run.db"))
    with closing(sqlite3.connect(story.folder / "run.db", isolation_level=None)) as database:
        database.execute(sql)
    done = story.gather("run.db")
    assert done.returncode == 125 and complaint in done.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["0123"], "no journal at hand has the run '0123'"),
        (["last"], "no journal at hand"),
        (["ffff"], "start of several ids"),
        (["absent.db"], "there is no file absent.db"),
        (["ffff1", "-o", "run.svg"], "draws no pictures"),
        (["ash/journal.db"], "not a readable gathered file"),
        (["ffff1", "--format", "gif"], "invalid choice"),
        (["ffff1", "-o", "absent/run.db"], "cannot write absent/run.db"),
        (["ffff1", "-o", "birch/journal.db"], "is a node's journal"),
    ],
)
def test_a_mistake_gets_one_line_and_a_hint(story, arguments, complaint):
    for run in ("ffff" + "1" * 20, "ffff" + "2" * 20):
        story.write("ash", Request(run=run, task=run, verb="delegate", user="pat"))
    done = story.gather(*arguments, home="ash")
    message, hint = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (125, "")
    assert complaint in message and hint.startswith("hint: ")


def test_an_output_goes_by_its_name_and_stays_as_private_as_it_was(story):
    story.spread()
    (page := story.folder / "RUN.HTM").touch(0o600)
    story.gather(story.run, "-o", page.name, *EVERY_NODE)
    assert b"<html" in page.read_bytes() and page.stat().st_mode & 0o777 == 0o600
    assert "4 tasks" in story.gather(story.run, "-o", "-", *EVERY_NODE).stdout


def test_a_gathered_file_may_be_named_like_an_id(story):
    story.spread()
    story.graph().save(str(story.folder / "20260301"))
    assert "4 tasks" in story.gather("20260301").stdout


def test_a_closed_pipe_ends_it_quietly(story):
    root = story.begin("root")
    for number in range(200):
        story.leaf(str(number), root)
    story.commit()
    argv = ["gather", story.run, "--json", "--from", story.folder / "ash"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
