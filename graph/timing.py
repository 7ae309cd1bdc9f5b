"""A gathered run on one axis of time, for the views that draw it. Order never depends on this.

A node's clock is taken as it is, unless by it a message arrived before it was sent.
"""

import heapq
import math
from collections import deque

from msgspec import Struct

from byway.graph.model import AttemptRow, Graph, TaskRow

_SELECT_RECORDS = """SELECT id, node_id, peer_id, inferred, time, task, attempt, kind, direction,
    CASE WHEN direction = 'in' AND peer_id IS NOT NULL THEN json_extract(causes, '$[0]') END
    FROM records ORDER BY position"""
_ATTEMPT_KINDS = frozenset({"offer", "accept", "result", "abandon"})


class _Stamp(Struct, gc=False):
    clock: str  # A node's id.
    time: float


class Bar(Struct, gc=False):
    attempt: AttemptRow
    begin: float
    end: float
    row: int = 0  # In its node's lane. Bars that share a row do not overlap.


class Span(Struct, gc=False):
    """From the first sign of a task to its outcome, or else to the last sign of its run."""

    task: TaskRow
    begin: float
    end: float
    bars: list[Bar]
    children: list["Span"]


class Arrow(Struct, gc=False):
    """A message between two nodes, which go by name."""

    kind: str
    task: str
    sender: str
    receiver: str
    sent: float
    received: float | None


class Stretch(Struct, gc=False):
    """A part of the critical path, in which the run waited for this task and for none below it."""

    span: Span
    begin: float
    end: float


class Timing:
    def __init__(self, graph: Graph, *, align: bool = True) -> None:
        self._graph = graph
        self._first: dict[str, _Stamp] = {}
        self._settled: dict[str, _Stamp] = {}
        self._stamps: dict[tuple[str, int], list[_Stamp]] = {}
        self._latest: dict[str, float] = {}
        self._messages: dict[str, Arrow] = {}  # By the sender's record, with nodes' ids.
        self._inferred: set[str] = set()  # Those whose sending only their receivers showed.
        self._delays: dict[tuple[str, str], float] = {}  # The least, by sender and receiver.
        self._read_records()
        self.shifts = self._align() if align else {}  # Seconds to add, by node's id.
        self.end = max((self._on_axis(_Stamp(*last)) for last in self._latest.items()), default=0.0)
        self.spans = self._spans()
        self.begin = min((span.begin for span in self.spans.values()), default=self.end)
        self.lanes = self._pack()  # How many rows each has, by its node's name.

    def _read_records(self) -> None:
        for row in self._graph.select(_SELECT_RECORDS):
            record, node, peer, inferred, time, task, attempt, kind, direction, twin = row
            stamp = _Stamp(peer if inferred else node, time)
            self._first.setdefault(task, stamp)
            self._latest[stamp.clock] = max(time, self._latest.get(stamp.clock, time))
            if kind in ("settle", "finish"):
                self._settled.setdefault(task, stamp)
            elif kind in _ATTEMPT_KINDS and not inferred:
                self._stamps.setdefault((task, attempt), []).append(stamp)
            if direction == "out" and peer:
                self._messages[record] = Arrow(kind, task, node, peer, time, None)
                if inferred:
                    self._inferred.add(record)
            elif message := self._messages.get(twin):
                message.received = time
                if twin not in self._inferred:
                    least = self._delays.get((peer, node), math.inf)
                    self._delays[peer, node] = min(least, time - message.sent)

    def _align(self) -> dict[str, float]:
        """Outwards from the node that began the run, as NTP does: delays are taken to be even."""
        shifts: dict[str, float] = {}
        clocks = list(self._latest)
        pending = deque(clocks[:1])
        while pending:
            known = pending.popleft()
            base = shifts.setdefault(known, 0.0)
            for node in clocks:
                there, back = self._delays.get((known, node)), self._delays.get((node, known))
                if node in shifts or (there is None and back is None):
                    continue
                low = -math.inf if there is None else base - there
                high = math.inf if back is None else base + back
                bounds = [bound for bound in (low, high) if math.isfinite(bound)]
                shifts[node] = 0.0 if low <= 0 <= high else sum(bounds) / len(bounds)
                pending.append(node)
        return {node: shift for node, shift in shifts.items() if shift}

    def _on_axis(self, stamp: _Stamp) -> float:
        return stamp.time + self.shifts.get(stamp.clock, 0.0)

    def _spans(self) -> dict[str, Span]:
        attempts, spans = self._graph.attempts(), dict[str, Span]()
        for task in self._graph.tasks():
            bars = [self._bar(attempt) for attempt in attempts.get(task.id, [])]
            first, settled = self._first.get(task.id), self._settled.get(task.id)
            end = self.end
            if settled:
                end = self._on_axis(settled)
            elif task.state.final and bars:
                end = bars[-1].end
            begin = min(self._on_axis(first) if first else end, end, *(bar.begin for bar in bars))
            spans[task.id] = span = Span(task, begin, end, bars, [])
            if parent := spans.get(task.parent or ""):
                parent.children.append(span)
        for span in reversed(spans.values()):
            if span.children and not span.task.seen:  # It was there to ask for them.
                span.begin = min(span.begin, *(child.begin for child in span.children))
        return spans

    def _bar(self, attempt: AttemptRow) -> Bar:
        stamps = self._stamps.get((attempt.task, attempt.number), [])

        def place(time: float) -> float:
            """An attempt's times are its executor's or its owner's: its records tell which."""
            clock = next((stamp.clock for stamp in stamps if stamp.time == time), "")
            return self._on_axis(_Stamp(clock, time))

        if attempt.ended is not None:
            end = place(attempt.ended)
        elif attempt.state.final and stamps:
            end = self._on_axis(stamps[-1])
        else:
            end = self.end
        if attempt.started is not None:
            begin = place(attempt.started)
        else:
            begin = self._on_axis(stamps[0]) if stamps else end
        return Bar(attempt, begin, max(begin, end))

    def _pack(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        busy: dict[str, list[tuple[float, int]]] = {}
        free: dict[str, list[int]] = {}
        bars = (bar for span in self.spans.values() for bar in span.bars)
        for bar in sorted(bars, key=lambda bar: bar.begin):
            node = bar.attempt.node
            taken, idle = busy.setdefault(node, []), free.setdefault(node, [])
            while taken and taken[0][0] <= bar.begin:
                heapq.heappush(idle, heapq.heappop(taken)[1])
            bar.row = heapq.heappop(idle) if idle else len(taken)
            heapq.heappush(taken, (bar.end, bar.row))
            rows[node] = len(taken) + len(idle)
        return rows

    def arrows(self) -> list[Arrow]:
        names, arrows = self._graph.names, []
        for record, message in self._messages.items():
            sender, receiver, received = message.sender, message.receiver, message.received
            clock = receiver if record in self._inferred else sender
            sent = self._on_axis(_Stamp(clock, message.sent))
            if received is not None:
                received = self._on_axis(_Stamp(receiver, received))
            arrows.append(
                Arrow(message.kind, message.task, names[sender], names[receiver], sent, received)
            )
        return arrows

    def critical_path(self) -> list[Stretch]:
        """Back from the root's end: the child that ended last, then the last before that began."""
        path: list[Stretch] = []

        def walk(span: Span) -> None:
            until = span.end
            for child in sorted(span.children, key=lambda child: -child.end):
                if span.begin <= child.end <= until:
                    path.append(Stretch(span, child.end, until))
                    walk(child)
                    until = child.begin
            path.append(Stretch(span, span.begin, until))

        if root := self.spans.get(self._graph.run):
            walk(root)
        return [stretch for stretch in reversed(path) if stretch.end > stretch.begin]
