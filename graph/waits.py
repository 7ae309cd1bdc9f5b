"""What a task is waiting for, or was at some moment: whatever it has asked and not had answered."""

from msgspec import Struct

from byway.graph.model import TaskRow
from byway.graph.trail import Entry, Trail
from byway.protocol.cells import STEP_BEGUN, STEP_DONE, TIMER
from byway.protocol.tasks import Spec
from byway.protocol.text import format_duration, format_size, plural


class Wait(Struct):
    detail: str  # It follows "is" or "was".
    evidence: list[Entry]
    child: TaskRow | None = None  # If the wait is for that.


def waiting_for(trail: Trail, task: TaskRow, moment: Entry | None) -> Wait:
    """Now, or else just before that record."""
    return _Waits(trail, task, moment).find()


class _Waits:
    def __init__(self, trail: Trail, task: TaskRow, moment: Entry | None) -> None:
        self._trail = trail
        self._task = task
        self._moment = moment
        self._spec = trail.spec(task)

    def _known(self, task: str, *kinds: str) -> list[Entry]:
        entries, moment = self._trail.of(task, *kinds), self._moment
        return [entry for entry in entries if not moment or entry.position < moment.position]

    def _own(self, *kinds: str) -> list[Entry]:
        return self._known(self._task.id, *kinds)

    def _on(self, node: str) -> str:
        unread = "" if self._trail.sees(node) else ", whose records were not read"
        return self._trail.names[node] + unread

    def find(self) -> Wait:
        if wait := self._at_a_gate() or self._for_a_limit():
            return wait
        if not self._spec.has_process:
            more = "more of its list" if self._task.batch else "its program to close it"
            return self._for_children() or Wait(f"waiting for {more}", self._own("admit")[:1])
        steps = self._own("offer", "accept", "decline", "result", "abandon")
        last = steps[-1] if steps else None
        if last is None or last.kind == "decline":
            return self._for_a_node(last)
        executor = self._executor(last)
        if last.kind == "offer":
            return Wait(f"waiting for an answer to its offer from {self._on(executor)}", [last])
        if last.kind == "accept":
            return self._running(last, executor)
        return self._after(last, executor)

    def _executor(self, entry: Entry) -> str:
        towards = "out" if entry.kind == "offer" else "in"
        return entry.peer if entry.peer and entry.direction == towards else entry.node

    def _at_a_gate(self) -> Wait | None:
        ruled = {ruling.body.rule for ruling in self._own("ruling")}
        for hold in self._own("hold"):
            if (rule := hold.body.rule).id not in ruled:
                detail = "held at a gate until somebody runs `byway approve` or `byway deny`"
                where = f" ({rule.source})" if rule.source else ""
                return Wait(f"{detail}: {rule.why or rule.text}{where}", [hold])
        return None

    def _for_a_limit(self) -> Wait | None:
        last = next(reversed(self._own("charge", "charged")), None)
        if last and last.kind == "charge" and last.peer:
            keeper = last.peer if last.direction == "out" else last.node
            return Wait(f"waiting to be counted against a limit by {self._on(keeper)}", [last])
        return None

    def _for_a_node(self, decline: Entry | None) -> Wait:
        detail = f"queued at {self._task.owner}, waiting for {_need(self._spec)}"
        down = (node.name for node in self._trail.graph.nodes if not node.reached)
        if fitting := [name for name in down if self._spec.on in ("", name)]:
            detail += f"; {', '.join(fitting)} did not answer"
        if decline:
            detail += f"; its last offer was declined: {decline.body.reason}"
        return Wait(detail, [decline] if decline else self._own("admit", "spawn")[:1])

    def _after(self, last: Entry, executor: str) -> Wait:
        """An attempt is over, and the task is not."""
        what = f"attempt {last.attempt}"
        if last.kind == "result" and last.direction == "out" and last.peer:
            return Wait(f"waiting for the result of {what} to reach {self._on(last.peer)}", [last])
        if checker := self._for_children(spawned=True):
            return checker
        if last.kind == "result" and last.outcome.blobs and last.peer:
            return Wait(f"waiting for the output of {what} from {self._on(executor)}", [last])
        how = "was lost" if last.kind == "abandon" else f"ended as {last.outcome.state}"
        return Wait(f"waiting to be tried again, since {what} {how}", [last])

    def _running(self, accept: Entry, executor: str) -> Wait:
        if stops := [stop for stop in self._own("stop") if stop.attempt == accept.attempt]:
            detail = f"being stopped on {self._on(executor)}: {stops[0].body.reason}"
            return Wait(detail, stops[:1])
        return (
            self._for_a_message(accept.attempt)
            or self._for_a_model(accept, executor)
            or self._for_children()
            or self._in_a_cell(accept.attempt, executor)
            or Wait(f"running on {self._on(executor)}", [accept])
        )

    def _for_a_message(self, attempt: int) -> Wait | None:
        over = {entry.body.nonce for entry in self._own("heard", "unhear")}
        for hear in self._own("hear"):
            if hear.attempt == attempt and hear.body.nonce not in over:
                return Wait(f"listening for a message on the topic {hear.body.topic!r}", [hear])
        return None

    def _for_a_model(self, accept: Entry, executor: str) -> Wait | None:
        """An agent claims tokens before each call, and settles the claim after it."""
        last = next(reversed(self._own("spend", "allow")), None)
        began = self._trail.twin(accept) or accept  # Its owner may hear of that after a claim.
        if not last or last.position < began.position:
            return None
        if last.kind == "spend":
            keeper = self._on(last.body.budget.node)
            return Wait(f"waiting for {keeper}, which keeps its budget, to answer", [last])
        if last.body.later:
            return Wait("waiting for other agents' calls to leave room in its budget", [last])
        if last.body.output_tokens:
            return Wait(f"waiting on {self._on(executor)} for its model's reply", [last])
        return None

    def _for_children(self, *, spawned: bool = False) -> Wait | None:
        """A detached child may be waited for too, but nothing records that until it has ended."""
        kinds = ("spawn",) if spawned else ("submit", "spawn")
        unfinished = [
            (child, asked[0])
            for child in self._trail.children.get(self._task.id, ())
            if (asked := self._known(child.id, *kinds)) and not self._had_ended(child)
        ]
        if not unfinished:
            return None
        child, asked_for = min(unfinished, key=lambda one: self._trail.spec(one[0]).detach)
        many = f"{len(unfinished):,} children, first of all for this one"
        return Wait(f"waiting for {many if unfinished[1:] else 'a child'}", [asked_for], child)

    def _had_ended(self, child: TaskRow) -> bool:
        if self._moment is None:
            return child.state.final
        # A deadline that they share stops a child as it stops its parent, and perhaps just before.
        cut_off = child.state is self._task.state and child.reason == self._task.reason
        return bool(self._known(child.id, "settle", "finish")) and not cut_off

    def _in_a_cell(self, attempt: int, executor: str) -> Wait | None:
        """Nothing records the end of a sleep, so it can only be the last thing that was asked."""
        asked = [e for e in self._own("remember") if e.attempt == attempt and e.direction != "in"]
        if not asked:
            return None
        key, running = asked[-1].body.key, f"running on {self._on(executor)}"
        if key.startswith(STEP_BEGUN):
            return Wait(f"{running}, in its step {key.removeprefix(STEP_BEGUN)!r}", asked[-1:])
        if key.startswith(TIMER):
            length = format_duration(float(key.removeprefix(TIMER).partition("#")[0]))
            return Wait(f"{running}, where it last began a sleep of {length}", asked[-1:])
        if key.startswith(STEP_DONE):
            return Wait(f"{running}, after its step {key.removeprefix(STEP_DONE)!r}", asked[-1:])
        return None


def _need(spec: Spec) -> str:
    needs = [f"{spec.slots} free slots" if spec.slots > 1 else "a free slot"]
    needs += [plural(spec.gpus, "GPU")] * bool(spec.gpus)
    needs += [f"{format_size(spec.memory)} of memory"] * bool(spec.memory)
    has = [*(f"{name}={value}" for name, value in spec.where.items()), *spec.secrets]
    place = spec.on or ("a node with " + ", ".join(has) if has else "any node")
    return f"{' and '.join(needs)} on {place}"
