"""A gathered run: the one model of which every view, export and plan is a function."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from typing import Any, Literal

import msgpack
import msgspec
from msgspec import Struct
from sqlite_utils import Database

from byway.graph import schema
from byway.graph.views import add_views
from byway.protocol.codec import Decoder
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.limits import TEXT_CHARS_MAX
from byway.protocol.readable import body_as_json
from byway.protocol.records import Direction
from byway.protocol.tasks import State, Task
from byway.protocol.text import printable

REUSED = "reused"
NOT_SEEN = "not seen"

_STATES = {state.value: state for state in State}  # Far quicker than State(text).
_pack_as_text = msgpack.Packer(use_bin_type=False).pack
_decode_task = Decoder[Task](Task)


class Node(Struct, frozen=True):
    id: str
    name: str
    reached: bool  # Its journal was read to the end.
    collected: bool  # But `gc` had taken its records of the run.
    read_at: float | None  # By the wall clock of whoever opened its journal.


class Gap(Struct, frozen=True):
    kind: Literal["unreached", "missing", "unreadable", "collected", "uncopied"]
    node: str | None
    detail: str


class TaskRow(Struct, gc=False):
    id: str
    parent: str | None
    name: str
    key: str | None = None
    command: str = ""
    user: str = ""
    state: State = State.QUEUED
    exit_code: int | None = None
    reason: str | None = None
    error: str | None = None
    node: str | None = None
    owner: str = ""
    submitted: float | None = None
    seconds: float | None = None  # Of the attempt that counts.
    seen: bool = True  # False if no node that was reached knows how it fared.
    reused: str | None = None  # The task of an earlier run whose outcome it took.
    definition: bytes | None = None
    input: str | None = None  # For an item of a batch.
    batch: str | None = None  # For a batch: whether it is over `items` or `nodes`,
    list_whole: bool | None = None  # and whether its list was seen to its end.

    def defined(self) -> Task | None:
        return _decode_task(self.definition) if self.definition else None

    @property
    def shown_name(self) -> str:
        """The items of a batch may share a name, so one is followed by its item."""
        item = printable(self.input or "")[:TEXT_CHARS_MAX]
        return self.name if item in printable(self.name) else f"{self.name}: {item}"

    @property
    def shown_state(self) -> str:
        if self.reused is not None:
            return REUSED
        return self.state.value if self.seen else NOT_SEEN

    @property
    def wrong(self) -> bool:
        """A task that was cancelled is not: that was somebody's wish, or another's fault."""
        return self.state.final and self.state not in (State.SUCCEEDED, State.CANCELLED)

    @property
    def note(self) -> str:
        return _note(self)


class AttemptRow(Struct, gc=False):
    task: str
    number: int
    node: str
    state: State
    started: float | None  # On the same node's clock as `ended`.
    ended: float | None
    exit_code: int | None
    reason: str | None
    error: str | None
    late: State | None  # How it really ended, after its owner had given it up.

    @property
    def seconds(self) -> float | None:
        if self.started is None or self.ended is None:
            return None
        return max(0.0, self.ended - self.started)

    @property
    def note(self) -> str:
        return _note(self)


def _note(end: TaskRow | AttemptRow) -> str:
    """Why it did not succeed."""
    if end.state is State.SUCCEEDED:
        return ""
    cause = end.reason or (f"exit {end.exit_code}" if end.exit_code else "")
    return ": ".join(part for part in (cause, end.error) if part)


class ItemRow(Struct, gc=False):
    """One place in a batch's list."""

    batch: str
    input: str
    task: str | None  # None if it has not become one.
    seen: bool  # False if only records that are out of reach could say whether it has.
    raw: bytes


class CheckpointRow(Struct, gc=False):
    id: str
    task: str
    attempt: int
    node: str
    time: float
    why: str


class DeliveryRow(Struct, gc=False):
    """A task heard a message: an edge from the record `said` to the record `heard`."""

    topic: str
    text: str
    sender: str | None  # None for a person.
    task: str
    attempt: int
    said: str | None  # None if that was in an earlier run, or the run's owner was not read.
    heard: str


class OutputRow(Struct, gc=False):
    """A stream that is not empty, of an attempt that has ended."""

    task: str
    attempt: int  # 0 for an outcome that was reused.
    stream: str
    size: int
    hash: str  # SHA-256, of all of it.
    kept: int = 0  # How many of its last bytes `text` stands for.
    text: str | None = None
    lack: Literal["limit", "unreached"] | None = None  # Why there is no text.


class HandlingRow(Struct, gc=False):
    """A task took a tree of files, or an attempt made one."""

    task: str
    attempt: int  # 0 for what was taken or reused.
    role: Literal["took", "made"]
    tree: str
    count: int | None  # Of its entries. None if it is out of reach or over a limit.


class EntryRow(Struct, gc=False):
    """A regular file in a tree."""

    tree: str
    path: str
    hash: str
    size: int


class RecordRow(Struct, gc=False):
    id: str
    node_id: str
    time: float
    task: str
    attempt: int
    kind: str
    direction: Direction
    peer_id: str | None
    causes: str  # A JSON array of ids.
    inferred: bool  # Rebuilt from the receiver's record, and timed by the receiver's clock.
    raw: bytes


class Names(dict[str, str]):
    """Nodes' names by id. One that nobody could name goes by the start of its id."""

    def __missing__(self, node: str) -> str:
        return short(node)


class Graph:
    def __init__(self, database: Database, path: str = "") -> None:
        self.database = database
        self.path = path
        runs = [run for (run,) in self.select("SELECT id FROM run")]
        if len(runs) != 1:
            raise schema.damaged(path, "it does not name one run")
        self.run: str = runs[0]
        self.nodes = [
            Node(node, name, bool(reached), bool(collected), read_at)
            for node, name, reached, collected, read_at in self.select(
                "SELECT id, name, reached, collected, read_at FROM nodes"
            )
        ]
        self.names = Names((node.id, node.name) for node in self.nodes)
        self.gaps = [Gap(*row) for row in self._rows("gaps", Gap)]

    @classmethod
    def open(cls, path: str) -> "Graph":
        return cls(schema.open_gathered(path), path)

    def close(self) -> None:
        self.database.close()

    def select(self, sql: str, *parameters: object) -> Iterator[Any]:
        try:
            yield from self.database.conn.execute(sql, parameters)
        except sqlite3.DatabaseError as error:
            raise schema.damaged(self.path, error) from None

    def _rows(
        self, table: str, shape: type[Struct], where: str = "1", *parameters: object
    ) -> Iterator[Any]:
        columns = ", ".join(shape.__struct_fields__)
        sql = f"SELECT {columns} FROM {table} WHERE {where} ORDER BY position"
        return self.select(sql, *parameters)

    @property
    def unreached(self) -> list[str]:
        return [gap.node for gap in self.gaps if gap.kind == "unreached" and gap.node]

    @property
    def empty(self) -> bool:
        """Whether there is no sign that the run ever was."""
        signs = self.select("SELECT 1 FROM records UNION ALL SELECT 1 FROM tasks LIMIT 1")
        return not (self.collected or list(signs))

    @property
    def collected(self) -> list[str]:
        return [node.name for node in self.nodes if node.collected]

    @property
    def root(self) -> TaskRow | None:
        return next(self._tasks("id = ?", self.run), None)

    def tasks(self) -> Iterator[TaskRow]:
        """In the order in which they were asked for, so parents come before their children."""
        return self._tasks("1")

    def _tasks(self, where: str, *parameters: object) -> Iterator[TaskRow]:
        for row in self._rows("tasks", TaskRow, where, *parameters):
            task = TaskRow(*row)
            task.state, task.seen = self._state(task.state), bool(task.seen)
            task.list_whole = bool(task.list_whole) if task.batch else None
            yield task

    def attempts(self) -> dict[str, list[AttemptRow]]:
        """By task, and then by number."""
        by_task: dict[str, list[AttemptRow]] = {}
        for row in self._rows("attempts", AttemptRow):
            attempt = AttemptRow(*row)
            attempt.state = self._state(attempt.state)
            attempt.late = self._state(attempt.late) if attempt.late else None
            by_task.setdefault(attempt.task, []).append(attempt)
        return by_task

    def items(self, batch: str) -> Iterator[ItemRow]:
        return (ItemRow(*row) for row in self._rows("items", ItemRow, "batch = ?", batch))

    def unstarted(self) -> Iterator[ItemRow]:
        """The items, of all batches, that are not known to have become tasks."""
        return (ItemRow(*row) for row in self._rows("items", ItemRow, "task IS NULL"))

    def checkpoints(self) -> Iterator[CheckpointRow]:
        return (CheckpointRow(*row) for row in self._rows("checkpoints", CheckpointRow))

    def deliveries(self) -> Iterator[DeliveryRow]:
        return (DeliveryRow(*row) for row in self._rows("deliveries", DeliveryRow))

    def outputs(self, task: str | None = None) -> Iterator[OutputRow]:
        """One task's, or all. Like files, these are only here if contents were gathered."""
        where = ("task = ?", task) if task else ("1",)
        return (OutputRow(*row) for row in self._rows("outputs", OutputRow, *where))

    def handlings(self) -> Iterator[HandlingRow]:
        return (HandlingRow(*row) for row in self._rows("handlings", HandlingRow))

    def listings(self) -> dict[str, list[EntryRow]]:
        """By tree, for those that were listed."""
        listed = self.select("SELECT DISTINCT tree FROM handlings WHERE count IS NOT NULL")
        by_tree: dict[str, list[EntryRow]] = {tree: [] for (tree,) in listed}
        for row in self._rows("entries", EntryRow):
            by_tree.setdefault(row[0], []).append(EntryRow(*row))
        return by_tree

    def _state(self, text: str) -> State:
        try:
            return _STATES[text]
        except KeyError:
            raise schema.damaged(self.path, f"{text!r} is not a state") from None

    def records(self, *kinds: str) -> Iterator[RecordRow]:
        """In causal order: all of them, or those of some kinds."""
        where = f"kind IN ({','.join('?' * len(kinds))})" if kinds else "1"
        return (RecordRow(*row) for row in self._rows("records", RecordRow, where, *kinds))

    def save(self, path: str) -> None:
        """Write a file for people's own SQL. Only that needs indexes, views and JSON bodies."""
        try:
            with closing(copy := schema.create(path)):
                self._copy_rows(path)
                with copy.atomic():
                    for table, column in schema.INDEXES:
                        copy.table(table).create_index([column])
                    add_views(copy.conn)
        except sqlite3.OperationalError as error:
            raise BywayError(f"cannot write {path}: {error}", "make room on its disk") from None
        except sqlite3.DatabaseError as error:
            raise schema.damaged(self.path, error) from None

    def _copy_rows(self, path: str) -> None:
        """Within SQLite, since most of the cost of a row is its way into Python and back."""
        connection = self.database.conn
        connection.create_function("json_body", 1, _json_body)
        with schema.attached(connection, path, "copy"):
            for table, columns in schema.TABLES.items():
                values = ("json_body(raw)" if name == "body" else name for name in columns)
                select = f"SELECT {', '.join(values)} FROM main.{table}"
                connection.execute(f"INSERT INTO copy.{table} {select}")


@lru_cache(1024)  # Both ends of a message have the same body.
def _json_body(raw: bytes) -> str:
    try:
        # The old msgpack format has only text, so this makes text of bytes without a walk.
        body = msgspec.msgpack.decode(_pack_as_text(msgspec.msgpack.decode(raw)))
    except (UnicodeDecodeError, msgspec.DecodeError):  # Which it is depends on the release.
        body = body_as_json(raw)
    return msgspec.json.encode(body).decode()
