"""What records only name by hash: tasks' output, and the files that they took and made.

Every stream and every tree gets a row. Its content follows if it is in reach and there is room,
and the room goes first to what went wrong.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from byway.files.trees import read_entries
from byway.graph import schema
from byway.graph.model import EntryRow, Graph, HandlingRow, OutputRow
from byway.graph.stores import Manifests, Stores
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


def add_contents(graph: Graph, stores: Stores, earlier: Sequence[Graph] = ()) -> None:
    """`earlier` are gathered files, which may hold what no node has any longer."""
    with schema.writing(graph.database):
        _insert(graph, "outputs", OutputRow, _outputs(graph, stores, earlier))
        trees = _Trees(graph, stores, earlier)
        _insert(graph, "handlings", HandlingRow, trees.made())
        _insert(graph, "handlings", HandlingRow, trees.taken())


def _insert(graph: Graph, table: str, shape: type[Struct], rows: Iterable[Struct]) -> None:
    statement = schema.insert_statement(table, shape.__struct_fields__)
    for row in rows:
        graph.database.conn.execute(statement, astuple(row))


def _endings(graph: Graph) -> Iterator[_Ending]:
    """Each attempt's outcome, and each that was reused. Tasks that had trouble come first."""
    seen: set[tuple[str, int]] = set()
    troubled = """task IN (SELECT id FROM tasks WHERE state != 'succeeded'
        UNION SELECT task FROM attempts WHERE state != 'succeeded')"""
    for where in (troubled, f"NOT {troubled}"):
        sql = f"""SELECT node_id, peer_id, raw FROM records WHERE {where} AND (kind = 'result'
            OR kind = 'settle' AND task IN (SELECT id FROM tasks WHERE reused IS NOT NULL))"""
        for node, peer, raw in graph.select(f"{sql} ORDER BY position"):
            body = decode_body(raw)
            assert isinstance(body, Result | Settle)
            attempt = body.attempt if isinstance(body, Result) else 0
            if (body.task, attempt) not in seen:
                seen.add((body.task, attempt))
                holders = (peer, node) if peer else (node,)
                yield _Ending(body.task, attempt, body.outcome, holders)


def _outputs(graph: Graph, stores: Stores, earlier: Sequence[Graph]) -> Iterator[OutputRow]:
    known = {row.hash: row for old in earlier for row in old.outputs() if row.kept}
    room = OUTPUT_BYTES_MAX
    for ending in _endings(graph):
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

    def made(self) -> Iterator[HandlingRow]:
        for ending in _endings(self._graph):
            outcome = ending.outcome
            if outcome.files.blob or outcome.changes.blob:
                tree = self._list([outcome.files], outcome.changes, ending.holders)
                yield self._row(ending.task, ending.attempt, "made", tree)

    def taken(self) -> Iterator[HandlingRow]:
        ids = {node.name: node.id for node in self._graph.nodes}
        for task in self._graph.tasks():
            if (definition := task.defined()) and definition.spec.files:
                holders = [definition.owner, *filter(None, [ids.get(task.node or "")])]
                tree = self._list(definition.spec.files, NO_DATA, holders)
                yield self._row(task.id, 0, "took", tree)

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
            _insert(self._graph, "entries", EntryRow, rows)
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
