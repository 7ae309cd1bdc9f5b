"""From records to tasks and attempts.

A message counts whichever end of it was seen. The owner's word on a task is final; without the
owner, the best that the others know stands in.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from byway.graph.doings import Doings
from byway.graph.model import AttemptRow, Names, TaskRow
from byway.protocol.codec import Decoder, encode
from byway.protocol.records import Record, decode_body
from byway.protocol.tasks import Outcome, Seed, State, Task


class _End(Struct, gc=False):
    """An outcome without its output."""

    state: State
    exit_code: int | None = None
    reason: str | None = None
    error: str | None = None

    @classmethod
    def of(cls, outcome: Outcome) -> "_End":
        error = outcome.error.strip().partition("\n")[0]
        return cls(outcome.state, outcome.exit_code, outcome.reason or None, error or None)


class _Attempt(Struct, gc=False):
    node: str
    started: float | None = None  # These two are on the executor's clock,
    ended: float | None = None
    heard_started: float | None = None  # and these two on the owner's.
    heard_ended: float | None = None
    result: _End | None = None
    abandoned: _End | None = None

    def span(self) -> tuple[float | None, float | None]:
        if self.started is not None and (self.ended is not None or self.heard_ended is None):
            return self.started, self.ended
        return self.heard_started, self.heard_ended


class _Trace(Struct, gc=False):
    """What has been seen of one task. Bodies stay encoded until one of them is chosen."""

    submits: list[tuple[bool, float, bytes]] = []  # Whether it had yet to arrive, and when.
    gates: int = 0  # Those that are not yet answered.
    spawn: tuple[float, bytes] | None = None  # In their place, for an item of a batch.
    refused: tuple[str, ...] = ()
    offer: bytes = b""
    offered: tuple[int, str] | None = None  # The latest offer's number, and where it went.
    attempts: dict[int, _Attempt] = {}
    end: _End | None = None
    reused: tuple[str, str] | None = None  # From which task, run on which node.


class _Ending(Struct, gc=False):
    """What is needed of a Result or a Settle. To check the rest would take as long again."""

    outcome: Outcome
    seed: Seed | None = None


_decode_ending = Decoder[_Ending](_Ending)


def _body(raw: bytes) -> Any:
    return decode_body(raw)  # The record's kind has already told which type it is.


class History:
    def __init__(self, run: str, names: Names, reached: set[str]) -> None:
        self.doings = Doings(reached)
        self._run = run
        self._names = names
        self._reached = reached
        self._traces: dict[str, _Trace] = {}
        self._root: Task | None = None
        self._parties: set[str] = set()
        self._open_offers: Counter[str] = Counter()
        self._handlers: dict[str, Callable[[_Trace, str, Record], None]] = {
            "submit": self._on_submit,
            "spawn": self._on_spawn,
            "refuse": self._on_refuse,
            "offer": self._on_offer,
            "accept": self._on_accept,
            "result": self._on_result,
            "abandon": self._on_abandon,
            "supersede": self._on_abandon,
            "hold": self._on_gate,
            "ruling": self._on_gate,
            "reject": self._on_reject,
            "finish": self._on_finish,
            "settle": self._on_settle,
        }

    def take(self, node: str, record: Record) -> None:
        """The next record in causal order, from this node's journal."""
        if record.peer and record.peer not in self._reached:
            self._note_party(record.peer, record)
        if handler := self._handlers.get(record.kind):
            if not (trace := self._traces.get(record.task)):
                trace = self._traces[record.task] = _Trace()
            handler(trace, node, record)
        else:
            self.doings.take(record)

    def _note_party(self, peer: str, record: Record) -> None:
        match record.kind, record.direction:
            case "offer", "out":
                self._open_offers[peer] += 1
            case "decline", "in":
                self._open_offers[peer] -= 1
            case "ended" | "supersede", "out":
                pass  # These go to nodes that may have started nothing.
            case _:
                self._parties.add(peer)

    def absentees(self) -> set[str]:
        """The nodes that took part, or may have, and were not reached. Call it after `rows`."""
        return (self._parties | set(+self._open_offers)) - self._reached

    def _on_submit(self, trace: _Trace, node: str, record: Record) -> None:
        if record.direction == "in":
            trace.submits = [submit for submit in trace.submits if submit[2] != record.body]
        trace.submits.append((record.direction == "out", record.time, record.body))

    def _on_spawn(self, trace: _Trace, node: str, record: Record) -> None:
        trace.spawn = (record.time, record.body)

    def _on_refuse(self, trace: _Trace, node: str, record: Record) -> None:
        trace.refused += (_body(record.body).nonce,)

    def _on_offer(self, trace: _Trace, node: str, record: Record) -> None:
        if not (trace.offer or trace.spawn):
            trace.offer = record.body
        if record.direction != "in":
            trace.offered = (record.attempt, record.peer or node)
        if self._root is None:
            offer = _body(record.body)
            self._root = offer.definition if record.task == self._run else offer.root

    def _attempt(self, trace: _Trace, node: str, record: Record) -> _Attempt:
        """The attempt that this message from its executor is about."""
        if not (attempt := trace.attempts.get(record.attempt)):
            executor = record.peer if record.direction == "in" and record.peer else node
            attempt = trace.attempts[record.attempt] = _Attempt(executor)
        return attempt

    def _on_accept(self, trace: _Trace, node: str, record: Record) -> None:
        attempt = self._attempt(trace, node, record)
        if record.direction != "in":
            attempt.started = record.time
        if record.direction != "out" and not attempt.abandoned:
            attempt.heard_started = record.time

    def _on_result(self, trace: _Trace, node: str, record: Record) -> None:
        attempt = self._attempt(trace, node, record)
        attempt.result = attempt.result or _End.of(_decode_ending(record.body).outcome)
        if record.direction != "in":
            attempt.ended = record.time
        if record.direction != "out" and not attempt.abandoned:
            attempt.heard_ended = record.time

    def _on_abandon(self, trace: _Trace, node: str, record: Record) -> None:
        attempt = trace.attempts.get(record.attempt)
        if not attempt and trace.offered and trace.offered[0] == record.attempt:
            attempt = trace.attempts[record.attempt] = _Attempt(trace.offered[1])
        if not attempt:
            return
        if record.kind == "abandon":
            attempt.abandoned = _End(State.LOST, reason=_body(record.body).reason)
            attempt.heard_ended = record.time
        elif not attempt.abandoned:
            attempt.abandoned = _End(State.LOST, reason="its owner gave it up")

    def _on_gate(self, trace: _Trace, node: str, record: Record) -> None:
        trace.gates += 1 if record.kind == "hold" else -1

    def _on_reject(self, trace: _Trace, node: str, record: Record) -> None:
        if attempt := trace.attempts.get(record.attempt):
            attempt.result = _End(State.FAILED, reason=_body(record.body).reason)

    def _on_finish(self, trace: _Trace, node: str, record: Record) -> None:
        trace.end = trace.end or _End(_body(record.body).state)

    def _on_settle(self, trace: _Trace, node: str, record: Record) -> None:
        settle = _decode_ending(record.body)
        trace.end = _End.of(settle.outcome)
        if settle.seed:
            trace.reused = (settle.seed.origin, settle.seed.node)

    def rows(self) -> Iterator[tuple[TaskRow, list[AttemptRow]]]:
        """Each task once, after its parent."""
        given: set[str] = set()
        for task, trace in self._traces.items():
            if task in given:
                continue
            definition, submitted = self._definition(task, trace)
            if not (definition or trace.attempts or trace.end):
                continue  # Every request for it was refused.
            parent = None
            for ancestor in definition.ancestors if definition else ():
                if ancestor.task not in given:
                    given.add(ancestor.task)
                    yield self._ancestor_rows(ancestor.task, parent)
                parent = ancestor.task
            given.add(task)
            yield self._rows(task, parent, trace, definition, submitted)

    def _ancestor_rows(self, task: str, parent: str | None) -> tuple[TaskRow, list[AttemptRow]]:
        trace = self._traces.get(task) or _Trace()
        row, attempts = self._rows(task, parent, trace, *self._definition(task, trace))
        if not (attempts or trace.end):
            row.state, row.seen = State.RUNNING, False  # It was, when it asked for a child.
        return row, attempts

    def _definition(self, task: str, trace: _Trace) -> tuple[Task | None, float | None]:
        """The first request that the owner took made the task. Later ones only attached to it."""
        if trace.spawn:
            return _body(trace.spawn[1]).definition, trace.spawn[0]
        offered = _body(trace.offer).definition if trace.offer else None
        for _, time, raw in sorted(trace.submits, key=lambda submit: submit[0]):
            if offered and not trace.refused:
                return offered, time
            if (submit := _body(raw)).nonce not in trace.refused:
                return offered or submit.definition, time
        return offered or (self._root if task == self._run else None), None

    def _rows(
        self,
        task: str,
        parent: str | None,
        trace: _Trace,
        definition: Task | None,
        submitted: float | None,
    ) -> tuple[TaskRow, list[AttemptRow]]:
        row = TaskRow(task, parent, name="", submitted=submitted)
        if definition:
            self._parties.add(definition.owner)
            row.name, row.command = definition.name, definition.spec.command
            row.key, row.user = definition.spec.key or None, definition.user
            row.owner, row.definition = self._names[definition.owner], encode(definition)
        attempts = [self._attempt_row(task, *item) for item in sorted(trace.attempts.items())]
        last = attempts[-1] if attempts else None
        if last:
            row.node, row.seconds = last.node, last.seconds
        told: _End | AttemptRow | None = trace.end
        if definition and definition.owner in self._reached:
            if not told and last and trace.attempts[last.number].heard_ended is None:
                row.state = State.RUNNING
        elif last and (not told or told.state is last.state):
            told = last
        elif not told:
            row.seen = False
        if told:
            row.state, row.exit_code = told.state, told.exit_code
            row.reason, row.error = told.reason, told.error
        elif trace.gates > 0:
            row.state = State.HELD
        if trace.reused:
            row.reused, row.node = trace.reused[0], trace.reused[1] or None
        if definition:
            self.doings.describe(row, definition)
        return row, attempts

    def _attempt_row(self, task: str, number: int, attempt: _Attempt) -> AttemptRow:
        end = attempt.abandoned or attempt.result or _End(State.RUNNING)
        late = attempt.result.state if attempt.abandoned and attempt.result else None
        return AttemptRow(
            *(task, number, self._names[attempt.node], end.state, *attempt.span()),
            *(end.exit_code, end.reason, end.error, late),
        )
