"""The journal's tables, and the migrations that lead to them.

`PRAGMA user_version` counts the migrations that a journal has had. Released ones never change.
"""

import sqlite3
from collections.abc import Sequence

from byway.protocol.errors import BywayError

APPLICATION_ID = 0x42795761  # "ByWa"

MIGRATIONS: list[Sequence[str]] = [
    [
        """CREATE TABLE lives (
            life TEXT PRIMARY KEY, node TEXT NOT NULL, name TEXT NOT NULL, epoch TEXT NOT NULL,
            boot TEXT NOT NULL, boot_offset REAL NOT NULL, wall_offset REAL NOT NULL,
            started REAL NOT NULL, release TEXT NOT NULL)""",
        # Runs are numbered, since an index on their random ids would be written all over.
        # One without an id is buried: `gc` has taken it, and has yet to delete all its rows.
        "CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT UNIQUE)",
        """CREATE TABLE records (
            position INTEGER PRIMARY KEY AUTOINCREMENT, life TEXT NOT NULL,
            sequence INTEGER NOT NULL, run INTEGER NOT NULL REFERENCES runs, task TEXT NOT NULL,
            attempt INTEGER NOT NULL, kind TEXT NOT NULL, direction TEXT NOT NULL, peer TEXT,
            causes TEXT NOT NULL, time REAL NOT NULL, body BLOB NOT NULL,
            UNIQUE (life, sequence))""",
        "CREATE INDEX records_by_run ON records (run)",
        """CREATE TABLE state (
            position INTEGER PRIMARY KEY, shelf TEXT NOT NULL, key TEXT NOT NULL,
            open INTEGER NOT NULL, run INTEGER REFERENCES runs, body BLOB NOT NULL,
            UNIQUE (shelf, key))""",
        "CREATE INDEX state_by_run ON state (run)",
        "CREATE INDEX state_holds ON state (run) WHERE shelf = 'holds'",
        "CREATE INDEX state_open ON state (shelf) WHERE open",
        "CREATE INDEX state_tasks ON state (open) WHERE shelf = 'tasks'",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ],
]


class Damaged(BywayError):
    def __init__(self, path: str, cause: object) -> None:
        super().__init__(
            f"the journal {path} is damaged: {cause}",
            "it has been left as it is; put a backup in its place, or move it and its -wal file "
            "away to start afresh, then run `byway daemon --restored`",
        )


def check_version(connection: sqlite3.Connection, path: str) -> int:
    """The journal's version, if it is one that this release can open."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    if tables and application != APPLICATION_ID:
        raise BywayError(f"{path} is not a Byway journal", "name a node's folder or journal.db")
    if version > len(MIGRATIONS):
        raise BywayError(
            f"{path} has format {version}, and this release reads up to {len(MIGRATIONS)}",
            "upgrade Byway",
        )
    return int(version)


def migrate(connection: sqlite3.Connection, path: str) -> None:
    """Bring a journal up to date. Each migration is all or nothing."""
    done = check_version(connection, path)
    if done == len(MIGRATIONS):
        return
    if not done:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # Only an empty file can take it.
    for version, statements in enumerate(MIGRATIONS[done:], done + 1):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for statement in statements:
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {version}")
