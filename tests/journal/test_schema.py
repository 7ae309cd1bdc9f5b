import sqlite3

import pytest

from byway.journal import schema
from byway.journal.reader import Reader
from byway.journal.writer import Journal, Life
from byway.protocol.errors import BywayError
from byway.protocol.records import Record, Row, Shelf

LIFE = Life("life", "node", "ash", "epoch", "boot", 0.0, 0.0, 0.0, "0.1.0")


def record(sequence, run="run", body=b""):
    return Record("life", sequence, run, "task", 0, "kind", "local", None, ["a", "b"], 1.0, body)


@pytest.fixture
def path(tmp_path):
    path = str(tmp_path / "odd ?#% name.db")
    journal = Journal(path)
    journal.commit([record(1)], [], LIFE)
    journal.close()
    return path


def test_a_migration_keeps_the_records(path, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["CREATE TABLE later (x)"]])
    Journal(path).close()
    assert sqlite3.connect(path).execute("SELECT count(*) FROM later").fetchone() == (0,)
    assert Reader(path).page("run", 0).records == [record(1)]


def test_a_migration_that_fails_changes_nothing(path, monkeypatch):
    broken = ["DROP TABLE records", "NOT SQL"]
    with monkeypatch.context() as patch, pytest.raises(BywayError):
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, broken])
        Journal(path)
    assert Reader(path).page("run", 0).records == [record(1)]


@pytest.mark.parametrize("opener", [Journal, Reader])
def test_a_newer_journal_and_a_stranger_are_refused(path, tmp_path, opener):
    sqlite3.connect(path).execute("PRAGMA user_version = 99")
    with pytest.raises(BywayError, match="has format 99"):
        opener(path)
    sqlite3.connect(tmp_path / "other.db").execute("CREATE TABLE recipes (x)")
    with pytest.raises(BywayError, match="not a Byway journal"):
        opener(str(tmp_path / "other.db"))


def test_a_commit_is_all_or_nothing(path):
    journal = Journal(path)
    with pytest.raises(sqlite3.IntegrityError):
        journal.commit([record(2, "new"), record(1)], [Row(Shelf.COUNTS, "key", b"x")], None)
    journal.commit([record(3, "other"), record(4, "new")], [], None)
    reader = Reader(path)
    assert reader.page("new", 0).records == [record(4, "new")]
    assert reader.row(Shelf.COUNTS, "key") is None


def test_pages_give_each_record_once_and_in_order(path):
    written = [record(number, f"run{number % 2}", bytes(50_000)) for number in range(2, 100)]
    Journal(path).commit(written, [], None)
    pages = [Reader(path).page("run1", 0)]
    while pages[-1].more:
        pages.append(Reader(path).page("run1", pages[-1].position))
    assert len(pages) > 2
    assert [record for page in pages for record in page.records] == written[1::2]
