"""Rows by key. Open rows live in memory; closed ones are looked up when they are needed."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from byway.daemon.core.rows import (
    Channel,
    Ending,
    Hosted,
    Ledger,
    Letter,
    Listed,
    Listener,
    Owned,
    Said,
    Ticket,
    Tombstone,
    Written,
)
from byway.protocol.codec import Decoder, encode
from byway.protocol.queries import Match
from byway.protocol.records import Row, Shelf
from byway.protocol.tasks import Checkpoint, Data, Member, Seed, Task

T = TypeVar("T")

MISSES_REMEMBERED_MAX = 8192


class Archive(Protocol):
    """The rows of all earlier steps."""

    def row(self, shelf: Shelf, key: str) -> bytes | None: ...

    def open_rows(self, shelf: Shelf) -> list[tuple[str, bytes]]: ...


class Table(Generic[T]):
    """A change to a row is kept only if the row is `put` in the same step.

    `gc` takes a row with its run. Where `run_of` cannot tell that from the row, `put` is told.
    """

    def __init__(
        self,
        shelf: Shelf,
        row_type: type[T],
        archive: Archive,
        run_of: Callable[[T], str] | None = None,
    ) -> None:
        self._run_of = run_of
        self._runs: dict[str, str] = {}
        self._shelf = shelf
        self._archive = archive
        self._decode = Decoder[T](row_type)
        self._changed: dict[str, T | None] = {}
        self._recent: dict[str, T] = {}  # Closed rows that were used in this step or the last.
        self._missing: set[str] = set()
        self.open = {key: self._decode(body) for key, body in archive.open_rows(shelf)}

    def get(self, key: str) -> T | None:
        if key in self.open:
            return self.open[key]
        if key in self._changed:
            return self._changed[key]
        if key in self._recent or key in self._missing:
            return self._recent.get(key)
        if (body := self._archive.row(self._shelf, key)) is not None:
            self._recent[key] = row = self._decode(body)
            return row
        if len(self._missing) >= MISSES_REMEMBERED_MAX:
            self._missing.clear()
        self._missing.add(key)
        return None

    def forget_lookups(self) -> None:
        self._recent, self._missing = {}, set()

    def put(self, key: str, row: T, *, is_open: bool = False, run: str = "") -> None:
        self._runs[key] = self._run_of(row) if self._run_of else run
        self._changed[key] = row
        if is_open:
            self.open[key] = row
        else:
            self.open.pop(key, None)

    def delete(self, key: str) -> None:
        self._changed[key] = None
        self.open.pop(key, None)

    def drain(self) -> list[Row]:
        if not self._changed:
            self._recent.clear()
            return []
        self._missing.difference_update(self._changed)
        self._recent = {
            key: row
            for key, row in self._changed.items()
            if row is not None and key not in self.open
        }
        rows = [
            Row(self._shelf, key, None)
            if row is None
            else Row(self._shelf, key, encode(row), key in self.open, self._runs[key])
            for key, row in self._changed.items()
        ]
        self._changed, self._runs = {}, {}
        return rows


class Tables:
    def __init__(self, archive: Archive) -> None:
        # By a task's id, or an attempt's:
        self.tasks = Table(Shelf.TASKS, Owned, archive, lambda row: row.definition.run)
        self.attempts = Table(Shelf.ATTEMPTS, Hosted, archive, lambda row: row.definition.run)
        self.endings = Table(Shelf.ENDINGS, Ending, archive, lambda row: row.message.run)
        self.ledgers = Table(Shelf.LEDGERS, Ledger, archive)
        # By such an id and something within it:
        self.counts = Table(Shelf.COUNTS, int, archive)
        self.cells = Table(Shelf.CELLS, Written, archive)
        self.seeds = Table(Shelf.SEEDS, Seed, archive)
        self.items = Table(Shelf.ITEMS, Listed, archive)
        self.checkpoints = Table(Shelf.CHECKPOINTS, Checkpoint, archive)
        # By run, or by run and something within it:
        self.roots = Table(Shelf.ROOTS, Task, archive, lambda row: row.run)
        self.introduced = Table(Shelf.INTRODUCED, bool, archive)
        self.speeches = Table(Shelf.SPEECHES, Said, archive)
        self.holds = Table(Shelf.HOLDS, Data, archive)
        self.tombstones = Table(Shelf.TOMBSTONES, Tombstone, archive)  # Written by `gc`.
        # By nonce:
        self.tickets = Table(Shelf.TICKETS, Ticket, archive, lambda row: row.match.run)
        self.listeners = Table(Shelf.LISTENERS, Listener, archive, lambda row: row.hear.run)
        # By node, or by node and number:
        self.members = Table(Shelf.MEMBERS, Member, archive)
        self.channels = Table(Shelf.CHANNELS, Channel, archive)
        self.outbox = Table(Shelf.OUTBOX, Letter, archive, lambda row: row.run)
        # By user:
        self.latest = Table(Shelf.LATEST, Match, archive)
        self._all: list[Table[Any]] = list(vars(self).values())

    def drain(self) -> list[Row]:
        return [row for table in self._all for row in table.drain()]

    def forget_lookups(self) -> None:
        """The archive has been changed from outside."""
        for table in self._all:
            table.forget_lookups()

    def count(self, key: str, run: str) -> int:
        """1 the first time, 2 the next."""
        number = (self.counts.get(key) or 0) + 1
        self.counts.put(key, number, run=run)
        return number
