"""A sponsor's copies of its borrowed nodes' journals, in `borrowed/NODE/` of its folder.

A copy is a journal with the node's records and none of its state. It is always a prefix of the
original, and one row in it says how far it goes.
"""

import os
from contextlib import closing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from byway.files.blobs import Blobs, size_of
from byway.files.home import Home, sync
from byway.files.removal import remove_tree
from byway.journal.inventory import Inventory
from byway.journal.reader import Reader
from byway.journal.writer import Journal, Life
from byway.protocol.codec import Decoder, Plain, encode
from byway.protocol.errors import BywayError
from byway.protocol.growth import Tail
from byway.protocol.queries import Page
from byway.protocol.records import Row, Shelf, hold_key
from byway.protocol.tasks import Data, Member
from byway.protocol.versions import RELEASE

_EXTENT_KEY = "extent"


class Extent(Plain):
    position: int = 0  # In the original.
    read_at: float = 0.0
    open_runs: list[str] | None = None  # None if the original went on past that position.
    final: bool = False  # The node wrote nothing after that.


class Debt(NamedTuple):
    """A blob that a copied record names, and that has yet to come."""

    run: str
    data: Data

    def row(self) -> Row:
        """As the sponsor's journal has it for good, and a copy until it is paid."""
        return Row(Shelf.HOLDS, hold_key(self.run, self.data), encode(self.data), run=self.run)


_decode_data = Decoder[Data](Data)
_decode_extent = Decoder[Extent](Extent)


def copy_path(home: Home, node: str) -> str:
    return Home(f"{home.borrowed}/{node}").journal


def copied_activity(home: Home, node: str, run: str) -> tuple[float, set[str]]:
    """When the node last wrote a record of the run, and who else took part with it."""
    with suppress(BywayError), closing(Inventory(copy_path(home, node))) as copy:
        for found in copy.named([run]):
            return found.time, copy.peers(found)
    return 0.0, set()


def discard_copies(home: Home, inventory: Inventory, gone: set[str]) -> int:
    """Those of these nodes that hold no run which `gc` has left. Gives the bytes freed."""
    if not (gone := {node for node in gone if os.path.exists(copy_path(home, node))}):
        return 0
    freed = 0
    for node in sorted(gone - inventory.copied_nodes()):
        freed += size_of(copy_path(home, node))
        remove_tree(os.path.dirname(copy_path(home, node)))
    return freed


def _extent(reader: Reader) -> Extent:
    row = reader.row(Shelf.COPIES, _EXTENT_KEY)
    return _decode_extent(row) if row else Extent()


def read_copy(home: Home, node: str, run: str, after: int) -> Page:
    with closing(Reader(copy_path(home, node))) as reader, reader.snapshot():
        page, extent = reader.page(run, after), _extent(reader)
        owed = [] if page.more else reader.rows_starting(Shelf.HOLDS, f"{run}/", -1)
    blobs = Blobs(home)  # One that it owes may have come as a result, all the same.
    page.uncopied = sum(size_of(blobs.path(data)) != data.size for data in map(_decode_data, owed))
    page.read_at = extent.read_at
    if not extent.final:
        page.ending = "open" if extent.open_runs is None or run in extent.open_runs else "closed"
    return page


class Copy:
    """Every method waits for the disk, so it is meant for threads, one at a time."""

    def __init__(self, home: Home, node: str, name: str) -> None:
        path = copy_path(home, node)
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        sync(home.borrowed)
        self._journal = Journal(path)
        self._journal.commit([], [], Life("copy", node, name, "", "", 0.0, 0.0, 0.0, RELEASE))
        self._reader = Reader(path)
        self.extent = _extent(self._reader)

    def close(self) -> None:
        self._reader.close()
        self._journal.close()

    def extend(self, tail: Tail, debts: list[Debt]) -> None:
        extent = Extent(tail.position, tail.read_at, tail.open_runs, tail.final)
        rows = [Row(Shelf.COPIES, _EXTENT_KEY, encode(extent))]
        rows += (replace(debt.row(), open=True) for debt in debts)
        for node, name in tail.names.items():
            rows.append(Row(Shelf.MEMBERS, node, encode(Member(node, name, epoch="")), open=True))
        self._journal.commit(tail.records, rows, None)
        self.extent = extent

    def debts(self) -> list[Debt]:
        rows = self._reader.open_rows(Shelf.HOLDS)
        return [Debt(key.partition("/")[0], _decode_data(body)) for key, body in rows]

    def pay(self, debts: list[Debt]) -> None:
        self._journal.commit([], [replace(debt.row(), body=None) for debt in debts], None)
