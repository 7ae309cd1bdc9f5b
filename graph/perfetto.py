"""A gathered run in the JSON trace format that Perfetto opens: a process for each node.

Perfetto cannot show slices that overlap on one track, so each row of a node's lane is a thread.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from byway.graph.document import ascii_json
from byway.graph.lineage import Lineage
from byway.graph.model import Graph
from byway.graph.timing import Bar, Span, Timing
from byway.protocol.text import printable

Event = dict[str, Any]
_RUN_PROCESS = 1


def render_perfetto(graph: Graph) -> Iterator[bytes]:
    about = {"run": graph.run, "gaps": [gap.detail for gap in graph.gaps]}
    yield b'{"metadata":%s,"traceEvents":[' % ascii_json(about)
    separator = b"\n"
    for event in _Trace(graph).events():
        yield separator + ascii_json(event)
        separator = b",\n"
    yield b"\n]}\n"


def _microseconds(time: float) -> int:
    return round(time * 1e6)


def _slice(span: Span, begin: float, end: float, **details: object) -> Event:
    task, start = span.task, _microseconds(begin)
    about = {"task": task.id, "parent": task.parent, "command": task.command, **details}
    return {
        "ph": "X",
        "name": printable(task.shown_name) or task.id,
        "ts": start,
        "dur": _microseconds(end) - start,
        "args": {key: value for key, value in about.items() if value is not None},
    }


def _name(what: str, name: str, **track: int) -> Event:
    return {"ph": "M", "name": f"{what}_name", "args": {"name": printable(name)}, **track}


class _Trace:
    def __init__(self, graph: Graph) -> None:
        self._timing = timing = Timing(graph)
        self._lineage = Lineage(graph)
        self._flow_ids = itertools.count()
        self._processes: dict[str, int] = {}
        number = _RUN_PROCESS + 1
        for node, rows in sorted(timing.lanes.items()):
            self._processes[node] = number  # Its threads take the numbers that follow.
            number += rows + 1

    def _track(self, bar: Bar) -> dict[str, int]:
        process = self._processes[bar.attempt.node]
        return {"pid": process, "tid": process + 1 + bar.row}

    def events(self) -> Iterator[Event]:
        yield _name("process", "critical path", pid=_RUN_PROCESS)
        for stretch in self._timing.critical_path():
            event = _slice(stretch.span, stretch.begin, stretch.end)
            yield event | {"cat": "critical", "pid": _RUN_PROCESS, "tid": _RUN_PROCESS}
        for node, process in self._processes.items():
            yield _name("process", node, pid=process)
            for row in range(self._timing.lanes[node]):
                yield _name("thread", node, pid=process, tid=process + 1 + row)
        for task, span in self._timing.spans.items():
            for bar in span.bars:
                attempt = bar.attempt
                event = _slice(
                    span,
                    bar.begin,
                    bar.end,
                    attempt=attempt.number,
                    state=attempt.state,
                    note=attempt.note,
                    exit_code=attempt.exit_code,
                    took=self._lineage.took(task) or None,
                    made=self._lineage.made(task, attempt.number) or None,
                )
                yield event | {"cat": attempt.state} | self._track(bar)
            if span.bars:
                yield from self._flows(span)

    def _flows(self, span: Span) -> Iterator[Event]:
        """To a task's first attempt: from the one that asked, and those that made its files."""
        parent = self._timing.spans.get(span.task.parent or "")
        askers = [bar for bar in parent.bars if bar.begin <= span.begin < bar.end] if parent else []
        if askers:
            yield from self._flow("delegate", "delegate", askers[-1], span.begin, span.bars[0])
        for origin, path in self._lineage.origins(span.task.id).items():
            maker = self._timing.spans.get(origin.task)
            for bar in maker.bars if maker else []:
                if bar.attempt.number == origin.attempt:
                    last_moment = max(bar.begin, bar.end - 2e-6)  # A flow starts inside its slice.
                    yield from self._flow("file", path, bar, last_moment, span.bars[0])

    def _flow(self, kind: str, name: str, start: Bar, time: float, end: Bar) -> Iterator[Event]:
        flow = {"name": name, "cat": kind, "id": next(self._flow_ids)}
        yield flow | {"ph": "s", "ts": _microseconds(time)} | self._track(start)
        yield flow | {"ph": "f", "bp": "e", "ts": _microseconds(end.begin)} | self._track(end)
