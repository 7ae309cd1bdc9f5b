"""Writing the journal. When `commit` returns, what it was given survives a power cut.

A run leaves it in two stages. `bury` hides the whole run in one small transaction, and `purge`
then deletes its rows a few at a time, so nobody ever sees half a run.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import msgspec

from byway.journal.inventory import LATEST_POSITION, Run
from byway.journal.reader import OPEN_RUNS
from byway.journal.schema import Damaged, migrate
from byway.protocol.errors import BywayError
from byway.protocol.records import Record, Row

RUN_NUMBERS_CACHED_MAX = 4096
PURGE_ROWS_MAX = 256  # These bound one step of `gc`, for which the next commit may have to wait.
PURGE_BYTES_MAX = 4 << 20
PURGE_RUNS_MAX = 32
SHRINK_PAGES_MAX = 256
WAL_BYTES_KEPT = 16 << 20
ROWS_PER_STATEMENT = 16

_UPSERT_ROWS = """INSERT INTO state VALUES {} ON CONFLICT (shelf, key)
    DO UPDATE SET open = excluded.open, run = excluded.run, body = excluded.body"""


class CannotWrite(BywayError):
    """The disk took none of the transaction, and may take it later."""


class Life(msgspec.Struct):
    """One start of a daemon. The offsets carry the node's clock across starts and reboots."""

    life: str
    node: str
    name: str
    epoch: str
    boot: str
    boot_offset: float
    wall_offset: float
    started: float
    release: str


class Journal:
    def __init__(self, path: str) -> None:
        self.path = path
        self._run_numbers: dict[str, int] = {}
        with self._explained():
            # A slow disk is written from a thread, but never from two at once.
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            migrate(self._db, path)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA secure_delete = OFF")  # Or freed pages pass through the WAL.
            self._db.execute("PRAGMA temp_store = MEMORY")  # For undoing one statement.
            self._db.execute(f"PRAGMA journal_size_limit = {WAL_BYTES_KEPT}")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = error.sqlite_errorcode & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise Damaged(self.path, error) from None
            if isinstance(error, sqlite3.OperationalError):
                hint = "make room on its disk, and check that it can be written"
                raise CannotWrite(f"cannot write {self.path}: {error}", hint) from None
            raise

    def check_whole(self) -> None:
        """Read every page. This takes time in step with the journal's size."""
        with self._explained():
            (finding,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if finding != "ok":
            raise Damaged(self.path, " ".join(finding.split()))

    def last_life(self) -> Life | None:
        with self._explained():
            rows = self._db.execute("SELECT * FROM lives ORDER BY rowid DESC LIMIT 1").fetchall()
        return Life(*rows[0]) if rows else None

    def has_life(self, life: str) -> bool:
        with self._explained():
            return bool(self._db.execute("SELECT 1 FROM lives WHERE life = ?", (life,)).fetchall())

    def last_position(self) -> int:
        """How many records it has ever taken, plus one for each burial. It never goes back."""
        with self._explained():
            sql = "SELECT seq FROM sqlite_sequence WHERE name = 'records'"
            rows = self._db.execute(sql).fetchall()
        return int(rows[0][0]) if rows else 0

    def last_time(self) -> float:
        """The wall time of the latest record."""
        with self._explained():
            sql = "SELECT time FROM records ORDER BY position DESC LIMIT 1"
            rows = self._db.execute(sql).fetchall()
        return float(rows[0][0]) if rows else 0.0

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._explained():
            self._db.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._db.execute("COMMIT")
            except sqlite3.Error:
                self._run_numbers.clear()
                self._db.rollback()
                raise

    def commit(self, records: Iterable[Record], rows: Iterable[Row], life: Life | None) -> None:
        with self._transaction():
            if life:
                sql = "INSERT OR REPLACE INTO lives VALUES (?,?,?,?,?,?,?,?,?)"
                self._db.execute(sql, msgspec.structs.astuple(life))
            self._append(records)
            self._shelve(rows)

    def _append(self, records: Iterable[Record]) -> None:
        values = [
            (
                *(r.life, r.sequence, self._run_number(r.run), r.task, r.attempt, r.kind),
                *(r.direction, r.peer, " ".join(r.causes), r.time, r.body),
            )
            for r in records
        ]
        self._insert("INSERT INTO records VALUES {}", values)

    def _shelve(self, rows: Iterable[Row]) -> None:
        kept, deleted = [], []
        for row in rows:
            if row.body is None:
                deleted.append((str(row.shelf), row.key))
            else:
                run = self._run_number(row.run) if row.run else None
                kept.append((str(row.shelf), row.key, int(row.open), run, row.body))
        self._db.executemany("DELETE FROM state WHERE shelf = ? AND key = ?", deleted)
        self._insert(_UPSERT_ROWS, kept)

    def _insert(self, sql: str, values: Sequence[tuple[object, ...]]) -> None:
        """Several to a statement, since running one costs about as much as the row does."""
        for start in range(0, len(values), ROWS_PER_STATEMENT):
            some = values[start : start + ROWS_PER_STATEMENT]
            places = ",".join([f"(NULL{',?' * len(some[0])})"] * len(some))
            self._db.execute(sql.format(places), [*chain.from_iterable(some)])

    def _run_number(self, run: str) -> int:
        if run not in self._run_numbers:
            if len(self._run_numbers) >= RUN_NUMBERS_CACHED_MAX:
                self._run_numbers.clear()
            self._db.execute("INSERT OR IGNORE INTO runs (id) VALUES (?)", (run,))
            found = self._db.execute("SELECT number FROM runs WHERE id = ?", (run,)).fetchall()
            self._run_numbers[run] = found[0][0]
        return self._run_numbers[run]

    def bury(self, graves: Iterable[tuple[Run, list[Row]]]) -> list[Run]:
        """Put these rows in each run's place, if it is still closed and has no newer record."""
        sql = f"UPDATE runs SET id = NULL WHERE number = ? AND {LATEST_POSITION} = ?"
        buried = []
        with self._transaction():
            still_open = {number for (number,) in self._db.execute(OPEN_RUNS)}
            for run, rows in graves:
                if run.number in still_open:
                    continue
                if self._db.execute(sql, (run.number, run.position)).rowcount:
                    self._run_numbers.pop(run.id, None)
                    self._shelve(rows)
                    buried.append(run)
            # So that a copy from before now, which names blobs that are about to go, shows as old.
            self._db.execute(
                "UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'records'", (len(buried),)
            )
        return buried

    def purge(self) -> bool:
        """Delete a little of what is buried, or give a little space back. False once all is."""
        with self._explained():
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")  # The disk may have no room to grow.
            sql = "SELECT number FROM runs WHERE id IS NULL LIMIT ?"
            if numbers := self._db.execute(sql, (PURGE_RUNS_MAX,)).fetchall():
                self._delete_some(", ".join(str(number) for (number,) in numbers))
            elif self._db.execute("PRAGMA freelist_count").fetchall() != [(0,)]:
                # `execute` would free only one page.
                self._db.executescript(f"PRAGMA incremental_vacuum({SHRINK_PAGES_MAX})")
            else:
                self._truncate_wal()
                return False
        return True

    def _delete_some(self, numbers: str) -> None:
        rows, room = PURGE_ROWS_MAX, PURGE_BYTES_MAX
        with self._transaction():
            for table in ("state", "records"):
                sql = f"SELECT position, length(body) FROM {table} WHERE run IN ({numbers}) LIMIT ?"
                for position, size in self._db.execute(sql, (rows,)).fetchall():
                    self._db.execute(f"DELETE FROM {table} WHERE position = ?", (position,))
                    rows, room = rows - 1, room - size
                    if not rows or room <= 0:
                        return
            self._db.execute(f"DELETE FROM runs WHERE number IN ({numbers})")

    def _truncate_wal(self) -> None:
        """Unless somebody is reading: no task should wait for that."""
        ((patience,),) = self._db.execute("PRAGMA busy_timeout").fetchall()
        self._db.execute("PRAGMA busy_timeout = 0")
        try:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {patience}")
