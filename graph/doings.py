"""From records to what a run did beside running tasks: batches' lists, checkpoints and deliveries.

A Feed or a Mark may be refused, so it counts only once it is seen to be Noted.
"""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from byway.graph.model import CheckpointRow, DeliveryRow, ItemRow, TaskRow
from byway.protocol.messages import Feed, Heard, Mark, Noted
from byway.protocol.records import Record, decode_body
from byway.protocol.tasks import Batch, State, Task

_KINDS = frozenset({"feed", "mark", "noted", "heard"})


def _text(content: bytes) -> str:
    return content.decode(errors="backslashreplace")


class _List(Struct):
    items: list[bytes] = []
    whole: bool = False
    over_nodes: bool = False  # The owner made the list itself, so only its tasks show it.
    seen: bool = False  # The owner's records are here.
    tasks: dict[bytes, deque[str]] = {}  # By item, which may be in the list more than once.


class Doings:
    def __init__(self, witnesses: set[str]) -> None:
        """`witnesses` are the nodes whose records of the run are all here."""
        self.checkpoints: list[CheckpointRow] = []
        self.deliveries: dict[str, DeliveryRow] = {}  # By nonce: both ends record each.
        self._witnesses = witnesses
        self._lists: dict[str, _List] = {}
        self._unanswered: dict[str, Feed | Mark] = {}
        self._says: set[str] = set()

    def take(self, record: Record) -> None:
        """The next record in causal order."""
        if record.kind == "say":
            self._says.add(record.id)
        if record.kind not in _KINDS:
            return
        match decode_body(record.body):
            case Feed() | Mark() as asked:
                self._unanswered[asked.nonce] = asked
            case Noted(nonce=nonce):
                match self._unanswered.pop(nonce, None):
                    case Feed() as feed:
                        self._on_feed(feed)
                    case Mark() as mark:
                        self._on_mark(mark)
            case Heard() as heard:
                self._on_heard(heard, record)

    def _on_feed(self, feed: Feed) -> None:
        """A replay gives the list again from its start."""
        listed = self._lists.setdefault(feed.task, _List())
        if feed.start <= len(listed.items):
            listed.items += feed.items[len(listed.items) - feed.start :]
            if feed.last and not feed.problem:
                listed.whole |= feed.start + len(feed.items) == len(listed.items)

    def _on_mark(self, mark: Mark) -> None:
        saved = mark.checkpoint
        self.checkpoints.append(
            CheckpointRow(saved.id, mark.task, mark.attempt, saved.node, saved.time, saved.why)
        )

    def _on_heard(self, heard: Heard, record: Record) -> None:
        if (speech := heard.speech) and heard.nonce not in self.deliveries:
            said = next((cause for cause in record.causes if cause in self._says), None)
            self.deliveries[heard.nonce] = DeliveryRow(
                topic=speech.topic,
                text=_text(speech.text),
                sender=speech.sender or None,
                task=heard.task,
                attempt=heard.attempt,
                said=said,
                heard=record.id,
            )

    def describe(self, row: TaskRow, definition: Task) -> None:
        """Add to a task's row what makes it a batch or an item. Parents come first."""
        spec = definition.spec
        if spec.scope and row.state is State.QUEUED:
            row.state = State.RUNNING
        if spec.batch:
            self._describe_batch(row, spec.batch, definition.owner)
        elif spec.item is not None:
            row.input = definition.input
            listed = self._lists.setdefault(row.parent or "", _List())
            listed.tasks.setdefault(spec.item, deque()).append(row.id)
            if listed.over_nodes:
                listed.items.append(spec.item)

    def _describe_batch(self, row: TaskRow, batch: Batch, owner: str) -> None:
        listed = self._lists.setdefault(row.id, _List())
        listed.over_nodes, listed.seen = batch.over == "nodes", owner in self._witnesses
        row.batch = batch.over
        row.list_whole = listed.whole or (listed.over_nodes and listed.seen)
        if row.state is State.QUEUED:  # It has no attempts to show that it runs.
            row.state = State.RUNNING

    def items(self) -> Iterator[ItemRow]:
        """Call it once every task has been described."""
        for batch, listed in self._lists.items():
            for item in listed.items:
                tasks = listed.tasks.get(item)
                task = tasks.popleft() if tasks else None
                yield ItemRow(batch, _text(item), task, listed.seen or bool(task), item)
