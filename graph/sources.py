"""Where records are read: journals here or over ssh, gathered files, and nodes through a daemon.

A source that is read again goes on from where it stopped.
"""

import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import msgspec

from byway.client.calls import expect, on_every_node
from byway.client.connection import Connection, NoDaemon
from byway.files.home import Home, user_name
from byway.graph import schema
from byway.graph.model import Graph, RecordRow
from byway.graph.pile import split_id
from byway.journal.reader import Reader
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.operating import PeerReport
from byway.protocol.queries import Match, Page, ReadRecords
from byway.protocol.records import Record, Shelf
from byway.protocol.requests import Ask

if TYPE_CHECKING:
    from byway.graph.distant import DistantReader

RECORDS_AT_ONCE_MAX = 2000

_decode_match = Decoder[Match](Match)
_decode_causes = msgspec.json.Decoder(list[str]).decode

# Called with a node's id, some of its records and the names that it knows, from any thread.
Sink = Callable[[str, list[Record], dict[str, str]], None]


class Source(Protocol):
    reached: set[str]  # The nodes whose records it has given to the end.
    collected: set[str]  # Those on which `gc` has taken the run.
    read_at: dict[str, float]  # When each was last read.

    def read(self, run: str, sink: Sink) -> None: ...


class JournalFile:
    def __init__(self, reader: "Reader | DistantReader") -> None:
        self.reached: set[str] = set()
        self.collected: set[str] = set()
        self.read_at: dict[str, float] = {}
        self.reader = reader
        self._node, _ = self.reader.identity()
        self._position = 0

    def close(self) -> None:
        self.reader.close()

    def runs(self, prefix: str) -> list[str]:
        return self.reader.runs(prefix)

    def latest(self) -> str | None:
        """The run that `last` stands for there."""
        if isinstance(self.reader, Reader):
            row = self.reader.row(Shelf.LATEST, user_name(os.getuid()))
        else:
            row = self.reader.latest
        return _decode_match(row).run if row else None

    def read(self, run: str, sink: Sink) -> None:
        more = True
        while more:
            page = self.reader.page(run, self._position)
            sink(self._node, page.records, page.names)
            self._position, more = page.position, page.more
            self.read_at[self._node] = page.read_at
            if page.collected:
                self.collected = {self._node}
        self.reached = {self._node}


class GatheredFile:
    """Gives what its own sources gave. What was inferred from that is inferred afresh."""

    def __init__(self, path: str) -> None:
        self.reached: set[str] = set()
        self.collected: set[str] = set()
        self.read_at: dict[str, float] = {}
        self.graph = Graph.open(path)
        self._unread = True
        self.run = self.graph.run

    def close(self) -> None:
        self.graph.close()

    def runs(self, prefix: str) -> list[str]:
        return [self.run] if self.run.startswith(prefix) else []

    def read(self, run: str, sink: Sink) -> None:
        if run != self.run or not self._unread:
            return
        self._unread = False
        sink("", [], self.graph.names)
        rows = (row for row in self.graph.records() if not row.inferred)
        while batch := list(itertools.islice(rows, RECORDS_AT_ONCE_MAX)):
            by_node: dict[str, list[Record]] = {}
            for row in batch:
                by_node.setdefault(row.node_id, []).append(self._record(row))
            for node, records in by_node.items():
                sink(node, records, {})
        self.reached = {node.id for node in self.graph.nodes if node.reached}
        self.collected = {node.id for node in self.graph.nodes if node.collected}
        self.read_at = {node.id: node.read_at for node in self.graph.nodes if node.read_at}

    def _record(self, row: RecordRow) -> Record:
        try:
            causes = _decode_causes(row.causes)
        except msgspec.DecodeError as error:
            raise schema.damaged(self.graph.path, error) from None
        life, sequence = split_id(row.id)
        return Record(
            life,
            sequence,
            self.run,
            row.task,
            row.attempt,
            row.kind,
            row.direction,
            row.peer_id,
            causes,
            row.time,
            row.raw,
        )


File = JournalFile | GatheredFile


def open_file(path: str) -> File:
    """A node's folder, a journal, a gathered file, or the node of a host that ssh reaches."""
    if path.startswith("ssh://"):
        from byway.graph.distant import DistantReader

        return JournalFile(DistantReader(path))
    if os.path.isdir(path):
        return JournalFile(Reader(Home(path).journal))
    if schema.application_of(path) == schema.APPLICATION_ID:
        return GatheredFile(path)
    return JournalFile(Reader(path))


class Cluster:
    """All the nodes that the local daemon knows, asked at once."""

    def __init__(self, home: Home) -> None:
        self.reached: set[str] = set()
        self.collected: set[str] = set()
        self.read_at: dict[str, float] = {}
        self._home = home
        self._positions: dict[str, int] = {}
        self._failed: set[str] = set()  # Not asked again: that would double the wait for them.

    def read(self, run: str, sink: Sink) -> None:
        def visit(connection: Connection, peer: PeerReport) -> bool:
            def ask(after: int) -> None:
                connection.send_payload(encode(Ask(peer.id, ReadRecords(run, after))))

            if peer.id in self._failed:
                return False
            try:
                ask(self._positions.get(peer.id, 0))
                while True:
                    page = expect(connection, Page)
                    if page.more:
                        ask(page.position)  # The node reads that one while we take in this.
                    sink(peer.id, page.records, page.names)
                    self._positions[peer.id] = page.position
                    self.read_at[peer.id] = page.read_at
                    if page.collected:
                        self.collected.add(peer.id)
                    if not page.more:
                        return True
            except NoDaemon:
                raise
            except BywayError:
                return False  # Down, or unable to read its journal: a gap either way.

        answers = on_every_node(self._home, visit)
        sink("", [], {peer.id: peer.name for peer, _ in answers})
        self.reached = {peer.id for peer, whole in answers if whole}
        self._failed.update(peer.id for peer, whole in answers if not whole)
