"""Mark and sweep for blobs. All of it is slow, and runs in a thread beside everything else.

A blob stays if a run holds it, if a tree that stays has it, or if somebody may be about to name it
in a record, which its mtime shows. Roots go first, so to have a root is always to have the tree.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import trio

from byway.files.blobs import TREE_SUFFIX, Blobs, size_of
from byway.files.home import Home, sync
from byway.files.trees import files_of, pages_of, read_blobs
from byway.journal.inventory import Inventory, Run
from byway.protocol.errors import BywayError
from byway.protocol.tasks import Data

KEY_CHARS = 14  # Of a hash. Marks are small, and two blobs that share one only stay for longer.
_NAME = re.compile(r"[0-9a-f]{64}(\.tree)?")


def _key(data: Data) -> int:
    return int(data.blob[:KEY_CHARS], 16) * 2 + data.tree


class Marks:
    """Counts each blob's holders. A tree or a page that many share is read only once."""

    def __init__(self, home: Home) -> None:
        self._blobs = Blobs(home)
        self._holders = Counter[int]()
        self._page_holders = Counter[int]()  # Apart, since a file may have a page's very bytes.

    def __contains__(self, data: Data) -> bool:
        return _key(data) in self._holders

    def add(self, data: Data) -> list[Data]:
        """Gives the blobs that had no holder until now."""
        return list(self._count(data, +1))

    def drop(self, data: Data) -> list[Data]:
        """Gives the blobs that have no holder any more."""
        return list(self._count(data, -1))

    def _count(self, data: Data, change: int) -> Iterator[Data]:
        trio.from_thread.check_cancelled()
        if not _turns(self._holders, data, change):
            return
        yield data
        for page in self._below(data) if data.tree else ():
            if _turns(self._page_holders, page, change):
                for blob in (page, *self._below(page)):
                    yield from self._count(blob, change)

    def _below(self, data: Data) -> list[Data]:
        try:
            content = b"".join(next(read_blobs([data], self._blobs)))
            return pages_of(content) if data.tree else files_of(content)
        except BywayError:
            return []  # It never came here, or is damaged. Either way nothing can be read by it.


def _turns(holders: Counter[int], data: Data, change: int) -> bool:
    """Count a holder in or out. True if it is the first, or was the last."""
    key = _key(data)
    before = holders[key]
    if before + change > 0:
        holders[key] = before + change
    else:
        holders.pop(key, None)
    return bool(before) != (key in holders)


@dataclass
class Claims:
    """How to tell that a blob which no run holds is about to be named. Times are mtimes."""

    expired: float  # Whoever claimed a blob before this has given up.
    settled: float  # No attempt that is running here is still at work on a claim from before this.
    sizes: set[int]  # Of files in the spool, any of which may have been made a blob already.


@dataclass
class Swept:
    count: int = 0
    freed: int = 0
    left: int = 0
    pending: int = 0  # The part of `left` that no run holds.


def stored(home: Home) -> Iterator[tuple[os.DirEntry[str], Data]]:
    with os.scandir(home.blobs) as entries:
        for entry in entries:
            trio.from_thread.check_cancelled()
            if _NAME.fullmatch(entry.name):
                blob, tree = entry.name.removesuffix(TREE_SUFFIX), entry.name.endswith(TREE_SUFFIX)
                yield entry, Data(size_of(entry.path), blob=blob, tree=tree)


def sweep(
    home: Home, inventory: Inventory, doomed: list[Run], claims: Claims, *, dry_run: bool
) -> Swept:
    """Remove the blobs that only buried runs held, or none. `doomed` runs count as buried."""
    taken = sorted([*inventory.buried_runs(), *doomed], key=lambda run: run.position)
    kept, numbers = Marks(home), {run.number for run in taken}
    for number, data in inventory.all_holds():
        if number not in numbers:
            kept.add(data)
    spent = _spent_claims(home, inventory, taken)
    blobs, swept, promised = Blobs(home), Swept(), Marks(home)

    def goes(entry: os.DirEntry[str], data: Data) -> bool:
        if data in kept or data in promised or (not data.tree and data.size in claims.sizes):
            return False
        since = max(claims.expired, min(spent.get(_key(data), 0.0), claims.settled))
        if dry_run:
            return bool(data.size) and entry.stat().st_mtime <= since
        return blobs.discard(entry.name, since)

    for roots in (True, False):
        for entry, data in stored(home):
            if data.tree != roots:
                continue
            if goes(entry, data):
                swept.count += 1
                swept.freed += data.size
                continue
            swept.left += data.size
            if data not in kept:
                swept.pending += data.size
                if roots:
                    promised.add(data)
        sync(home.blobs)  # No root may come back after a power cut, and find its blobs gone.
    return swept


def _spent_claims(home: Home, inventory: Inventory, taken: list[Run]) -> dict[int, float]:
    """A claim from before a run's last record was that run's own, so it need not be waited out."""
    marks = Marks(home)
    return {
        _key(blob): run.time
        for run in reversed(taken)
        for data in inventory.holds(run)
        for blob in marks.add(data)
    }
