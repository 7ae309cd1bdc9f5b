"""What `gc` needs to know of a journal: its runs, their sizes, and the blobs that they hold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from byway.journal.reader import OPEN_RUNS, Reader
from byway.protocol.codec import Decoder
from byway.protocol.tasks import Data

ROWS_AT_ONCE_MAX = 4096  # In one snapshot, for whose length the WAL cannot be recycled.
YOUNG_RUNS_ENOUGH = 256  # In a row, to show that the later ones are young too.
ROW_OVERHEAD_BYTES = 150  # About what a row's other columns and its indexes take.
SLACK_BYTES_MAX = 1 << 20  # Of free pages, which are left for new rows to use.

# Of a row of `runs`:
LATEST_POSITION = "(SELECT coalesce(max(position), 0) FROM records WHERE run = number)"
_BEGAN = "(SELECT time FROM records WHERE run = number ORDER BY position LIMIT 1)"
_COLUMNS = f"""number, coalesce(id, ''), {LATEST_POSITION},
    coalesce((SELECT time FROM records WHERE position = {LATEST_POSITION}), 0),
    number IN ({OPEN_RUNS})"""

_decode_data = Decoder[Data](Data)


class Run(NamedTuple):
    number: int
    id: str  # Empty once it is buried.
    position: int  # Of its latest record,
    time: float  # and when that was written.
    open: bool


class Inventory(Reader):
    """Slow on a large journal, so it is meant for threads, one at a time."""

    def _paged(self, key: str, columns: str, rows: str, *parameters: object) -> Iterator[Any]:
        sql = f"SELECT {key}, {columns} FROM {rows} AND {key} > ? ORDER BY {key} LIMIT ?"
        after = 0
        while page := list(self._select(sql, *parameters, after, ROWS_AT_ONCE_MAX)):
            after = page[-1][0]
            yield from (row[1:] for row in page)

    def all_runs(self) -> list[Run]:
        """Buried ones too, and the one that has been idle for longest first."""
        runs = map(Run._make, self._paged("number", _COLUMNS, "runs WHERE TRUE"))
        return sorted(runs, key=lambda run: run.position)

    def early_runs(self, cutoff: float, now: float) -> list[Run]:
        """Like `all_runs`, but it may leave out those that began between these two times.

        Runs are numbered as they begin, so it stops at the first whole page of such runs.
        """
        sql = f"""SELECT {_COLUMNS}, coalesce({_BEGAN} BETWEEN ? AND ?, FALSE)
            FROM runs WHERE number > ? ORDER BY number LIMIT ?"""
        runs: list[Run] = []
        while True:
            after = runs[-1].number if runs else 0
            page = list(self._select(sql, cutoff, now, after, YOUNG_RUNS_ENOUGH))
            runs += (Run._make(row[:-1]) for row in page)
            if all(young for *_, young in page):
                return sorted(runs, key=lambda run: run.position)

    def buried_runs(self) -> list[Run]:
        return list(map(Run._make, self._paged("number", _COLUMNS, "runs WHERE id IS NULL")))

    def all_holds(self) -> Iterator[tuple[int, Data]]:
        """Each with its run's number, whether or not that is buried. Most runs have none."""
        rows = "FROM state INDEXED BY state_holds WHERE shelf = 'holds' AND run"
        within = f"SELECT run, position, body {rows} = ? AND position > ? ORDER BY position LIMIT ?"
        beyond = f"SELECT run, position, body {rows} > ? ORDER BY run, position LIMIT ?"
        run = position = 0
        while page := (
            list(self._select(within, run, position, ROWS_AT_ONCE_MAX))
            or list(self._select(beyond, run, ROWS_AT_ONCE_MAX))
        ):
            run, position, _ = page[-1]
            yield from ((number, _decode_data(body)) for number, _, body in page)

    def named(self, ids: list[str]) -> list[Run]:
        sql = f"SELECT {_COLUMNS} FROM runs WHERE id IN ({', '.join('?' * len(ids))})"
        return list(map(Run._make, self._select(sql, *ids)))

    def peers(self, run: Run) -> set[str]:
        """Those that took part. An end is announced to everyone, so hearing of it is not that."""
        rows = "records WHERE run = ? AND peer NOT NULL AND (kind, direction) != ('ended', 'out')"
        return {peer for (peer,) in self._paged("position", "peer", rows, run.number)}

    def copied_nodes(self) -> set[str]:
        sql = "SELECT DISTINCT body FROM state WHERE shelf = 'copies'"
        return {node.decode() for (node,) in self._select(sql)}

    def began(self, run: Run) -> bool:
        """Whether it is more than a request that was refused, whose key is still free."""
        sql = """SELECT 1 FROM records
            WHERE run = ? AND kind NOT IN ('request', 'submit', 'refuse') LIMIT 1"""
        return bool(list(self._select(sql, run.number)))

    def holds(self, run: Run) -> Iterator[Data]:
        rows = "state INDEXED BY state_holds WHERE run = ? AND shelf = 'holds'"
        return (_decode_data(body) for (body,) in self._paged("position", "body", rows, run.number))

    def size_of(self, run: Run) -> int:
        """Roughly the bytes that it takes in the journal."""
        return sum(
            size + ROW_OVERHEAD_BYTES
            for rows in ("records WHERE run = ?", "state WHERE run = ?")
            for (size,) in self._paged("position", "length(body)", rows, run.number)
        )

    def size(self) -> int:
        """Of the whole journal, less its WAL and its free pages."""
        sql = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        ((size,),) = self._select(sql)
        return int(size)

    def needs_purge(self) -> bool:
        sql = """SELECT EXISTS (SELECT 1 FROM runs WHERE id IS NULL)
            OR freelist_count * page_size > ? FROM pragma_freelist_count, pragma_page_size"""
        return list(self._select(sql, SLACK_BYTES_MAX)) == [(1,)]
