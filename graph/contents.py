"""What records only name by hash: tasks' output, and the files that they took and made.

Every stream and every tree gets a row. Its content follows if it is in reach and there is room,
and the room goes first to what went wrong.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from byway.files.trees import read_entries
from byway.graph import schema
from byway.graph.model import EntryRow, Graph, HandlingRow, OutputRow
from byway.graph.stores import Manifests, Stores
from byway.protocol.codec import Decoder
from byway.protocol.errors import BywayError
from byway.protocol.ids import content_digest
from byway.protocol.messages import Result
from byway.protocol.queries import Stream
from byway.protocol.records import Settle, decode_body
from byway.protocol.tasks import NO_DATA, Data, Outcome
from byway.protocol.trees import Entry, Kind

STREAM_BYTES_MAX = 16 << 10  # Of a longer stream, the end is kept.
OUTPUT_BYTES_MAX = 16 << 20  # In all.
TREES_MAX = 20_000  # Different ones. Later ones are not listed,
ENTRIES_MAX = 200_000  # and nor is one that would take all listings over this.

_STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_EMPTY_HASH = hashlib.sha256().hexdigest()
_CHANGED = b"new/"


class _Ending(Struct, gc=False):
    task: str
    attempt: int
    outcome: Outcome
    holders: tuple[str, ...]


class _Sent(Struct, gc=False):
    files: list[Data] = []


class _Taker(Struct, gc=False):
    """What is needed of a task's definition."""

    owner: str
    spec: _Sent


_decode_taker = Decoder[_Taker](_Taker)


def add_contents(graph: Graph, stores: Stores, earlier: Sequence[Graph] = ()) -> None:
    """`earlier` are gathered files, which may hold what no node has any longer."""
    makers: list[_Ending] = []

    def endings() -> Iterator[_Ending]:
        for ending in _endings(graph):
            if ending.outcome.files.blob or ending.outcome.changes.blob:
                makers.append(ending)
            yield ending

    with schema.writing(database := graph.database):
        schema.insert_structs(database, "outputs", OutputRow, _outputs(endings(), stores, earlier))
        trees = _Trees(graph, stores, earlier)
        schema.insert_structs(database, "handlings", HandlingRow, trees.made(makers))
        schema.insert_structs(database, "handlings", HandlingRow, trees.taken())


def _endings(graph: Graph) -> Iterator[_Ending]:
    """Each attempt's outcome, and each that was reused. Tasks that had trouble come first."""
    seen: set[tuple[str, int]] = set()
    troubled = """task IN (SELECT id FROM tasks WHERE state != 'succeeded'
        UNION SELECT task FROM attempts WHERE state != 'succeeded')"""
    for where in (troubled, f"NOT {troubled}"):
        sql = f"""SELECT task, attempt * (kind = 'result'), node_id, peer_id, raw FROM records
            WHERE (kind = 'result' OR kind = 'settle'
                AND task IN (SELECT id FROM tasks WHERE reused IS NOT NULL)) AND {where}"""
        for task, attempt, node, peer, raw in graph.select(f"{sql} ORDER BY position"):
            if (task, attempt) not in seen:
                seen.add((task, attempt))
                body = decode_body(raw)
                assert isinstance(body, Result | Settle)
                yield _Ending(task, attempt, body.outcome, (peer, node) if peer else (node,))


def _outputs(
    endings: Iterable[_Ending], stores: Stores, earlier: Sequence[Graph]
) -> Iterator[OutputRow]:
    known = {row.hash: row for old in earlier for row in old.outputs() if row.kept}
    room = OUTPUT_BYTES_MAX
    for ending in endings:
        for stream in _STREAMS:
            data: Data = getattr(ending.outcome, stream)
            if not data.size:
                continue
            digest = data.blob or hashlib.sha256(data.inline).hexdigest()
            row = OutputRow(ending.task, ending.attempt, stream, data.size, digest)
            if min(data.size, STREAM_BYTES_MAX) > room:
                row.lack = "limit"
            elif digest in known:
                row.kept, row.text = known[digest].kept, known[digest].text
            else:
                _read_end(row, data, stores, ending.holders)
            room -= row.kept
            yield row


def _read_end(row: OutputRow, data: Data, stores: Stores, holders: Iterable[str]) -> None:
    offset = max(0, data.size - STREAM_BYTES_MAX)
    try:
        end = stores.read(data, offset, holders)
    except BywayError:
        row.lack = "unreached"
        return
    if offset:  # The cut may have gone through a character.
        end = end[:3].lstrip(_CONTINUATION_BYTES) + end[3:]
    row.kept, row.text = len(end), end.decode(errors="backslashreplace")


class _Trees:
    """Lists each tree once, however many tasks took it."""

    def __init__(self, graph: Graph, stores: Stores, earlier: Sequence[Graph]) -> None:
        self._graph = graph
        self._stores = stores
        self._known = {tree: rows for old in earlier for tree, rows in old.listings().items()}
        self._counts: dict[str, int | None] = {}
        self._room = ENTRIES_MAX

    def made(self, endings: Iterable[_Ending]) -> Iterator[HandlingRow]:
        for ending in endings:
            tree = self._list([ending.outcome.files], ending.outcome.changes, ending.holders)
            yield self._row(ending.task, ending.attempt, "made", tree)

    def taken(self) -> Iterator[HandlingRow]:
        ids = {node.name: node.id for node in self._graph.nodes}
        sql = "SELECT id, node, definition FROM tasks WHERE definition NOT NULL ORDER BY position"
        for task, node, raw in self._graph.select(sql):
            if (taker := _decode_taker(raw)).spec.files:
                holders = [taker.owner, *filter(None, [ids.get(node or "")])]
                tree = self._list(taker.spec.files, NO_DATA, holders)
                yield self._row(task, 0, "took", tree)

    def _row(
        self, task: str, attempt: int, role: Literal["took", "made"], tree: str
    ) -> HandlingRow:
        return HandlingRow(task, attempt, role, tree, self._counts[tree])

    def _list(self, layers: list[Data], changes: Data, holders: Sequence[str]) -> str:
        tree = content_digest(changes.blob, *(layer.blob for layer in layers))
        if tree in self._counts:
            return tree
        rows = self._known.get(tree)
        if rows is None and self._room and len(self._counts) < TREES_MAX:
            rows = _read_tree(tree, layers, changes, Manifests(self._stores, holders))
        if rows is None or len(rows) > self._room:
            self._counts[tree] = None
        else:
            schema.insert_structs(self._graph.database, "entries", EntryRow, rows)
            self._counts[tree] = len(rows)
            self._room -= len(rows)
        return tree


def _read_tree(
    tree: str, layers: list[Data], changes: Data, source: Manifests
) -> list[EntryRow] | None:
    try:
        entries: dict[bytes, Entry] = {
            entry.path.removeprefix(_CHANGED): entry
            for entry in read_entries([changes], source)
            if entry.path.startswith(_CHANGED)
        }
        entries.update((entry.path, entry) for entry in read_entries(layers, source))
    except BywayError:
        return None
    return [
        EntryRow(
            tree,
            path.decode(errors="backslashreplace"),
            entry.content.blob or _EMPTY_HASH,
            entry.content.size,
        )
        for path, entry in sorted(entries.items())
        if entry.kind is Kind.FILE
    ]
