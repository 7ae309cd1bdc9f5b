"""A run's failures, grouped by cause. What differs from task to task is masked first.

A task that only passed on a child's failure, or was stopped by what befell another, is no cause.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Protocol

from msgspec import Struct

from byway.graph.complaints import complaint
from byway.graph.model import Graph, TaskRow
from byway.graph.trail import Trail
from byway.graph.why import failed_children
from byway.protocol.errors import EXIT_LOST, EXIT_REFUSED
from byway.protocol.tasks import State

ITEM_CHARS_MIN = 2  # A shorter item would be found in words that have nothing to do with it.

# Besides a child's own: none, the 1 of `|| exit 1` and of an exception, and those of `delegate`.
_RELAYING_CODES = (None, 0, 1, *range(EXIT_LOST, EXIT_REFUSED + 1))
_MASKS = [
    (re.compile(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", re.IGNORECASE), "<id>"),
    (re.compile(r"\b0x[0-9a-f]+\b|\b(?![0-9]+\b)[0-9a-f]{8,}\b", re.IGNORECASE), "<id>"),
    (re.compile(r"\b[0-9]{8}\b|\b[0-9]{24}\b"), "<id>"),  # One in forty has no letter.
    (re.compile(r"(?<=/)tmp\.?[A-Za-z0-9_]{6,}"), "<id>"),
    (re.compile(r"[0-9]+([.,:][0-9]+)*"), "<n>"),
]


class Ended(Protocol):
    """A task, as a gathered run or a node's listing shows it."""

    command: str
    input: str | None
    state: State
    exit_code: int | None
    reason: str | None
    node: str | None


class Sighting(Struct):
    run: str
    submitted: str  # When the failed task was.


class Group(Struct):
    cause: str
    state: State
    count: int
    example: str  # The first task's own words.
    tasks: list[str]
    inputs: list[str]
    nodes: dict[str, int]
    earlier: list[Sighting]  # The runs that had this cause, latest first.
    similar: list["Likeness"]  # Other wordings that were joined to it, if that was asked for.


class Likeness(Struct):
    cause: str
    count: int
    similarity: float


def cause_of(task: Ended, error: str | None) -> str:
    """Equal for tasks that ended for the same reason, in any run."""
    words = _words(task, error)
    if task.input and len(task.input) >= ITEM_CHARS_MIN and not task.input.isdecimal():
        words = _without(words, task.input, "<item>")
    if task.node and task.reason:
        words = _without(words, task.node, "<node>")
    for pattern, mask in _MASKS:
        words = pattern.sub(mask, words)
    if not words:  # With only an exit code to go by, other programs are other causes.
        words = f"{os.path.basename(task.command.partition(' ')[0])} gave no reason"
    code = f"exit {task.exit_code}" if task.state is State.FAILED and task.exit_code else task.state
    return f"{code}: {words}"


def _words(task: Ended, error: str | None) -> str:
    return ": ".join(filter(None, (task.reason, error)))


def _without(text: str, word: str, mask: str) -> str:
    return re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", mask, text)


def is_failure(task: Ended) -> bool:
    return task.state.final and task.state is not State.SUCCEEDED


def troubled(trail: Trail) -> Iterator[TaskRow]:
    """Those that did not succeed, less what a successful parent had no more use for."""
    content: set[str | None] = set()
    for task in trail.tasks.values():
        spare = task.state is State.CANCELLED and task.parent in content
        if spare or task.state is State.SUCCEEDED:
            content.add(task.id)
        elif is_failure(task):
            yield task


def failures(trail: Trail) -> tuple[list[Group], int]:
    """The largest first, and how many other tasks did not succeed as a consequence."""
    groups: dict[str, Group] = {}
    consequences = 0
    for task in troubled(trail):
        children = failed_children(trail, task) if task.state is State.FAILED else []
        if _was_swept_along(trail, task) or (children and _passes_on(task, children)):
            consequences += 1
            continue
        error = complaint(trail, task, own=bool(children))
        cause = cause_of(task, error)
        group = groups.setdefault(
            cause, Group(cause, task.state, 0, _words(task, error), [], [], {}, [], [])
        )
        group.count += 1
        group.tasks.append(task.id)
        group.inputs += [] if task.input is None else [task.input]
        if task.node:
            group.nodes[task.node] = group.nodes.get(task.node, 0) + 1
    return sorted(groups.values(), key=lambda group: (-group.count, group.cause)), consequences


def _was_swept_along(trail: Trail, task: TaskRow) -> bool:
    verbs = (entry.body.verb for entry in trail.of(task.id, "request"))
    return task.state is State.CANCELLED and "cancel" not in verbs


def _passes_on(task: TaskRow, failed: list[TaskRow]) -> bool:
    """A parent may put up with a child's failure, and later fail for a reason of its own."""
    return task.exit_code in {*_RELAYING_CODES, *(child.exit_code for child in failed)}


def note_sightings(groups: list[Group], earlier: Iterable[tuple[str, Sighting]]) -> None:
    """`earlier` are the causes of other runs' failures."""
    by_cause = {group.cause: group for group in groups}
    noted: set[tuple[str, str]] = set()
    for cause, sighting in sorted(earlier, key=lambda one: one[1].submitted, reverse=True):
        if (group := by_cause.get(cause)) and (cause, sighting.run) not in noted:
            noted.add((cause, sighting.run))
            group.earlier.append(sighting)


def failed_inputs(graph: Graph) -> list[bytes]:
    """In the order of their lists: the items that are over and did not succeed, started or not.

    Of batches within batches, only the outer ones count: their items are what a person gave.
    """
    tasks = {task.id: task for task in graph.tasks()}
    within: set[str | None] = set()
    inputs = []
    for batch in tasks.values():
        if batch.parent in within:
            within.add(batch.id)
        elif batch.batch:
            within.add(batch.id)
            for item in graph.items(batch.id):
                task = tasks.get(item.task or "")
                if is_failure(task) if task else item.seen and batch.state.final:
                    inputs.append(item.raw)
    return inputs
