"""People's own SQL over a gathered run. It can read that one file, and change nothing."""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from byway.graph import schema
from byway.graph.model import Graph
from byway.graph.views import add_views
from byway.protocol.errors import BywayError
from byway.protocol.text import format_duration

VALUE_BYTES_MAX = 64 << 20
STEPS_BETWEEN_CHECKS = 100_000  # Of SQLite's virtual machine: for the time limit, and for Ctrl-C.

Value = str | int | float | bytes | None

_READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_DESCRIBING_PRAGMAS = ("table_info", "table_list")


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _DESCRIBING_PRAGMAS
    # SQLite asks this of itself when it first meets a function like `json_each`.
    declares = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READS or describes or declares else sqlite3.SQLITE_DENY


@contextmanager
def query(
    graph: Graph, sql: str, seconds: float
) -> Iterator[tuple[list[str], Iterator[list[Value]]]]:
    """The columns' names, and the rows as they come."""
    with tempfile.TemporaryDirectory() as folder:
        if not (path := graph.path):
            graph.save(path := f"{folder}/gathered.db")
        database = schema.open_gathered(path)
    with closing(database.conn) as connection:
        add_views(connection, temporary=True)
        due = time.monotonic() + seconds
        connection.text_factory = lambda raw: raw.decode(errors="backslashreplace")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, VALUE_BYTES_MAX)
        connection.set_progress_handler(lambda: time.monotonic() > due, STEPS_BETWEEN_CHECKS)
        connection.set_authorizer(_authorize)
        try:
            cursor = connection.execute(sql)
            if cursor.description is None:
                raise BywayError("the SQL holds no query", "try `SELECT * FROM results`")
            yield [column[0] for column in cursor.description], map(list, cursor)
        except UnicodeEncodeError:
            raise BywayError("the SQL is not UTF-8", "write other bytes like x'ff'") from None
        except sqlite3.Error as error:
            connection.set_progress_handler(None, 0)
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_INTERRUPT and time.monotonic() <= due:
                raise KeyboardInterrupt from None  # The handler has swallowed the first one.
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise schema.damaged(graph.path, error) from None
            raise _explained(connection, error, code, seconds) from None


def _explained(
    connection: sqlite3.Connection, error: sqlite3.Error, code: int | None, seconds: float
) -> BywayError:
    if code == sqlite3.SQLITE_INTERRUPT:
        return BywayError(f"the query took over {format_duration(seconds)}", "raise --timeout")
    if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY) or "not authorized" in str(error):
        return BywayError("a query may only read", "for a copy to change, use `gather -o FILE.db`")
    hint = "give one SELECT; `PRAGMA table_info(results)` lists that view's columns"
    if "no such table" in str(error):
        sql = """SELECT name FROM sqlite_master WHERE type IN ('table', 'view')
            UNION SELECT name FROM sqlite_temp_master"""
        hint = f"there are {', '.join(name for (name,) in connection.execute(sql))}"
    return BywayError(f"the query failed: {error}", hint)
