"""Drift between a parent and its children: a retry asks for other work, or a result goes unread."""

from collections.abc import Iterator

from byway.graph.findings import Finding, cite
from byway.graph.model import TaskRow
from byway.graph.trail import NAME_CHARS_MAX, Entry, Stint, Trail
from byway.graph.usage import bill
from byway.protocol.ids import task_digest
from byway.protocol.tasks import State
from byway.protocol.text import clip, format_duration

READING_SECONDS = 0.25  # The time that a parent or a client gets to take a result.

# By a child's id and the digest of its work.
Requests = dict[tuple[str, str], Entry]


def diverged(trail: Trail) -> Iterator[Finding]:
    """Going further than the last attempt is no drift, and neither is stopping short of it."""
    for task in trail.tasks.values():
        stints = [stint for stint in trail.stints(task.id) if stint.accept]
        if len(stints) < 2:
            continue
        asked = _requests(trail, task)
        earlier: Requests = {}
        for stint in stints:
            mine = asked.get(stint.number, {})
            if stint.stop:  # What it asks for on its way out is not the work that a retry repeats.
                mine = {work: e for work, e in mine.items() if e.position < stint.stop.position}
            yield from _compare(trail, stint, earlier, mine)
            earlier |= mine
        yield from _other_lists(trail, task)


def _requests(trail: Trail, task: TaskRow) -> dict[int, Requests]:
    asked: dict[int, Requests] = {}
    for child in trail.children.get(task.id, ()):
        for entry in trail.of(child.id, "submit"):
            if entry.direction != "in" and not (submit := entry.body).definition.spec.undoes:
                work = (child.id, task_digest(submit.definition))
                asked.setdefault(submit.parent_attempt, {}).setdefault(work, entry)
    return asked


def _compare(trail: Trail, stint: Stint, earlier: Requests, mine: Requests) -> Iterator[Finding]:
    new = [entry for work, entry in mine.items() if work not in earlier]
    dropped = [entry for work, entry in earlier.items() if work not in mine]
    ended = stint.result and stint.result.outcome.state in (State.SUCCEEDED, State.FAILED)
    if not ended:  # It might yet have asked for the rest, but a key cannot be used twice.
        keys = {entry.task for entry in new} & {entry.task for entry in dropped}
        new, dropped = ([e for e in entries if e.task in keys] for entries in (new, dropped))
    if new and dropped and (ended or not stint.stop):
        detail = (
            f"attempt {stint.number} asked for {_commands(new)}, "
            f"and not for {_commands(dropped)} as an earlier one had"
        )
        node = trail.names[stint.node]
        yield Finding("diverged", stint.task, node, detail, cite(dropped[0], new[0]))


def _commands(submits: list[Entry]) -> str:
    first = clip(submits[0].body.definition.spec.command, NAME_CHARS_MAX)
    return f"`{first}`" + (f" and {len(submits) - 1:,} more" if submits[1:] else "")


def _other_lists(trail: Trail, task: TaskRow) -> Iterator[Finding]:
    for batch in (child for child in trail.children.get(task.id, ()) if child.batch):
        for refuse in trail.of(batch.id, "refuse"):
            if refuse.direction != "in" and "first given" in (reason := refuse.body.reason):
                detail = f"a retry gave another list to the batch {trail.label(batch.id)}: {reason}"
                evidence = cite(*trail.of(batch.id, "feed")[:1], refuse)
                yield Finding("diverged", task.id, task.node, detail, evidence)


def unread(trail: Trail) -> Iterator[Finding]:
    """A success that a client was waiting for, and that no client was given."""
    used = bill(trail.graph).tree
    for task in trail.tasks.values():
        if task.state is not State.SUCCEEDED or task.reused is not None:
            continue
        if trail.last(task.id, "spawn"):  # An item or a checker, which its owner reads itself.
            continue
        settle = trail.last(task.id, "settle")
        if not settle or not trail.sees(settle.node) or trail.last(task.id, "deliver"):
            continue
        spec = trail.spec(task)
        if spec.detach or spec.scope or _cancelled(trail, task):
            continue
        parent = trail.tasks.get(task.parent or "")
        proof = _passed_over(trail, parent, task) if parent else None
        if proof or not (parent or _only_just(trail, settle)):
            detail = f"nobody read its result, which took {_time(trail, task)}"
            detail += f" and {used[task.id]}" if task.id in used else ""
            yield Finding("unread", task.id, task.node, detail, cite(settle, proof))


def _cancelled(trail: Trail, task: TaskRow) -> bool:
    return any(entry.body.verb == "cancel" for entry in trail.of(task.id, "request"))


def _only_just(trail: Trail, entry: Entry) -> bool:
    """Whether its node was read too soon afterwards for a client to have acted on it."""
    read_at = trail.read_at.get(entry.node)
    # A copied journal is read by another clock, which may be far behind.
    return read_at is not None and abs(read_at - entry.time) < READING_SECONDS


def _passed_over(trail: Trail, parent: TaskRow, child: TaskRow) -> Entry | None:
    """The end of a parent that had time to read the child's result, or was lost before it could."""
    if not parent.state.final:
        return None
    finishes = [entry for entry in trail.of(child.id, "finish") if entry.direction != "out"]
    ends = {stint.number: stint.stop or stint.result for stint in trail.stints(parent.id)}
    ends[0] = trail.last(parent.id, "close")  # The program of a scope counts as attempt 0.
    for finish in finishes:
        end = ends.get(finish.body.parent_attempt)
        if end and end.node == finish.node and end.time - finish.time >= READING_SECONDS:
            return end
    return trail.last(parent.id, "settle") if parent.state is State.LOST else None


def _time(trail: Trail, task: TaskRow) -> str:
    """A task's own time includes its waits for its children. A batch has only theirs."""
    parts = trail.children.get(task.id, []) if task.batch else [task]
    return format_duration(sum(part.seconds or 0.0 for part in parts))
