"""A gathered run held in memory for following causes: its records by id, by task and by attempt."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from byway.graph import schema
from byway.graph.model import Graph, OutputRow, TaskRow
from byway.protocol.ids import short
from byway.protocol.records import decode_body
from byway.protocol.tasks import Data, Outcome, Spec
from byway.protocol.text import clip

NAME_CHARS_MAX = 60

# Their bodies hold whole definitions, which the tasks' rows have already.
_BULKY = frozenset({"offer", "spawn", "plant"})
_decode_causes = msgspec.json.Decoder(list[str]).decode


class Entry(Struct, gc=False):
    """A record and its place in the causal order. Nodes go by id."""

    position: int
    id: str
    node: str
    time: float
    task: str
    attempt: int
    kind: str
    direction: str
    peer: str | None
    causes: list[str]
    inferred: bool
    raw: bytes

    @property
    def body(self) -> Any:
        return decode_body(self.raw)  # Its kind has already told which type it is.

    @property
    def outcome(self) -> Outcome:
        outcome: Outcome = self.body.outcome
        return outcome


class Stint(Struct, gc=False):
    """One attempt on one executor, as each end recorded it."""

    task: str
    number: int
    node: str
    offer: Entry | None = None  # The owner's records,
    accept_heard: Entry | None = None
    result_heard: Entry | None = None
    abandon: Entry | None = None
    offer_heard: Entry | None = None  # and the executor's.
    accept: Entry | None = None
    stop: Entry | None = None
    result: Entry | None = None


class Trail:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = graph.names
        self.tasks = {task.id: task for task in graph.tasks()}
        self.children: dict[str, list[TaskRow]] = {}
        for task in self.tasks.values():
            self.children.setdefault(task.parent or "", []).append(task)
        self.entries: dict[str, Entry] = {}
        self._by_task: dict[str, list[Entry]] = {}
        self._stints: dict[str, list[Stint]] = {}
        self._read = {node.id for node in graph.nodes if node.reached and not node.collected}
        self.read_at = {node.id: node.read_at for node in graph.nodes}
        self._lacking: set[str] = set()  # Others heard things from them that they do not show.
        self.restored: set[str] = set()  # Those of them that went on afterwards.
        for entry in self._load():
            self.entries[entry.id] = entry
            self._by_task.setdefault(entry.task, []).append(entry)
            if entry.inferred:
                self._lacking.add(entry.node)
            elif entry.node in self._lacking:
                self.restored.add(entry.node)

    def _load(self) -> Iterator[Entry]:
        shared: dict[str, str] = {}  # A large run repeats a few strings millions of times.
        for position, row in enumerate(self.graph.records()):
            try:
                causes = _decode_causes(row.causes)
            except msgspec.DecodeError as error:
                raise schema.damaged(self.graph.path, error) from None
            yield Entry(
                position=position,
                id=row.id,
                node=shared.setdefault(row.node_id, row.node_id),
                time=row.time,
                task=shared.setdefault(row.task, row.task),
                attempt=row.attempt,
                kind=shared.setdefault(row.kind, row.kind),
                direction=shared.setdefault(row.direction, row.direction),
                peer=row.peer_id and shared.setdefault(row.peer_id, row.peer_id),
                causes=causes,
                inferred=bool(row.inferred),
                raw=b"" if row.kind in _BULKY else row.raw,
            )

    def sees(self, node: str) -> bool:
        """Whether all that the node ever recorded of the run is here, so that absence counts."""
        return node in self._read and node not in self._lacking

    def of(self, task: str, *kinds: str) -> list[Entry]:
        """A task's records in causal order: all of them, or those of some kinds."""
        entries = self._by_task.get(task, [])
        return [entry for entry in entries if entry.kind in kinds] if kinds else entries

    def last(self, task: str, *kinds: str) -> Entry | None:
        entries = reversed(self._by_task.get(task, ()))
        return next((entry for entry in entries if entry.kind in kinds), None)

    def twin(self, entry: Entry) -> Entry | None:
        """For a message from a peer: that peer's record of sending it."""
        if entry.direction != "in" or not entry.peer or not entry.causes:
            return None
        first = self.entries.get(entry.causes[0])
        return first if first and first.node == entry.peer else None

    def spec(self, task: TaskRow) -> Spec:
        definition = task.defined()
        return definition.spec if definition else Spec([b""])

    def outcome(self, task: str) -> Outcome | None:
        """With its output. Without the owner's word, the last that an executor said."""
        entry = self.last(task, "settle") or self.last(task, "result")
        return entry.outcome if entry else None

    def text(self, stream: Data) -> tuple[str, bool]:
        """As much of its end as is here, and whether that is all of it."""
        if not stream.blob:
            return stream.inline.decode(errors="backslashreplace"), True
        row = self._outputs.get(stream.blob)
        return (row.text or "", row.kept == row.size) if row else ("", False)

    @cached_property
    def _outputs(self) -> dict[str, OutputRow]:
        return {row.hash: row for row in self.graph.outputs() if row.text is not None}

    def label(self, task: str) -> str:
        row = self.tasks.get(task)
        return (
            f"{short(task)} ({clip(row.name, NAME_CHARS_MAX)})" if row and row.name else short(task)
        )

    def stints(self, task: str) -> list[Stint]:
        """In the order of their offers. An offer that was declined is none."""
        if task not in self._stints:
            self._stints[task] = _stints_in(self.of(task))
        return self._stints[task]


def _stints_in(entries: list[Entry]) -> list[Stint]:
    stints: dict[tuple[int, str], Stint] = {}
    for entry in entries:
        sent, heard = entry.direction != "in", entry.direction != "out"
        if entry.kind == "offer":
            executor = entry.peer if sent and entry.peer else entry.node
        elif entry.kind in ("accept", "decline", "stop", "result"):
            executor = entry.peer if not sent and entry.peer else entry.node
        elif entry.kind == "abandon":
            owned = [s for s in stints.values() if s.number == entry.attempt]
            if not owned:
                continue
            executor = owned[-1].node
        else:
            continue
        key = (entry.attempt, executor)
        stint = stints.setdefault(key, Stint(entry.task, *key))
        match entry.kind:
            case "offer":
                stint.offer = entry if sent else stint.offer
                stint.offer_heard = entry if heard and not stint.accept else stint.offer_heard
            case "accept":
                stint.accept = stint.accept or (entry if sent else None)
                stint.accept_heard = stint.accept_heard or (entry if heard else None)
            case "result":
                stint.result = stint.result or (entry if sent else None)
                stint.result_heard = stint.result_heard or (entry if heard else None)
            case "stop":
                stint.stop = entry
            case "abandon":
                stint.abandon = entry
            case "decline":
                del stints[key]
    return list(stints.values())
