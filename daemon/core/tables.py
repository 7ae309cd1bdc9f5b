"""Rows by key. Open rows live in memory; closed ones are looked up when they are needed."""

from typing import Any, Generic, Protocol, TypeVar

from byway.daemon.core.rows import Channel, Ending, Hosted, Letter, Owned, Ticket, Written
from byway.protocol.codec import Decoder, encode
from byway.protocol.queries import Match
from byway.protocol.records import Row, Shelf
from byway.protocol.tasks import Member, Seed, Task

T = TypeVar("T")


class Archive(Protocol):
    """The rows of all earlier steps."""

    def row(self, shelf: Shelf, key: str) -> bytes | None: ...

    def open_rows(self, shelf: Shelf) -> list[tuple[str, bytes]]: ...


class Table(Generic[T]):
    """A change to a row is kept only if the row is `put` in the same step."""

    def __init__(self, shelf: Shelf, row_type: type[T], archive: Archive) -> None:
        self._shelf = shelf
        self._archive = archive
        self._decode = Decoder[T](row_type)
        self._changed: dict[str, T | None] = {}
        self.open = {key: self._decode(body) for key, body in archive.open_rows(shelf)}

    def get(self, key: str) -> T | None:
        if key in self.open:
            return self.open[key]
        if key in self._changed:
            return self._changed[key]
        body = self._archive.row(self._shelf, key)
        return None if body is None else self._decode(body)

    def put(self, key: str, row: T, *, is_open: bool = False) -> None:
        self._changed[key] = row
        if is_open:
            self.open[key] = row
        else:
            self.open.pop(key, None)

    def delete(self, key: str) -> None:
        self._changed[key] = None
        self.open.pop(key, None)

    def drain(self) -> list[Row]:
        changed, self._changed = self._changed, {}
        return [
            Row(self._shelf, key, None if row is None else encode(row), key in self.open)
            for key, row in changed.items()
        ]


class Tables:
    def __init__(self, archive: Archive) -> None:
        self.tasks = Table(Shelf.TASKS, Owned, archive)  # By task id.
        self.attempts = Table(Shelf.ATTEMPTS, Hosted, archive)  # By attempt id.
        self.roots = Table(Shelf.ROOTS, Task, archive)  # By run, for those owned elsewhere.
        self.introduced = Table(Shelf.INTRODUCED, bool, archive)  # By run/node.
        self.tickets = Table(Shelf.TICKETS, Ticket, archive)  # By nonce.
        self.counts = Table(Shelf.COUNTS, int, archive)  # By attempt/request, or task/limit.
        self.cells = Table(Shelf.CELLS, Written, archive)  # By task/key.
        self.seeds = Table(Shelf.SEEDS, Seed, archive)  # By task/order/key.
        self.endings = Table(Shelf.ENDINGS, Ending, archive)  # By task id.
        self.members = Table(Shelf.MEMBERS, Member, archive)  # By node id.
        self.channels = Table(Shelf.CHANNELS, Channel, archive)  # By node id.
        self.outbox = Table(Shelf.OUTBOX, Letter, archive)  # By node/number.
        self.latest = Table(Shelf.LATEST, Match, archive)  # By user.
        self._all: list[Table[Any]] = list(vars(self).values())

    def drain(self) -> list[Row]:
        return [row for table in self._all for row in table.drain()]
