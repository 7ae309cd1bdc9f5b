"""The records of one run as they come in from any number of sources, sorted into lives.

A journal holds each life from its start, so of two copies of a life one is a prefix of the other.
The records wait in a nameless file: a large run has millions.
"""

import itertools
import os
import tempfile
import threading
from collections.abc import Iterator
from operator import attrgetter

from byway.graph.model import Names
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import Malformed
from byway.protocol.records import Record

_decode_records = Decoder[list[Record]](list[Record])


def split_id(record: str) -> tuple[str, int]:
    life, _, sequence = record.rpartition("-")
    try:
        return life, int(sequence)
    except ValueError:
        raise Malformed(f"{record!r} is not a record's id") from None


def twin_of(record: Record) -> str | None:
    """For a message that came in from a peer: the id of the peer's record of sending it."""
    return record.causes[0] if record.direction == "in" and record.peer and record.causes else None


class Life:
    def __init__(self, life: str, node: str, follows: str | None) -> None:
        self.id = life
        self.node = node
        self.follows = follows  # The node's previous life in this run.
        self.sequences: set[int] = set()
        self.last = -1
        self.last_read = -1  # Any record after this one is inferred.
        self.pieces: list[tuple[int, int]] = []  # Sizes and offsets in the pile's file.


class Pile:
    def __init__(self) -> None:
        self.lives: dict[str, Life] = {}
        self.names = Names()
        self.reached: set[str] = set()
        self.witnesses: set[str] = set()  # Those of them from which `gc` had taken nothing.
        self.read_at: dict[str, float] = {}
        self.cut_off: dict[str, tuple[str, float]] = {}  # Whose copy was read, and until when.
        self.named_twins: dict[str, int] = {}  # For each life, the last that a receiver names.
        self._self_named: set[str] = set()
        self._latest_lives: dict[str, str] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()  # Nodes are read at once, each by a thread.

    def close(self) -> None:
        self._file.close()

    def learn_names(self, speaker: str, names: dict[str, str]) -> None:
        """What a node calls itself beats what others remember, whoever answers first."""
        with self._lock:
            for node, name in names.items():
                if node == speaker and node not in self._self_named:
                    self._self_named.add(node)
                    self.names[node] = name
                elif node not in self._self_named:
                    self.names[node] = min(name, self.names.get(node, name))

    def add(self, node: str, records: list[Record], *, inferred: bool = False) -> None:
        """Take a node's records in the order of their commits, less those already here."""
        with self._lock:
            for life_id, group in itertools.groupby(records, attrgetter("life")):
                if not (life := self.lives.get(life_id)):
                    follows = None if inferred else self._latest_lives.get(node)
                    life = self.lives[life_id] = Life(life_id, node, follows)
                    self._latest_lives[node] = life_id
                last = life.last
                if fresh := [record for record in group if record.sequence > last]:
                    self._append(life, fresh)
                    if not inferred:
                        life.last_read = fresh[-1].sequence

    def _append(self, life: Life, records: list[Record]) -> None:
        # Messages arrive in the order they were sent, so each sender's last one is enough.
        received = [record for record in records if record.direction == "in"]
        twins = {twin.rpartition("-")[0]: twin for twin in map(twin_of, received) if twin}
        for sender, sequence in map(split_id, twins.values()):
            self.named_twins[sender] = max(sequence, self.named_twins.get(sender, -1))
        piece = encode(records)
        life.pieces.append((len(piece), self._file.tell()))
        self._file.write(piece)
        self._file.flush()
        life.sequences.update([record.sequence for record in records])
        life.last = records[-1].sequence

    def holds(self, record: str) -> bool:
        life, sequence = split_id(record)
        return life in self.lives and sequence in self.lives[life].sequences

    def read(self, life: Life) -> Iterator[Record]:
        pieces = (os.pread(self._file.fileno(), size, offset) for size, offset in life.pieces)
        return itertools.chain.from_iterable(map(_decode_records, pieces))
