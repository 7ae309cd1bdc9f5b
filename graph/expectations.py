"""What a run should have done: the `[[expect]]` tables of policies, or what a good run did.

Nothing is held against a run that a gap might explain, or that it still has time to do.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from byway.graph.diff import Difference, diff
from byway.graph.findings import Finding, Unseen, cite
from byway.graph.model import TaskRow
from byway.graph.trail import NAME_CHARS_MAX, Entry, Trail
from byway.protocol.policy import Expect
from byway.protocol.text import clip

EVIDENCE_MAX = 16  # For a count, which rests on every task that it counted.
BASELINE_ASPECTS = ("state", "time")  # Commands and output differ between two good runs too.


def own_expectations(trail: Trail) -> Iterator[Finding]:
    """A policy's expectations hold for the task that was given it, and all below that."""
    inherited: dict[str | None, int] = {}
    for task in trail.tasks.values():
        policies = trail.spec(task).policies
        inherited[task.id] = len(policies)
        for policy in policies[inherited.get(task.parent, 0) :]:
            yield from expectations(trail, task, policy.expects)


def expectations(trail: Trail, top: TaskRow, expects: Sequence[Expect]) -> Iterator[Finding]:
    scope = [top]
    for task in scope if expects else ():
        scope += trail.children.get(task.id, ())
    for expect in expects:
        yield from _Check(trail, scope, expect).run()


class _Check:
    def __init__(self, trail: Trail, scope: list[TaskRow], expect: Expect) -> None:
        self._trail = trail
        self._scope = scope
        self._expect = expect
        self._tasks = self._named(expect.name)
        # More tasks may yet be asked for, or may lie in records that were not read.
        self._whole = not trail.graph.gaps and all(task.state.final for task in scope)

    def _named(self, glob: str) -> list[TaskRow]:
        """A batch goes by the name that its items are made from, and must not count as one."""
        return [task for task in self._scope if not task.batch and fnmatchcase(task.name, glob)]

    def _found(
        self, task: TaskRow, fact: str, *evidence: Entry | None, certain: bool = True
    ) -> Finding:
        expect = self._expect
        detail = fact + (f": {expect.why}" if expect.why else "")
        detail += f" ({expect.source})" if expect.source else ""
        kind = Finding if certain else Unseen
        return kind("expectation", task.id, task.node, detail, cite(*evidence))

    def _end(self, task: TaskRow) -> Entry | None:
        return self._trail.last(task.id, "settle") or self._trail.last(task.id, "result", "finish")

    def run(self) -> Iterator[Finding]:
        expect = self._expect
        yield from self._count()
        for task in self._tasks:
            over = task.seen and task.state.final
            if expect.state and task.state != expect.state:
                fact = f"it should be {expect.state}, and is {task.state}"
                yield self._found(task, fact, self._end(task), certain=over)
            if expect.output and over:
                yield from self._output(task)
        if expect.before:
            yield from self._order()

    def _count(self) -> Iterator[Finding]:
        expect, count, top = self._expect, len(self._tasks), self._scope[0]
        # A test of tasks that never came to be must not pass for want of them.
        least = 1 if expect.min is None and expect.max is None else expect.min or 0
        if count < least:
            wanted, certain = f"at least {least:,}", self._whole and not self._reused()
        elif expect.max is not None and count > expect.max:
            wanted, certain = f"at most {expect.max:,}", True
        else:
            return
        firsts = (self._trail.last(t.id, "admit", "spawn") for t in self._tasks[:EVIDENCE_MAX])
        fact = f"{wanted} of its tasks should be named {expect.name!r}, and it has {count:,}"
        yield self._found(top, fact, *firsts, self._end(top), certain=certain)

    def _reused(self) -> bool:
        """The children of a reused task are in the run that it came from."""
        return any(task.reused is not None for task in self._scope)

    def _output(self, task: TaskRow) -> Iterator[Finding]:
        outcome = self._trail.outcome(task.id)
        text, whole = self._trail.text(outcome.stdout) if outcome else ("", False)
        glob = self._expect.output
        if whole:
            fits = fnmatchcase(text, glob) or fnmatchcase(text.strip(), glob)
        else:  # Only a glob that starts with a star can be shown to fit by the end alone.
            fits = glob.startswith("*") and any(fnmatchcase(t, glob) for t in (text, text.rstrip()))
        if not fits:
            what = f"is {clip(text.strip(), NAME_CHARS_MAX)!r}" if whole else "was not read whole"
            fact = f"its stdout should match {glob!r}, and {what}"
            yield self._found(task, fact, self._end(task), certain=whole)

    def _order(self) -> Iterator[Finding]:
        """By causes: each start must follow from each end, and not merely come later."""
        firsts = {task.id: 1 << place for place, task in enumerate(self._tasks)}
        everyone, known = sum(firsts.values()), self._ends_known(firsts)
        for task in self._named(self._expect.before):
            start = next((s.accept for s in self._trail.stints(task.id) if s.accept), None)
            if start and (unknown := everyone & ~known[start.id] & ~firsts.get(task.id, 0)):
                first = self._tasks[unknown.bit_length() - 1]
                fact = f"it should start after {self._trail.label(first.id)} ends, and did not wait"
                certain = not self._trail.graph.gaps
                yield self._found(task, fact, start, self._end(first), certain=certain)

    def _ends_known(self, bits: dict[str, int]) -> dict[str, int]:
        """For each start: the tasks whose ends its node had heard of, through any messages."""
        by_node: dict[str, int] = {}
        known: dict[str, int] = {}
        for entry in self._trail.entries.values():
            mask = by_node.get(entry.node, 0)
            if (twin := self._trail.twin(entry)) and known.get(twin.id, 0) & ~mask:
                mask |= known[twin.id]
            if entry.kind == "settle" and entry.task in bits:
                mask |= bits[entry.task]
            by_node[entry.node] = mask
            if entry.direction == "out" or entry.kind == "accept":
                known[entry.id] = mask
        return known


def against_baseline(trail: Trail, good: Trail) -> Iterator[Finding]:
    result = diff(good, trail, BASELINE_ASPECTS)
    yield from (_from_difference(trail, one, Finding) for one in result.differences)
    yield from (_from_difference(trail, one, Unseen) for one in result.not_seen)


def _from_difference(trail: Trail, difference: Difference, kind: type[Finding]) -> Finding:
    task = difference.after or difference.parent or trail.graph.run
    name = clip(difference.path[-1], NAME_CHARS_MAX) if difference.path else ""
    details = {
        "missing": f"it lacks the child {name!r}, which the baseline has",
        "extra": "the baseline has no such task",
    }
    detail = details.get(difference.kind, f"against the baseline, {difference.detail}")
    row, evidence = trail.tasks.get(task), cite(*trail.of(task)[:1], trail.last(task, "settle"))
    return kind("baseline", task, row.node if row else None, detail, evidence)
