"""How one run differs from another. Tasks are matched by their path of names and keys.

Neither the order of tasks nor their nodes play any part, in matching or in comparing.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

from msgspec import Struct

from byway.graph.complaints import complaint
from byway.graph.model import TaskRow
from byway.graph.trail import NAME_CHARS_MAX, Trail
from byway.protocol.ids import content_digest
from byway.protocol.tasks import NO_DATA, Data
from byway.protocol.text import clip, format_duration, format_size

SLOWER_TIMES = 3.0  # A task is much slower if it took this many times as long,
SLOWER_SECONDS_MIN = 2.0  # and at least this much longer.

ASPECTS = ("state", "work", "output", "files", "time")

Kind = Literal["missing", "extra", "changed", "slower"]


class Difference(Struct):
    kind: Kind
    path: list[str]  # From the root's child down. Empty for the root.
    before: str | None  # The task in each run.
    after: str | None
    detail: str
    aspect: str | None = None
    parent: str | None = None  # Of a missing task: the one in the second run that lacks it.
    similarity: float | None = None  # Of a changed output's meaning, if that was asked for.


class Diff(Struct):
    differences: list[Difference]
    not_seen: list[Difference]  # A gap, or a task that has yet to end, might explain these.


def diff(before: Trail, after: Trail, aspects: Collection[str] = ASPECTS) -> Diff:
    result, old, new = Diff([], []), _Side(before, aspects), _Side(after, aspects)
    roots = (before.tasks.get(before.graph.run), after.tasks.get(after.graph.run))
    if roots[0] and roots[1]:
        _Comparison(old, new, aspects, result).compare([], roots[0], roots[1])
    else:
        kind: Kind = "missing" if roots[0] else "extra"
        result.not_seen.append(Difference(kind, [], None, None, "a run's root was not seen"))
    return result


class _Side:
    """One run, with a digest of each subtree by which to pair up siblings that share a name."""

    def __init__(self, trail: Trail, aspects: Collection[str]) -> None:
        self.trail = trail
        self.facts: dict[str, dict[str, dict[str, object]]] = {}
        self.work: dict[str, str] = {}
        self.digests: dict[str, str] = {}
        self.sizes: Counter[str] = Counter()  # How many tasks are below each.
        for task in reversed(trail.tasks.values()):
            facts = _facts(trail, task)
            self.work[task.id] = content_digest(repr(facts["work"]))
            self.facts[task.id] = facts = {a: facts[a] for a in facts if a in aspects}
            below = sorted(self.digests[child.id] for child in trail.children.get(task.id, ()))
            self.digests[task.id] = content_digest(_label(task), repr(facts), *below)
            self.sizes[task.parent or ""] += 1 + self.sizes[task.id]

    def children(self, task: TaskRow) -> dict[str, list[TaskRow]]:
        by_label: dict[str, list[TaskRow]] = {}
        for child in self.trail.children.get(task.id, ()):
            by_label.setdefault(_label(child), []).append(child)
        return by_label

    def may_hide_children(self, task: TaskRow) -> bool:
        return bool(self.trail.graph.gaps) or not task.state.final


def _label(task: TaskRow) -> str:
    return task.input if task.input is not None else task.key or task.name


def _facts(trail: Trail, task: TaskRow) -> dict[str, dict[str, object]]:
    """By aspect, and then by the words for people. Inherited files are the parent's affair."""
    spec, outcome = trail.spec(task), trail.outcome(task.id)
    call = spec.function
    code = f" with exit {task.exit_code}" if task.exit_code else ""
    work: dict[str, object] = {
        "command": task.command,
        "arguments": call and call.digest,
        "code": call and call.code,
        "--env": sorted(spec.env.items()),
        "stdin": None if call else spec.stdin,
        "--setup": spec.setup,
        "--cwd": spec.cwd,
        "sent files": spec.files if spec.sends or not task.parent else None,
    }
    return {
        "state": {"state": f"{task.state}{code}"},
        "work": work,
        "output": {
            "stdout": _in_any_order(trail, task, outcome.stdout) if outcome else NO_DATA,
            "value": outcome.value if outcome else NO_DATA,
        },
        "files": {"fetched files": outcome and (outcome.files, outcome.changes)},
    }


def _in_any_order(trail: Trail, task: TaskRow, stdout: Data) -> Data:
    """A parent passes on its children's lines in whatever order they happen to end."""
    if stdout.blob or task.id not in trail.children:
        return stdout
    return Data(stdout.size, b"".join(sorted(stdout.inline.splitlines(keepends=True))))


class _Comparison:
    def __init__(self, old: _Side, new: _Side, aspects: Collection[str], result: Diff) -> None:
        self._old = old
        self._new = new
        self._timed = "time" in aspects
        self._result = result

    def compare(self, path: list[str], before: TaskRow, after: TaskRow) -> bool:
        """Gives whether it, or any task below it, is much slower."""
        known = all(task.seen and task.state.final for task in (before, after))
        report = self._result.differences if known else self._result.not_seen
        for aspect, detail in self._changes(before, after):
            report.append(Difference("changed", path, before.id, after.id, detail, aspect))
        if before.reused is not None or after.reused is not None:
            return False  # Its children and its time are in the run that did the work.
        slower_below = self._compare_children(path, before, after)
        was, now = before.seconds, after.seconds
        if slower_below or not self._timed or was is None or now is None:
            return slower_below  # A parent that waited for a slow child is no news.
        slower = now >= max(was * SLOWER_TIMES, was + SLOWER_SECONDS_MIN)
        if slower := slower and before.state is after.state:
            detail = f"{format_duration(was)} → {format_duration(now)}"
            report.append(Difference("slower", path, before.id, after.id, detail, "time"))
        return slower

    def _changes(self, before: TaskRow, after: TaskRow) -> Iterator[tuple[str, str]]:
        old, new = self._old.facts[before.id], self._new.facts[after.id]
        for aspect in old:
            if aspect in ("output", "files") and before.state is not after.state:
                continue  # That follows from the state.
            changed = [name for name in old[aspect] if old[aspect][name] != new[aspect][name]]
            if changed:
                parts = (_change(name, old[aspect][name], new[aspect][name]) for name in changed)
                cause = aspect == "state" and (after.reason or complaint(self._new.trail, after))
                yield aspect, "; ".join(parts) + (f": {cause}" if cause else "")

    def _compare_children(self, path: list[str], before: TaskRow, after: TaskRow) -> bool:
        old, new, slower = self._old.children(before), self._new.children(after), False
        for label in sorted(old.keys() | new.keys()):
            pairs, missing, extra = self._pair(old.get(label, []), new.get(label, []))
            for pair in pairs:
                slower |= self.compare([*path, label], *pair)
            for task in missing:
                lone = Difference("missing", [*path, label], task.id, None, _lone(self._old, task))
                lone.parent = after.id
                self._add(lone, unseen=self._new.may_hide_children(after))
            for task in extra:
                lone = Difference("extra", [*path, label], None, task.id, _lone(self._new, task))
                self._add(lone, unseen=self._old.may_hide_children(before))
        return slower

    def _add(self, difference: Difference, *, unseen: bool) -> None:
        (self._result.not_seen if unseen else self._result.differences).append(difference)

    def _pair(
        self, old: list[TaskRow], new: list[TaskRow]
    ) -> tuple[list[tuple[TaskRow, TaskRow]], list[TaskRow], list[TaskRow]]:
        """Those that are alike throughout, then those with the same work, and then any."""
        pairs = []
        old, new = (sorted(tasks, key=lambda task: task.seconds or 0.0) for tasks in (old, new))
        keys = [(self._old.digests, self._new.digests), (self._old.work, self._new.work), ({}, {})]
        for old_keys, new_keys in keys:
            waiting: dict[str | None, list[TaskRow]] = {}
            for task in reversed(old):
                waiting.setdefault(old_keys.get(task.id), []).append(task)
            for task in new:
                if alike := waiting.get(new_keys.get(task.id)):
                    pairs.append((alike.pop(), task))
            old_paired, new_paired = ({pair[side].id for pair in pairs} for side in (0, 1))
            old = [task for task in old if task.id not in old_paired]
            new = [task for task in new if task.id not in new_paired]
        return pairs, old, new


def _lone(side: _Side, task: TaskRow) -> str:
    below = side.sizes[task.id]
    return task.state + (f", with {below:,} below it" if below else "")


def _change(name: str, old: object, new: object) -> str:
    if name == "state":
        return f"{old} → {new}"
    if name == "stdout" and isinstance(old, Data) and isinstance(new, Data):
        if old.blob or new.blob:
            return f"other stdout: {format_size(old.size)} → {format_size(new.size)}"
        old, new = _first_lines_that_differ(old.inline, new.inline)
    if isinstance(old, str) and isinstance(new, str) and name in ("command", "stdout"):
        return f"{name}: {_around_change(old, new)!r} → {_around_change(new, old)!r}"
    return f"other {name}"


def _first_lines_that_differ(old: bytes, new: bytes) -> tuple[str, str]:
    ones, others = ([*text.decode(errors="replace").splitlines(True), ""] for text in (old, new))
    pairs = zip(ones, others, strict=False)
    return next(((one, other) for one, other in pairs if one != other), (ones[0], others[0]))


def _around_change(text: str, other: str) -> str:
    same = next((n for n, (a, b) in enumerate(zip(text, other, strict=False)) if a != b), None)
    start = max(0, (min(len(text), len(other)) if same is None else same) - NAME_CHARS_MAX // 2)
    shown = text[start:] if text.rstrip("\n") == other.rstrip("\n") else text[start:].rstrip("\n")
    return ("…" if start else "") + clip(shown, NAME_CHARS_MAX)
