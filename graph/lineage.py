"""The files that each task took and made, and who made what it took, for the traces.

Files are the same if their content is. Whether one was made before it was taken comes from the
order of the records, never from clocks.
"""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct

from byway.graph.model import EntryRow, Graph
from byway.protocol.text import clip, printable

FILES_EACH_MAX = 8  # Of one task's, in each role. Those that pass between tasks come first.
PATH_CHARS_MAX = 100

_SELECT_ASKED = "SELECT task, min(position) FROM records GROUP BY task"
_SELECT_ENDED = """SELECT task, attempt, min(position) FROM records
    WHERE kind IN ('result', 'settle') GROUP BY task, attempt"""


class Origin(Struct, frozen=True, gc=False):
    task: str
    attempt: int  # 0 if its outcome was reused.


class Lineage:
    def __init__(self, graph: Graph) -> None:
        handlings, listings = list(graph.handlings()), graph.listings()
        self._took = {row.task: row.tree for row in handlings if row.role == "took"}
        self._made = {Origin(r.task, r.attempt): r.tree for r in handlings if r.role == "made"}

        def hashes(trees: set[str]) -> set[str]:
            """Empty files are all alike, so they link nothing."""
            return {file.hash for tree in trees for file in listings.get(tree, []) if file.size}

        passed = hashes(set(self._took.values())) & hashes(set(self._made.values()))
        self._counts = {tree: len(files) for tree, files in listings.items()}
        self._files = {
            tree: sorted(files, key=lambda file: file.hash not in passed)[:FILES_EACH_MAX]
            for tree, files in listings.items()
        }
        self._asked: dict[str, int] = dict(graph.select(_SELECT_ASKED)) if passed else {}
        self._makers: dict[str, list[tuple[int, Origin]]] = {}  # By hash, in the order of ending.
        ended = graph.select(_SELECT_ENDED) if passed else []
        wanted = {file.hash for tree in self._took.values() for file in self._files.get(tree, [])}
        wanted &= passed
        offered = {
            tree: [file.hash for file in listings.get(tree, []) if file.hash in wanted]
            for tree in set(self._made.values())
        }
        for task, attempt, position in sorted(ended, key=lambda row: row[2]):
            origin = Origin(task, attempt)
            for content in offered.get(self._made.get(origin, ""), []):
                self._makers.setdefault(content, []).append((position, origin))

    def took(self, task: str) -> list[str]:
        return list(self._lines(self._took.get(task)))

    def made(self, task: str, attempt: int) -> list[str]:
        return list(self._lines(self._made.get(Origin(task, attempt))))

    def _lines(self, tree: str | None) -> Iterator[str]:
        """As `sha256sum` prints them."""
        if tree is None:
            return
        if tree not in self._files:
            yield "… not listed"
            return
        yield from (f"{file.hash}  {_path(file)}" for file in self._files[tree])
        if more := self._counts[tree] - len(self._files[tree]):
            yield f"… {more:,} more"

    def origins(self, task: str) -> dict[Origin, str]:
        """For each file that it took, the last attempt to make that before, with the path."""
        found: dict[Origin, str] = {}
        for file in self._files.get(self._took.get(task, ""), []):
            makers = self._makers.get(file.hash, [])
            if earlier := bisect_left(makers, self._asked.get(task, 0), key=lambda pair: pair[0]):
                found.setdefault(makers[earlier - 1][1], _path(file))
        return found


def _path(file: EntryRow) -> str:
    return clip(printable(file.path), PATH_CHARS_MAX)
