"""A gathered run as a tree for a terminal. Folding hides tasks, but never that one went wrong."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from byway.graph.gates import gates
from byway.graph.model import NOT_SEEN, REUSED, AttemptRow, Graph, ItemRow, TaskRow
from byway.graph.usage import bill
from byway.protocol.ids import SHORT_ID_CHARS, short
from byway.protocol.tasks import State
from byway.protocol.text import clip, format_duration, plural, printable

CHILDREN_UNFOLDED_MAX = 16  # Beyond this, only some children are shown and the rest are counted.
CHILDREN_QUIET_SHOWN = 5  # In a fold, children with nothing to tell fill up to this many lines.
EVENTS_UNFOLDED_MAX = 5  # Of a task's checkpoints, and of what it heard: the latest are shown.
NAME_CHARS_MAX = 60
NOTE_CHARS_MAX = 160

_GREEN, _YELLOW, _RED = "32", "33", "31"
_COLOURS: dict[str, str] = {
    State.SUCCEEDED: _GREEN,
    REUSED: _GREEN,
    State.QUEUED: _YELLOW,
    State.HELD: _YELLOW,
    State.RUNNING: _YELLOW,
    State.CANCELLED: _YELLOW,
    NOT_SEEN: _YELLOW,
}
_QUIET, _NOTABLE, _WRONG = range(3)


class _Branch(Struct, gc=False):
    task: TaskRow
    attempts: list[AttemptRow]
    children: list["_Branch"]
    interest: int = _QUIET  # The highest at or below it.
    unstarted: list[ItemRow] | None = None
    events: dict[str, list[str]] | None = None  # Lines about it, by what they are called.

    def add_event(self, kinds: str, text: str) -> None:
        self.events = self.events or {}
        self.events.setdefault(kinds, []).append(clip(printable(text), NOTE_CHARS_MAX))

    @property
    def state(self) -> str:
        return self.task.shown_state


class _Line(Struct, gc=False):
    text: str
    id: str = ""
    state: str = ""
    node: str = ""
    seconds: float | None = None


def render_tree(
    graph: Graph, *, colour: bool = False, unfold: bool = False, brief: bool = False
) -> Iterator[str]:
    """Lines, without their ends. `brief` folds all that has simply succeeded."""
    tops = _grow(graph)
    lines = list(_walk(tops, unfold, brief))
    state_chars = max((len(line.state) for line in lines), default=0)
    node_chars = max((len(line.node) for line in lines), default=0)
    durations = ["" if line.seconds is None else format_duration(line.seconds) for line in lines]
    duration_chars = max(map(len, durations), default=0)
    for line, duration in zip(lines, durations, strict=True):
        state = line.state.ljust(state_chars)
        if colour and line.state:
            state = f"\x1b[{_COLOURS.get(line.state, _RED)}m{state}\x1b[0m"
        columns = (line.id.ljust(SHORT_ID_CHARS), state, line.node.ljust(node_chars))
        yield "  ".join((*columns, duration.rjust(duration_chars), line.text)).rstrip()
    states = _count(tops)
    total = plural(states.total(), "task")
    gaps = "; the graph has gaps" if graph.gaps else ""
    yield f"run {printable(graph.run)}: {total}{f' ({_tally(states)})' if states else ''}{gaps}"


def _grow(graph: Graph) -> list[_Branch]:
    """The root, and any task whose parent is not known."""
    attempts = graph.attempts()
    branches: dict[str, _Branch] = {}
    tops: list[_Branch] = []
    for task in graph.tasks():
        task.definition = None  # Most of a row's memory.
        parent = branches.get(task.parent or "")
        branches[task.id] = branch = _Branch(task, attempts.get(task.id, []), [])
        (parent.children if parent else tops).append(branch)
    _add_doings(graph, branches)
    for branch in reversed(branches.values()):
        if _COLOURS.get(branch.state, _RED) == _RED:
            branch.interest = _WRONG
        elif branch.task.state is not State.SUCCEEDED or len(branch.attempts) > 1:
            branch.interest = _NOTABLE
        branch.interest = max([branch.interest, *(child.interest for child in branch.children)])
    return tops


def _add_doings(graph: Graph, branches: dict[str, _Branch]) -> None:
    for item in graph.unstarted():
        if branch := branches.get(item.batch):
            branch.unstarted = branch.unstarted or []
            branch.unstarted.append(item)
    used = bill(graph)
    for task, total in used.tree.items():
        own = used.own.get(task)
        parts = [f"used {own}"] * bool(own) + [f"with all below it {total}"] * (total != own)
        if branch := branches.get(task):
            branch.add_event("usage", "; ".join(parts))
    for gate in gates(graph):
        if branch := branches.get(gate.task):
            branch.add_event("gates", gate.line)
    for saved in graph.checkpoints():
        if branch := branches.get(saved.task):
            branch.add_event("checkpoints", f"checkpoint {short(saved.id)}: {saved.why}")
    for delivery in graph.deliveries():
        if branch := branches.get(delivery.task):
            sender = short(delivery.sender) if delivery.sender else "outside"
            again = f" in attempt {delivery.attempt}" if delivery.attempt > 1 else ""
            text = f"heard {delivery.topic} from {sender}{again}: {delivery.text}"
            branch.add_event("messages", text)


def _walk(tops: list[_Branch], unfold: bool, brief: bool) -> Iterator[_Line]:
    # Each entry has what goes before its own line, and before the lines below it.
    stack: list[tuple[_Branch | str, str, str]] = [(top, "", "") for top in reversed(tops)]
    while stack:
        item, lead, indent = stack.pop()
        if isinstance(item, str):
            yield _Line(lead + item)
            continue
        children = item.children if unfold else _fold(item.children, brief)
        below = [*children, *_unstarted(item, unfold)]
        margin = indent + ("│  " if below else "   ")
        yield from _describe(item, lead, margin)
        for kinds, lines in item.events.items() if item.events else ():
            shown = lines if unfold else lines[-EVENTS_UNFOLDED_MAX:]
            if hidden := len(lines) - len(shown):
                yield _Line(f"{margin}… earlier {kinds}: {hidden:,}")
            yield from (_Line(margin + line) for line in shown)
        for index, child in enumerate(reversed(below)):
            twig, trunk = ("├─ ", "│  ") if index else ("└─ ", "   ")
            stack.append((child, indent + twig, indent + trunk))


def _fold(children: list[_Branch], brief: bool) -> list[_Branch | str]:
    notable = sum(child.interest > _QUIET for child in children)
    if len(children) <= CHILDREN_UNFOLDED_MAX and not (brief and notable < len(children)):
        return [*children]
    ranked = sorted(range(len(children)), key=lambda index: -children[index].interest)
    count = min(max(notable, 0 if brief else CHILDREN_QUIET_SHOWN), CHILDREN_UNFOLDED_MAX)
    hidden = [children[index] for index in ranked[count:]]
    summary = f"… {len(hidden):,} more: {_tally(Counter(child.state for child in hidden))}"
    if deeper := _count([below for child in hidden for below in child.children]):
        summary += f"; below them {_tally(deeper)}"
    return [*(children[index] for index in sorted(ranked[:count])), summary]


def _unstarted(branch: _Branch, unfold: bool) -> Iterator[str]:
    """What a batch's list holds beyond its tasks."""
    over = branch.task.state.final
    if items := branch.unstarted:
        fate = NOT_SEEN if not items[0].seen else "never started" if over else "not started yet"
        if unfold:
            yield from (f"{clip(printable(i.input), NAME_CHARS_MAX)}  [{fate}]" for i in items)
        else:
            yield f"… {plural(len(items), 'item')} {fate}"
    if branch.task.list_whole is False:
        yield "… the end of its list was not seen" if over else "… its list has not ended"


def _count(branches: list[_Branch]) -> Counter[str]:
    """The states of these tasks and of all below them."""
    states: Counter[str] = Counter()
    stack = list(branches)
    while stack:
        branch = stack.pop()
        states[branch.state] += 1
        stack.extend(branch.children)
    return states


def _tally(states: Counter[str]) -> str:
    ranked = sorted(states.items(), key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{count:,} {state}" for state, count in ranked)


def _describe(branch: _Branch, lead: str, indent: str) -> Iterator[_Line]:
    task = branch.task
    name = clip(printable(task.shown_name), NAME_CHARS_MAX) or "?"
    node = printable(task.node or "")
    yield _Line(
        lead + name + _note(task), printable(short(task.id)), branch.state, node, task.seconds
    )
    if any(_tells_more(attempt, task) for attempt in branch.attempts):
        for attempt in branch.attempts:
            late = f"; late result: {attempt.late}" if attempt.late else ""
            text = f"{indent}attempt {attempt.number}{_note(attempt)}{late}"
            yield _Line(text, "", attempt.state.value, printable(attempt.node), attempt.seconds)


def _tells_more(attempt: AttemptRow, task: TaskRow) -> bool:
    return attempt.number > 1 or bool(attempt.late) or attempt.state is not task.state


def _note(end: TaskRow | AttemptRow) -> str:
    return f"  [{clip(printable(end.note), NOTE_CHARS_MAX)}]" if end.note else ""
