"""What the page is told of a gathered run. Every text in it has been made printable.

Tasks and nodes go by their places in their lists, and times are seconds since the run began.
"""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from byway.graph.complaints import complaint
from byway.graph.drift import Finding, drift
from byway.graph.failures import failures
from byway.graph.gates import gates
from byway.graph.model import Graph
from byway.graph.timing import Bar, Span, Timing
from byway.graph.trail import Trail
from byway.graph.usage import bill
from byway.protocol.agents import Usage
from byway.protocol.ids import short
from byway.protocol.records import Decision, decode_body
from byway.protocol.tasks import Spec
from byway.protocol.text import clip, format_duration, format_size, plural, printable

TEXT_CHARS_MAX = 8000  # Of a command, a message or a reason.
EVIDENCE_MAX = 10  # The records that are listed under one finding.
ARROWS_MAX = 200_000  # Later messages are only counted,
EVENTS_MAX = 100  # as are a task's earlier events,
UNSTARTED_MAX = 20  # and a batch's further items that never became tasks.

_STYLING = re.compile(r"\x1b\[[0-9;]*[mK]")
_LINE_END = re.compile(r"\r*\n|\r")


class Attempt(Struct, omit_defaults=True, gc=False):
    number: int
    node: int
    row: int
    state: str
    begin: float
    end: float
    note: str = ""
    late: str | None = None


class Task(Struct, omit_defaults=True, gc=False):
    id: str
    name: str
    state: str
    begin: float
    end: float
    parent: int | None = None
    node: str = ""
    note: str = ""
    kind: str = "command"
    command: str = ""  # Or a prompt or script, in lines.
    usage: Usage | None = None
    tree_usage: Usage | None = None
    facts: dict[str, str] = {}
    attempts: list[Attempt] = []
    events: list[tuple[str, str]] = []  # What each is called, and its text.
    earlier: int = 0  # Events that are left out.
    unstarted: str = ""


def _line(text: str | bytes | None) -> str:
    return clip(printable(text or ""), TEXT_CHARS_MAX)


def _lines(text: str) -> str:
    """As a terminal would show it, less its colours. Any other control is written as an escape."""
    lines = _LINE_END.split(_STYLING.sub("", text))
    return "\n".join(printable(line.expandtabs()) for line in lines)


def _work(spec: Spec) -> str:
    if not spec.agent:
        return _line(spec.command)
    return _lines(clip(b" ".join(spec.argv).decode(errors="backslashreplace"), TEXT_CHARS_MAX))


def _options(spec: Spec) -> Iterator[str]:
    """Variables go by name alone, since a page is made to be passed on."""
    durations = {"timeout": spec.timeout, "deadline": spec.deadline}
    given = {
        "model": spec.agent and spec.agent.model,
        "max-total-tokens": spec.max_total_tokens,
        "max-cost": spec.max_cost,
        "on": spec.on,
        "where": ",".join(map("=".join, spec.where.items())),
        "slots": spec.slots > 1 and spec.slots,
        "gpus": spec.gpus,
        "memory": spec.memory and format_size(spec.memory),
        "retries": spec.retries,
        **{name: span and format_duration(span) for name, span in durations.items()},
        "key": spec.key,
        "undoes": spec.undoes,
        "cwd": printable(spec.cwd),
        "setup": printable(spec.setup),
        "env": ",".join(sorted(spec.env.keys() - {"BYWAY_ITEM"})),
        "secret": ",".join(spec.secrets),
        "fetch": ",".join(map(printable, spec.fetch)),
    }
    yield from (f"--{name} {value}" for name, value in given.items() if value)
    switches = {"detach": spec.detach, "sandbox": spec.sandbox}
    yield from (f"--{name}" for name, is_on in switches.items() if is_on)


class Exhibit:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._trail = Trail(graph)
        self._timing = timing = Timing(graph)
        self._places = {task: place for place, task in enumerate(timing.spans)}
        self._arrows = [arrow for arrow in timing.arrows() if arrow.task in self._places]
        parties = {end for arrow in self._arrows for end in (arrow.sender, arrow.receiver)}
        names = sorted({*timing.lanes, *parties, *graph.unreached})
        self._nodes = {name: place for place, name in enumerate(names)}
        self._bill = bill(graph)
        self._tasks = {task: self._task(span) for task, span in timing.spans.items()}
        self._add_events()
        self._add_unstarted()

    def _since(self, time: float) -> float:
        return round(time - self._timing.begin, 4)

    def run(self) -> dict[str, object]:
        graph, timing = self._graph, self._timing
        shifts = {graph.names[node]: shift for node, shift in timing.shifts.items()}
        return {
            "id": _line(graph.run),
            "began": timing.begin,
            "seconds": self._since(timing.end),
            "gaps": [replace(gap, detail=_line(gap.detail)) for gap in graph.gaps],
            "nodes": [
                {
                    "name": _line(name),
                    "rows": timing.lanes.get(name, 1),
                    "shift": shifts.get(name, 0),
                    "gap": next((gap.kind for gap in graph.gaps if gap.node == name), None),
                }
                for name in self._nodes
            ],
            "tasks": list(self._tasks.values()),
            "path": [
                (self._places[part.span.task.id], self._since(part.begin), self._since(part.end))
                for part in timing.critical_path()
            ],
            **self._troubles(),
            "messages": len(self._arrows),
            "arrows": [
                (
                    _line(arrow.kind),
                    self._places[arrow.task],
                    self._nodes[arrow.sender],
                    self._nodes[arrow.receiver],
                    self._since(arrow.sent),
                    None if arrow.received is None else self._since(arrow.received),
                )
                for arrow in self._arrows[:ARROWS_MAX]
            ],
        }

    def _troubles(self) -> dict[str, object]:
        trail = self._trail

        def describe(finding: Finding) -> dict[str, object]:
            cited = filter(None, map(trail.entries.get, finding.evidence[:EVIDENCE_MAX]))
            return {
                "kind": finding.kind,
                "task": self._places.get(finding.task),
                "detail": _line(finding.detail),
                "evidence": [
                    _line(f"{entry.id} {trail.names[entry.node]} {entry.kind} {entry.direction}")
                    for entry in cited
                ],
            }

        found = drift(trail)
        return {
            "causes": [[self._places[task] for task in g.tasks] for g in failures(trail)[0]],
            "findings": list(map(describe, found.findings)),
            "unseen": list(map(describe, found.not_seen)),
        }

    def contents(self) -> dict[str, object]:
        """The bulk of a page, which it parses only when somebody looks."""
        graph = self._graph
        return {
            "outputs": [
                replace(row, text=row.text and _lines(row.text)) for row in graph.outputs()
            ],
            "handlings": list(graph.handlings()),
            "trees": {
                tree: [(_line(row.path), row.hash[:16], row.size) for row in rows]
                for tree, rows in graph.listings().items()
            },
        }

    def _task(self, span: Span) -> Task:
        row = span.task
        definition = row.defined()
        facts = {
            "Options": " ".join(_options(definition.spec)) if definition else "",
            "Item": row.input if row.input != row.name else "",
            "Reused from": row.reused and short(row.reused),
            "Owner": row.owner,
            "User": row.user if row.parent is None else "",
        }
        return Task(
            id=_line(row.id),
            name=_line(row.shown_name) or "?",
            state=row.shown_state,
            begin=self._since(span.begin),
            end=self._since(span.end),
            parent=self._places.get(row.parent or ""),
            node=_line(row.node),
            note=_line(replace(row, error=complaint(self._trail, row, own=True)).note),
            kind=definition.spec.kind if definition else "command",
            command=_work(definition.spec) if definition else _line(row.command),
            usage=self._bill.own.get(row.id),
            tree_usage=self._bill.tree.get(row.id),
            facts={name: _line(fact) for name, fact in facts.items() if fact},
            attempts=[self._attempt(bar) for bar in span.bars],
        )

    def _attempt(self, bar: Bar) -> Attempt:
        row = bar.attempt
        begin, end, node = self._since(bar.begin), self._since(bar.end), self._nodes[row.node]
        return Attempt(row.number, node, bar.row, row.state, begin, end, _line(row.note), row.late)

    def _events(self) -> Iterator[tuple[str, str, str]]:
        for record in self._graph.records("decision"):
            if isinstance(decision := decode_body(record.raw), Decision) and not record.inferred:
                rule, node = decision.rule, self._graph.names[record.node_id]
                yield record.task, "Policy", f"{rule.text}, on {node}\n{rule.why}".rstrip()
        for gate in gates(self._graph):
            order = "" if gate.answer else f"\nbyway approve {short(gate.id)}"
            is_open = (task := self._tasks.get(gate.task)) and task.state == "held"
            if task and is_open and order:
                task.note = _line(gate.why or gate.rule)
            yield gate.task, "Gates", gate.line + (order if is_open else "")
        for saved in self._graph.checkpoints():
            yield saved.task, "Checkpoints", f"{short(saved.id)}: {saved.why}"
        for heard in self._graph.deliveries():
            sender = self._tasks.get(heard.sender or "")
            name = clip(sender.name, 40) if sender else "outside"
            yield heard.task, "Heard", f"{heard.topic}, from {name}: {heard.text}"

    def _add_events(self) -> None:
        for task_id, heading, text in self._events():
            if task := self._tasks.get(task_id):
                task.events.append((heading, _lines(clip(text, TEXT_CHARS_MAX))))
                if len(task.events) > EVENTS_MAX:
                    del task.events[0]
                    task.earlier += 1

    def _add_unstarted(self) -> None:
        by_batch: dict[str, list[str]] = {}
        unseen = set()
        for item in self._graph.unstarted():
            by_batch.setdefault(item.batch, []).append(item.input)
            if not item.seen:
                unseen.add(item.batch)
        for batch, items in by_batch.items():
            if task := self._tasks.get(batch):
                over = self._timing.spans[batch].task.state.final
                fate = "never started" if over else "not started yet"
                count = plural(len(items), "item")
                task.unstarted = f"{count} {'not seen' if batch in unseen else fate}"
                task.facts[task.unstarted] = _line(", ".join(items[:UNSTARTED_MAX]))
                task.facts[task.unstarted] += ", …" * (len(items) > UNSTARTED_MAX)
