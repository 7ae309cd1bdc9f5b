"""A run leaves the journal all at once, and its space follows in small steps."""

import os
import sqlite3

import pytest

from byway.journal import inventory
from byway.journal.inventory import YOUNG_RUNS_ENOUGH, Inventory
from byway.journal.writer import PURGE_ROWS_MAX, Journal, Life
from byway.protocol.codec import encode
from byway.protocol.records import Record, Row, Shelf
from byway.protocol.tasks import Data

LIFE = Life("life", "node", "ash", "epoch", "boot", 0.0, 0.0, 0.0, "0.1.0")
TOMBSTONE = Row(Shelf.TOMBSTONES, "old", b"stone")


def record(sequence, run, body=b""):
    return Record("life", sequence, run, "task", 0, "kind", "local", None, [], 1.0, body)


@pytest.fixture
def journal(tmp_path):
    """With a small run, `kept`, and after it a large one, `old`."""
    journal = Journal(str(tmp_path / "journal.db"))
    records = [record(1, "kept"), *(record(n, "old", bytes(2000)) for n in range(2, 2002))]
    rows = [Row(Shelf.TASKS, run, run.encode(), run=run) for run in ("kept", "old")]
    journal.commit(records, rows, LIFE)
    return journal


@pytest.fixture
def reader(journal):
    return Inventory(journal.path)


def bury(journal, reader):
    return journal.bury([(run, [TOMBSTONE]) for run in reader.named(["old"])])


def purge(journal):
    while journal.purge():
        pass


def test_a_buried_run_is_gone_at_once_from_every_read(journal, reader):
    assert bury(journal, reader)
    page = reader.page("old", 0)
    assert (page.records, page.collected) == ([], True)
    assert reader.page(None, 0).records == [record(1, "kept")]
    assert reader.row(Shelf.TASKS, "old") is None
    assert reader.rows_starting(Shelf.TASKS, "", 8) == [b"kept"]
    assert [body for _, body in reader.tasks(is_open=False, before=None)] == [b"kept"]
    assert reader.runs("ol") == ["old"]


@pytest.mark.parametrize(
    "news",
    [([record(9000, "old")], []), ([], [Row(Shelf.OUTBOX, "peer/1", b"", open=True, run="old")])],
    ids=["a record", "an open row"],
)
def test_a_run_that_has_stirred_since_it_was_chosen_is_not_buried(journal, reader, news):
    (chosen,) = reader.named(["old"])
    journal.commit(*news, None)
    assert journal.bury([(chosen, [TOMBSTONE])]) == []
    assert not reader.page("old", 0).collected and reader.row(Shelf.TASKS, "old")


def test_the_file_shrinks_in_small_steps(journal, reader):
    def count():
        return sqlite3.connect(journal.path).execute("SELECT count(*) FROM records").fetchone()[0]

    purge(journal)
    assert os.path.getsize(journal.path) > 4_000_000
    bury(journal, reader)
    before = count()
    assert journal.purge() and 0 < before - count() <= PURGE_ROWS_MAX
    purge(journal)
    assert os.path.getsize(journal.path) + os.path.getsize(f"{journal.path}-wal") < 100_000
    assert [run.id for run in reader.all_runs()] == ["kept"]
    journal.check_whole()


def test_what_comes_after_a_burial_outlasts_the_purge(journal, reader):
    bury(journal, reader)
    journal.commit([record(9000, "old")], [Row(Shelf.TASKS, "old", b"new", run="old")], None)
    purge(journal)
    assert reader.page("old", 0).records == [record(9000, "old")]
    assert reader.row(Shelf.TASKS, "old") == b"new"


def test_positions_go_on_after_the_newest_records_are_deleted(journal, reader):
    before = journal.last_position()
    bury(journal, reader)
    purge(journal)
    after = Journal(journal.path).last_position()
    journal.commit([record(9000, "new")], [], None)
    assert before < after == journal.last_position() - 1
    assert reader.page(None, before).records == [record(9000, "new")]


def test_looking_for_old_runs_stops_among_the_young_but_not_at_a_wrong_clock(journal, reader):
    times = [1e9] * 2 * YOUNG_RUNS_ENOUGH + [2.0] + [100.0] * 8 * YOUNG_RUNS_ENOUGH
    records = [record(5000 + n, f"run{n}") for n in range(len(times))]
    for each, time in zip(records, times, strict=True):
        each.time = time
    journal.commit(records, [], None)
    runs = reader.early_runs(cutoff=50.0, now=200.0)
    assert [run.time for run in runs if run.time < 50] == [1.0, 1.0, 2.0]
    assert len(runs) <= 4 * YOUNG_RUNS_ENOUGH


def test_every_hold_is_read_once_wherever_a_page_ends(journal, reader, monkeypatch):
    monkeypatch.setattr(inventory, "ROWS_AT_ONCE_MAX", 3)
    runs = ["old", "kept"] * 7 + ["third"]
    rows = [Row(Shelf.HOLDS, str(n), encode(Data(n)), run=run) for n, run in enumerate(runs)]
    journal.commit([], rows, None)
    ids = {run.number: run.id for run in reader.all_runs()}
    held = [(data.size, ids[number]) for number, data in reader.all_holds()]
    assert sorted(held) == list(enumerate(runs))
