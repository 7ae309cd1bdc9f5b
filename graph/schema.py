"""The tables of a gathered database. Columns are only ever added, and each addition is a version.

`records` and `nodes` are what was read. The other tables are worked out from those two, and from
the blobs that the records name.
"""

import itertools
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import astuple
from sqlite_utils import Database

from byway.protocol.errors import BywayError

APPLICATION_ID = 0x42795767  # "ByWg"
VERSION = 1
PAGE_BYTES = 16 << 10
ROWS_AT_ONCE_MAX = 40  # An old SQLite takes 999 values in a statement.

_MAGIC = b"SQLite format 3\0"
_APPLICATION_ID_BYTES = slice(68, 72)

# The first column of each is its primary key.
TABLES: dict[str, dict[str, type]] = {
    "run": {"id": str},
    "nodes": {"id": str, "name": str, "reached": int, "collected": int, "read_at": float},
    "gaps": {"position": int, "kind": str, "node": str, "detail": str},
    "tasks": {
        "position": int,
        "id": str,
        "parent": str,
        "name": str,
        "key": str,
        "command": str,
        "user": str,
        "state": str,
        "exit_code": int,
        "reason": str,
        "error": str,
        "node": str,
        "owner": str,
        "submitted": float,
        "seconds": float,
        "seen": int,
        "reused": str,
        "definition": bytes,
        "input": str,
        "batch": str,
        "list_whole": int,
    },
    "items": {"position": int, "batch": str, "input": str, "task": str, "seen": int, "raw": bytes},
    "checkpoints": {
        "position": int,
        "id": str,
        "task": str,
        "attempt": int,
        "node": str,
        "time": float,
        "why": str,
    },
    "deliveries": {
        "position": int,
        "topic": str,
        "text": str,
        "sender": str,
        "task": str,
        "attempt": int,
        "said": str,
        "heard": str,
    },
    "attempts": {
        "position": int,
        "task": str,
        "number": int,
        "node": str,
        "state": str,
        "started": float,
        "ended": float,
        "exit_code": int,
        "reason": str,
        "error": str,
        "late": str,
    },
    "outputs": {
        "position": int,
        "task": str,
        "attempt": int,
        "stream": str,
        "size": int,
        "hash": str,
        "kept": int,
        "text": str,
        "lack": str,
    },
    "handlings": {
        "position": int,
        "task": str,
        "attempt": int,
        "role": str,
        "tree": str,
        "count": int,
    },
    "entries": {"position": int, "tree": str, "path": str, "hash": str, "size": int},
    "records": {
        "position": int,
        "id": str,
        "node_id": str,
        "time": float,
        "task": str,
        "attempt": int,
        "kind": str,
        "direction": str,
        "peer_id": str,
        "causes": str,
        "inferred": int,
        "raw": bytes,
        "body": str,
    },
}
INDEXES = [
    ("tasks", "id"),
    ("tasks", "parent"),
    ("attempts", "task"),
    ("records", "task"),
    ("outputs", "task"),
    ("handlings", "task"),
    ("handlings", "tree"),
    ("entries", "tree"),
    ("entries", "hash"),
]
# A view, since ten thousand tasks that inherit one project would otherwise each repeat it.
_FILES = "SELECT task, attempt, role, path, hash, size FROM handlings JOIN entries USING (tree)"


def _wrap(connection: sqlite3.Connection) -> Database:
    return Database(connection, execute_plugins=False, recursive_triggers=False)


def create(path: str = "") -> Database:
    """Empty tables. With no path they are in a nameless file, which goes when the process does."""
    database = _wrap(sqlite3.connect(path, isolation_level=None))
    database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
    # Nobody sees the file until it is whole, so a crash has nothing to roll back.
    database.execute("PRAGMA journal_mode = OFF")
    database.execute("PRAGMA synchronous = OFF")
    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {VERSION}")
    for table, columns in TABLES.items():
        database.create_table(table, columns, pk=next(iter(columns)))
    database.create_view("files", _FILES)
    return database


def insert(
    database: Database, table: str, columns: Collection[str], rows: Iterable[Sequence[object]]
) -> None:
    """By plain `sqlite3` and many to a statement, since sqlite-utils takes many times as long."""
    start = f"INSERT INTO {table} ({', '.join(columns)}) VALUES "
    places = f"({','.join('?' * len(columns))})"
    rows = iter(rows)
    while some := list(itertools.islice(rows, ROWS_AT_ONCE_MAX)):
        values = list(itertools.chain.from_iterable(some))
        database.conn.execute(start + ",".join([places] * len(some)), values)


def insert_structs(
    database: Database, table: str, shape: type[Struct], rows: Iterable[Struct]
) -> None:
    insert(database, table, shape.__struct_fields__, map(astuple, rows))


def application_of(path: str) -> int | None:
    """The application id of an SQLite file. None for anything else, or what cannot be read."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            header = file.read(_APPLICATION_ID_BYTES.stop)
    except OSError:
        return None
    return int.from_bytes(header[_APPLICATION_ID_BYTES]) if header.startswith(_MAGIC) else None


def damaged(path: str, cause: object) -> BywayError:
    return BywayError(f"the gathered file {path} is damaged: {cause}", "gather the run again")


@contextmanager
def writing(database: Database) -> Iterator[None]:
    """One transaction in a nameless database."""
    try:
        with database.atomic():
            yield
    except sqlite3.OperationalError as error:
        raise no_room(error) from None


@contextmanager
def attached(connection: sqlite3.Connection, path: str, name: str) -> Iterator[None]:
    """A file that `create` made, for writing through another connection."""
    connection.execute(f"ATTACH ? AS {name}", [os.fsencode(os.path.abspath(path))])
    try:
        connection.execute(f"PRAGMA {name}.journal_mode = OFF")
        connection.execute(f"PRAGMA {name}.synchronous = OFF")
        yield
    finally:
        connection.execute(f"DETACH {name}")


def no_room(cause: object) -> BywayError:
    return BywayError(
        f"cannot write a temporary database: {cause}", "set TMPDIR to a folder with more room"
    )


def open_gathered(path: str) -> Database:
    if not os.path.exists(path):
        raise BywayError(f"there is no file {path}", "give a run's id, `last`, or a gathered file")
    if application_of(path) != APPLICATION_ID:
        raise BywayError(
            f"{path} is not a readable gathered file",
            "make one with `gather RUN -o FILE.db`; a journal goes after --from",
        )
    try:
        uri = f"file:{quote(os.fsencode(os.path.abspath(path)))}?mode=ro"
        database = _wrap(sqlite3.connect(uri, uri=True, isolation_level=None))
        (version,) = database.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise damaged(path, error) from None
    if version > VERSION:
        raise BywayError(
            f"{path} has format {version}, and this release reads up to {VERSION}", "upgrade Byway"
        )
    return database
