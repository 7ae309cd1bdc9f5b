"""A gathered run as boxes and lines, few enough to lay out: its tasks, messages and files.

What went wrong is drawn first, and whatever is left out is counted in a box of its own.
"""

from collections import Counter
from typing import Literal

from msgspec import Struct

from byway.graph.model import EntryRow, Graph, TaskRow
from byway.protocol.text import clip, format_duration, plural, printable

LINE_CHARS_MAX = 48
FILES_EACH_MAX = 4  # Of those that one task made.

Look = Literal["good", "open", "wrong", "file", "note"]
Stroke = Literal["child", "file", "message"]


class Box(Struct):
    id: str  # Letters and digits.
    look: Look
    lines: list[str]  # Printable.


class Line(Struct, frozen=True):
    start: str
    end: str
    stroke: Stroke
    label: str = ""


def _look(task: TaskRow) -> Look:
    if task.wrong:
        return "wrong"
    return "good" if task.state == "succeeded" else "open"


class Sketch:
    def __init__(self, graph: Graph, tasks_max: int | None) -> None:
        """There are at most `tasks_max` tasks, and as many lines again for files and messages."""
        self.boxes: dict[object, Box] = {}
        self.lines: dict[Line, None] = {}
        self._tasks = {task.id: task for task in graph.tasks()}
        self._add_tasks(self._choose(tasks_max))
        self._lines_max = None if tasks_max is None else len(self.lines) + tasks_max
        self._left_out: set[tuple[object, object]] = set()
        self._add_files(graph)
        for delivery in graph.deliveries():
            if delivery.sender in self.boxes and delivery.task in self.boxes:
                self._link(delivery.sender, delivery.task, "message", delivery.topic)
        if self._left_out:
            lines = plural(len(self._left_out), "line")
            self._box("left out", "note", f"{lines} for files and messages left out")
        for gap in graph.gaps:
            self._box(gap, "open", f"gap: {gap.kind}", gap.node or gap.detail)

    def _box(self, key: object, look: Look, *lines: str) -> None:
        if key not in self.boxes:
            shown = [clip(printable(line), LINE_CHARS_MAX) for line in lines if line]
            self.boxes[key] = Box(f"n{len(self.boxes)}", look, shown)

    def _line(self, start: object, end: object, stroke: Stroke, label: str = "") -> None:
        label = clip(printable(label), LINE_CHARS_MAX)
        self.lines[Line(self.boxes[start].id, self.boxes[end].id, stroke, label)] = None

    def _has_room(self, start: object, end: object) -> bool:
        if self._lines_max is not None and len(self.lines) >= self._lines_max:
            self._left_out.add((start, end))
            return False
        return True

    def _link(self, start: object, end: object, stroke: Stroke, label: str = "") -> None:
        if self._has_room(start, end):
            self._line(start, end, stroke, label)

    def _choose(self, tasks_max: int | None) -> set[str]:
        """Each task's ancestors come with it."""
        depths: dict[str | None, int] = {}
        for task in self._tasks.values():
            depths[task.id] = depths.get(task.parent, 0) + 1
        chosen: set[str] = set()
        ranks = {"wrong": 0, "open": 1, "good": 2}
        for task in sorted(self._tasks.values(), key=lambda t: (ranks[_look(t)], depths[t.id])):
            chain, link = [], self._tasks.get(task.id)
            while link and link.id not in chosen:
                chain.append(link.id)
                link = self._tasks.get(link.parent or "")
            if tasks_max is None or len(chosen) + len(chain) <= tasks_max:
                chosen.update(chain)
        return chosen

    def _add_tasks(self, chosen: set[str]) -> None:
        shown_as: dict[str | None, str | None] = {}
        hidden: dict[str | None, Counter[str]] = {}
        for task in self._tasks.values():
            shown_as[task.id] = task.id if task.id in chosen else shown_as.get(task.parent)
            if task.id not in chosen:
                hidden.setdefault(shown_as[task.id], Counter())[task.shown_state] += 1
                continue
            seconds = None if task.seconds is None else format_duration(task.seconds)
            facts = ", ".join(filter(None, (task.shown_state, task.node, seconds)))
            self._box(task.id, _look(task), task.shown_name or "?", facts, task.note)
            if task.parent in self.boxes:
                self._line(task.parent, task.id, "child")
        for parent, states in hidden.items():
            tally = (f"{count:,} {state}" for state, count in states.most_common())
            self._box((parent, "more"), "note", plural(states.total(), "more task"), *tally)
            if parent:
                self._line(parent, (parent, "more"), "child")

    def _add_files(self, graph: Graph) -> None:
        """A file is one box for each content. What a child merely inherits is not drawn again."""
        listings, handlings = graph.listings(), list(graph.handlings())
        took = {row.task: row.tree for row in handlings if row.role == "took"}
        taken = {entry.hash for tree in set(took.values()) for entry in listings.get(tree, [])}
        for row in handlings:
            if row.role == "made" and row.task in self.boxes:
                self._add_made(row.task, listings.get(row.tree), taken)
        for task, tree in took.items():
            if task in self.boxes and took.get(self._tasks[task].parent or "") != tree:
                self._add_taken(task, tree, listings.get(tree))

    def _add_made(self, task: str, entries: list[EntryRow] | None, taken: set[str]) -> None:
        ranked = sorted(entries or [], key=lambda entry: entry.hash not in taken)
        for entry in ranked[:FILES_EACH_MAX]:
            key = entry.hash if entry.size else (task, entry.path, "empty")
            if self._has_room(task, key):
                self._box(key, "file", entry.path)
                self._line(task, key, "file")
        rest = (task, "made")
        if (entries is None or len(ranked) > FILES_EACH_MAX) and self._has_room(*rest):
            more = plural(len(ranked) - FILES_EACH_MAX, "more file")
            self._box(rest, "file", more if entries else "files, not listed")
            self._line(task, rest, "file")

    def _add_taken(self, task: str, tree: str, entries: list[EntryRow] | None) -> None:
        others = [entry for entry in entries or [] if entry.hash not in self.boxes]
        for entry in entries or []:
            if entry.hash in self.boxes:
                self._link(entry.hash, task, "file")
        if (entries is None or others) and self._has_room(tree, task):
            name = others[0].path if len(others) == 1 else plural(len(others), "file")
            self._box((tree, "took"), "file", name if entries else "files, not listed")
            self._line((tree, "took"), task, "file")
