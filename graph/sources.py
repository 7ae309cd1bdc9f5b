"""Where records are read: journals here or over ssh, gathered files, and nodes through a daemon.

A source that is read again goes on from where it stopped.
"""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from byway.client.calls import call, expect, on_every_node
from byway.client.connection import Connection, NoDaemon
from byway.files.home import Home, user_name
from byway.graph import schema
from byway.graph.model import Gap, Graph, RecordRow
from byway.graph.pile import split_id
from byway.journal.copies import read_copy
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


class CutOff(NamedTuple):
    """A sponsor's copy of a borrowed node's journal, which the node did not get to hand over."""

    sponsor: str
    at: float
    closed: bool  # By then the node had nothing of the run open.


class Source(ABC):
    def __init__(self) -> None:
        self.reached: set[str] = set()  # The nodes whose records it has given to the end.
        self.collected: set[str] = set()  # Those on which `gc` has taken the run.
        self.read_at: dict[str, float] = {}  # When each was last read.
        self.sponsors: dict[str, str] = {}  # Of the nodes for which it has read a copy.
        self.cut_off: dict[str, CutOff] = {}
        self.uncopied: dict[str, Gap] = {}
        self._positions: dict[tuple[str, str], int] = {}

    @abstractmethod
    def read(self, run: str, sink: Sink) -> None: ...

    def _take(self, node: str, keeper: str, page: Page, sink: Sink) -> None:
        """A page of a node's journal, which lies at `keeper`."""
        sink(node, page.records, page.names)
        self._positions[node, keeper] = page.position
        self.read_at[node] = page.read_at
        if page.collected:
            self.collected.add(node)

    def _read_on(self, node: str, keeper: str, read: Callable[[int], Page], sink: Sink) -> Page:
        """To the end. Gives the last page."""
        while True:
            page = read(self._positions.get((node, keeper), 0))
            self._take(node, keeper, page, sink)
            if not page.more:
                return page

    def _read_copy(self, node: str, sponsor: str, read: Callable[[int], Page], sink: Sink) -> None:
        page = self._read_on(node, sponsor, read, sink)
        self.sponsors[node] = sponsor
        self.uncopied.pop(node, None)
        if page.uncopied:
            name, count = page.names[node], f"{page.uncopied:,}"
            detail = f"{name} was borrowed, and its sponsor lacks {count} of its outputs and files"
            self.uncopied[node] = Gap("uncopied", name, detail)
        if page.ending == "whole":
            self.reached.add(node)
        else:
            self.cut_off[node] = CutOff(sponsor, page.read_at, page.ending == "closed")


class JournalFile(Source):
    def __init__(self, reader: "Reader | DistantReader") -> None:
        super().__init__()
        self.reader = reader
        self._node, _ = self.reader.identity()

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
        node = self._node
        page = self._read_on(node, node, partial(self.reader.page, run), sink)
        self.reached.add(node)
        if isinstance(self.reader, Reader):
            home = Home(os.path.dirname(self.reader.path))
            for borrowed in page.copies:
                with suppress(BywayError):  # A journal that was taken out of its folder has none.
                    self._read_copy(borrowed, node, partial(read_copy, home, borrowed, run), sink)


class GatheredFile(Source):
    """Gives what its own sources gave. What was inferred from that is inferred afresh."""

    def __init__(self, path: str) -> None:
        super().__init__()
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
        ids = {node.name: node.id for node in self.graph.nodes}
        for gap in self.graph.gaps:
            if gap.kind == "uncopied" and gap.node in ids:
                self.uncopied[ids[gap.node]] = gap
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


class Cluster(Source):
    """All the nodes that the local daemon knows, asked at once."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self._home = home
        self._failed: set[str] = set()  # Not asked again: that would double the wait for them.

    def read(self, run: str, sink: Sink) -> None:
        copies: dict[str, str] = {}

        def visit(connection: Connection, peer: PeerReport) -> bool:
            def ask(after: int) -> None:
                connection.send_payload(encode(Ask(peer.id, ReadRecords(run, after))))

            if peer.id in self._failed:
                return False
            try:
                ask(self._positions.get((peer.id, peer.id), 0))
                while True:
                    page = expect(connection, Page)
                    if page.more:
                        ask(page.position)  # The node reads that one while we take in this.
                    self._take(peer.id, peer.id, page, sink)
                    if not page.more:
                        copies.update(dict.fromkeys(page.copies, peer.id))
                        return True
            except NoDaemon:
                raise
            except BywayError:
                return False  # Down, or unable to read its journal: a gap either way.

        answers = on_every_node(self._home, visit)
        sink("", [], {peer.id: peer.name for peer, _ in answers})
        self.reached = {peer.id for peer, whole in answers if whole}
        self._failed.update(peer.id for peer, whole in answers if not whole)
        for node in sorted(copies.keys() - self.reached):
            try:
                self._read_copy(
                    node, copies[node], partial(self._page, copies[node], run, node), sink
                )
            except NoDaemon:
                raise
            except BywayError:
                continue

    def _page(self, sponsor: str, run: str, node: str, after: int) -> Page:
        return call(self._home, Ask(sponsor, ReadRecords(run, after, of=node)), Page)

    def holders(self) -> dict[str, str]:
        """For each node that was read, the one to ask for its blobs."""
        return {node: node for node in self.reached} | self.sponsors
