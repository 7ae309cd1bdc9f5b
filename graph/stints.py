"""Drift in a task's attempts: each should be asked for, start, end once, and be believed.

An end that somebody chose, by a cancel or a limit, is no drift. Nor is work that is still going.
"""

from collections.abc import Iterator
from itertools import combinations, pairwise

from byway.graph.findings import Finding, Unseen, cite
from byway.graph.model import TaskRow
from byway.graph.trail import Stint, Trail
from byway.protocol.tasks import State


def attempts(trail: Trail) -> Iterator[Finding]:
    for task in trail.tasks.values():
        stints = trail.stints(task.id)
        started = [stint for stint in stints if stint.accept]
        if not started:
            yield from _never_started(trail, task, stints)
        for stint in started:
            yield from _orphan(trail, task, stint)
            yield from _ending(trail, task, stint)
        following = dict(pairwise(sorted({stint.number for stint in started})))
        for earlier, later in combinations(started, 2):
            if later.number <= following.get(earlier.number, earlier.number):
                yield from _overlap(trail, earlier, later)
        if task.state is State.SUCCEEDED and task.reason and trail.spec(task).fetch:
            evidence = cite(trail.last(task.id, "result"), trail.last(task.id, "settle"))
            detail = f"it succeeded, but {task.reason}"
            yield Finding("missing_files", task.id, task.node, detail, evidence)


def _never_started(trail: Trail, task: TaskRow, stints: list[Stint]) -> Iterator[Finding]:
    settle = trail.last(task.id, "settle")
    given_up = task.state is State.LOST or any(stint.abandon for stint in stints)
    if not (settle and given_up and trail.spec(task).has_process):
        return
    evidence = cite(trail.last(task.id, "admit", "spawn"), *(s.offer for s in stints), settle)
    if unread := [stint.node for stint in stints if not trail.sees(stint.node)]:
        name = trail.names[unread[0]]
        detail = f"it was offered to {name}, and may or may not have started"
        yield Unseen("unstarted", task.id, name, detail, evidence)
    else:
        detail = f"{task.owner} accepted it, and no node ever started it: {task.reason}"
        yield Finding("unstarted", task.id, task.owner, detail, evidence)


def _orphan(trail: Trail, task: TaskRow, stint: Stint) -> Iterator[Finding]:
    node, heard = trail.names[stint.node], stint.offer_heard
    what = f"{node} ran attempt {stint.number}"
    evidence = cite(heard, stint.accept)
    if heard and heard.peer and (not stint.offer or stint.offer.inferred):
        owner = trail.names[heard.peer]
        if trail.sees(heard.peer) or heard.peer in trail.restored:
            detail = f"{what}, and its owner, {owner}, has no record of asking for it"
            yield Finding("orphan", task.id, node, detail, evidence)
        else:
            detail = f"{what}, for an owner whose records were not read"
            yield Unseen("orphan", task.id, owner, detail, evidence)
    elif task.parent and not trail.of(task.parent):
        detail = f"{what}, and no record of its parent was found"
        kind = Unseen if trail.graph.gaps else Finding
        yield kind("orphan", task.id, node, detail, evidence)


def _ending(trail: Trail, task: TaskRow, stint: Stint) -> Iterator[Finding]:
    node, what = trail.names[stint.node], f"attempt {stint.number}"

    def found(kind: str, detail: str) -> Finding:
        evidence = cite(stint.accept, stint.abandon, stint.result, stint.result_heard, settle)
        return Finding(kind, task.id, node, detail, evidence)

    # An owner that was restored from before its offer settles the task without naming the attempt.
    settle = trail.last(task.id, "settle") if stint is trail.stints(task.id)[-1] else None
    verdict = stint.abandon or settle
    if not stint.result:
        if not trail.sees(stint.node) and stint.node not in trail.restored:
            detail = f"{what} started on {node}, and its end was not read"
            yield Unseen("unended", task.id, node, detail, cite(stint.accept, verdict))
        elif verdict and (stint.stop or not trail.sees(stint.node) or _told(trail, stint)):
            yield found("unended", f"{what} started on {node}, which has recorded no end of it")
        elif verdict:
            detail = f"{task.owner} has given {what} up, and {node} still has it running"
            yield found("disagreement", detail)
        return
    outcome, heard = stint.result.outcome, stint.result_heard
    if outcome.state is State.LOST:
        yield found("unended", f"{what} started on {node}, and nobody saw it end: {outcome.reason}")
    elif outcome.state is State.REFUSED and outcome.exit_code is None:
        yield found("unstarted", f"{node} accepted {what}, and never started it: {outcome.reason}")
    elif verdict and heard and heard.position > verdict.position:
        if outcome.state is not State.CANCELLED:  # That is only the answer to being given up.
            detail = f"{what} {outcome.state} on {node}, after {task.owner} had given it up"
            yield found("late", detail)
    elif stint.abandon:
        detail = f"{node} says that {what} {outcome.state}, and {task.owner} that it was lost"
        yield found("disagreement", f"{detail}: {stint.abandon.body.reason}")
    elif settle and _contradicts(trail, task, outcome.state):
        detail = f"{node} says {outcome.state} of {what}, and {task.owner} says {task.state}"
        yield found("disagreement", detail)


def _contradicts(trail: Trail, task: TaskRow, told: State) -> bool:
    """A success need not count if a checker had yet to pass it."""
    if told is not State.SUCCEEDED:
        return task.state is State.SUCCEEDED
    checkers = (c for c in trail.children.get(task.id, ()) if trail.last(c.id, "spawn"))
    judged = trail.last(task.id, "reject") or any(checkers)
    return task.state is not State.SUCCEEDED and not judged


def _told(trail: Trail, stint: Stint) -> bool:
    """Whether the executor has heard that the attempt was given up."""
    return any(
        entry.node == stint.node and entry.attempt == stint.number and entry.direction != "out"
        for entry in trail.of(stint.task, "supersede")
    )


def _overlap(trail: Trail, earlier: Stint, later: Stint) -> Iterator[Finding]:
    if _ended_before(earlier, later):
        return
    first, second = trail.names[earlier.node], trail.names[later.node]
    detail = (
        f"attempt {later.number} started on {second} "
        f"before attempt {earlier.number} was known to have ended on {first}"
    )
    evidence = cite(earlier.accept, earlier.abandon, later.accept, earlier.result)
    kind = Finding if earlier.result or trail.sees(earlier.node) else Unseen
    yield kind("overlap", earlier.task, first, detail, evidence)


def _ended_before(earlier: Stint, later: Stint) -> bool:
    """By causes, or else by lengths of time that were each measured on one clock."""
    accept, result, offer = earlier.accept, earlier.result, later.offer
    if not (accept and result and offer):
        return False
    if result.outcome.state is State.LOST:
        return True  # Its processes went with their host, and that is reported as unended.
    if earlier.result_heard and earlier.result_heard.position < offer.position:
        return True
    heard = earlier.accept_heard
    return heard is not None and result.time - accept.time <= offer.time - heard.time
