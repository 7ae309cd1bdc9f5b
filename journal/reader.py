"""Reading a journal, whether or not its daemon runs. A reader sees only what is committed."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from byway.journal.schema import Damaged, check_version
from byway.protocol.codec import Decoder
from byway.protocol.errors import BywayError
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.queries import Page
from byway.protocol.records import Record, Shelf
from byway.protocol.tasks import Member

OPEN_RUNS = "SELECT DISTINCT run FROM state INDEXED BY state_open WHERE open AND run IS NOT NULL"
_RECORD_OVERHEAD_BYTES = 200
_SELECT_RECORDS = """
    SELECT position, life, sequence, runs.id, task, attempt, kind, direction, peer, causes, time,
        body
    FROM records JOIN runs ON runs.number = records.run
    WHERE position > ? AND runs.id IS NOT NULL"""
_UNBURIED = "NOT EXISTS (SELECT 1 FROM runs WHERE number = state.run AND id IS NULL)"
_SELECT_ROW = f"SELECT body FROM state WHERE shelf = ? AND key = ? AND {_UNBURIED}"

_decode_member = Decoder[Member](Member)


class Reader:
    """Each read is short and holds no snapshot afterwards, so the WAL can always be recycled."""

    def __init__(self, path: str) -> None:
        self.path = path
        # Not by opening it: closing any descriptor of a file drops the process's locks on it.
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise BywayError(
                f"there is no journal to read at {path}", "check the path and its mode"
            )
        # SQLite must make a -shm file to read a WAL database, unless it knows that none is needed.
        sealed = not os.access(os.path.dirname(path) or ".", os.W_OK)
        mode = "immutable=1" if sealed and not os.path.exists(f"{path}-wal") else "mode=ro"
        try:
            uri = f"file:{quote(os.fsencode(os.path.abspath(path)))}?{mode}"
            self._connection = sqlite3.connect(
                uri, uri=True, isolation_level=None, check_same_thread=False
            )
            check_version(self._connection, path)
        except sqlite3.DatabaseError as error:
            raise Damaged(path, error) from None

    def close(self) -> None:
        self._connection.close()

    def _select(self, sql: str, *parameters: object) -> Iterator[Any]:
        try:
            yield from self._connection.execute(sql, parameters)
        except sqlite3.DatabaseError as error:
            raise Damaged(self.path, error) from None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """For many reads in a row, which would otherwise each take and drop the file's locks."""
        self._connection.execute("BEGIN")
        try:
            yield
        finally:
            self._connection.rollback()

    def identity(self) -> tuple[str, str]:
        """The id and name of the node that wrote this journal."""
        for node, name in self._select("SELECT node, name FROM lives ORDER BY rowid DESC LIMIT 1"):
            return node, name
        raise Damaged(self.path, "it names no node")

    def names(self, records: Sequence[Record] = ()) -> dict[str, str]:
        """Borrowed nodes come and go in numbers, so only those that these records name count."""
        peers = {record.peer for record in records}
        members = (_decode_member(body) for _, body in self.open_rows(Shelf.MEMBERS))
        named = (member for member in members if not member.sponsor or member.id in peers)
        return dict([*((member.id, member.name) for member in named), self.identity()])

    def runs(self, prefix: str, count_max: int = 8) -> list[str]:
        """Those that have been collected too."""
        sql = """SELECT id FROM runs WHERE id >= ?1 AND id < ?2 UNION
            SELECT key FROM state WHERE shelf = 'tombstones' AND key >= ?1 AND key < ?2 LIMIT ?3"""
        return [run for (run,) in self._select(sql, prefix, prefix + "~", count_max)]

    def page(self, run: str | None, after: int) -> Page:
        """The next records of one run, or of all."""
        read_at = time.time()
        if run is None:
            rows = self._select(f"{_SELECT_RECORDS} ORDER BY position", after)
        else:
            rows = self._select(f"{_SELECT_RECORDS} AND runs.id = ? ORDER BY position", after, run)
        records = []
        room = CHUNK_BYTES
        for position, *columns in rows:
            record = Record(*columns)
            record.causes = columns[8].split()
            records.append(record)
            after = position
            room -= len(record.body) + _RECORD_OVERHEAD_BYTES
            if room <= 0:
                break
        page = Page(records, after, more=room <= 0, names=self.names(records), read_at=read_at)
        if run is not None:
            page.collected = self.row(Shelf.TOMBSTONES, run) is not None
            page.copies = self.copies(run)
        return page

    def copies(self, run: str) -> list[str]:
        """The borrowed nodes of whose journals this node's folder has copies with that run."""
        return [node.decode() for node in self.rows_starting(Shelf.COPIES, f"{run}/", -1)]

    def open_runs(self) -> list[str]:
        sql = f"SELECT id FROM runs WHERE number IN ({OPEN_RUNS}) AND id IS NOT NULL"
        return [run for (run,) in self._select(sql)]

    def row(self, shelf: Shelf, key: str) -> bytes | None:
        try:
            found = self._connection.execute(_SELECT_ROW, (str(shelf), key)).fetchall()
        except sqlite3.DatabaseError as error:
            raise Damaged(self.path, error) from None
        return found[0][0] if found else None

    def open_rows(self, shelf: Shelf) -> list[tuple[str, bytes]]:
        """In the order in which they were first written."""
        sql = "SELECT key, body FROM state INDEXED BY state_open WHERE open AND shelf = ?"
        return list(self._select(f"{sql} ORDER BY position", shelf))

    def rows_starting(self, shelf: Shelf, prefix: str, count_max: int) -> list[bytes]:
        sql = f"""SELECT body FROM state
            WHERE shelf = ? AND key >= ? AND key < ? AND {_UNBURIED} LIMIT ?"""
        return [body for (body,) in self._select(sql, shelf, prefix, prefix + "~", count_max)]

    def tasks(self, *, is_open: bool, before: int | None) -> Iterator[tuple[int, bytes]]:
        """Task rows with their positions, newest first."""
        return self._select(
            f"""SELECT position, body FROM state INDEXED BY state_tasks
            WHERE shelf = 'tasks' AND open = ? AND position < ? AND {_UNBURIED}
            ORDER BY position DESC""",
            is_open,
            1 << 62 if before is None else before,
        )
