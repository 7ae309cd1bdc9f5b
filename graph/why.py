"""`why`: from a task back along its causes, to the first failure or to what is being waited for."""

from msgspec import Struct

from byway.graph.complaints import complaint
from byway.graph.findings import cite
from byway.graph.model import TaskRow
from byway.graph.trail import Entry, Stint, Trail
from byway.graph.waits import waiting_for
from byway.protocol.tasks import State
from byway.protocol.text import format_duration


class Link(Struct):
    """One task in the chain. The next link is its cause, and the last is the answer."""

    task: str
    name: str
    state: State
    node: str | None
    detail: str
    evidence: list[str]


class _Next(Struct):
    task: TaskRow
    moment: Entry | None = None  # If it matters what the task was doing just before this.


def why(trail: Trail, task: TaskRow) -> list[Link]:
    chain: list[Link] = []
    asked: set[tuple[str, bool]] = set()
    step: _Next | None = _Next(task)
    while step and (key := (step.task.id, step.moment is None)) not in asked:
        asked.add(key)
        task = step.task
        detail, evidence, step = _explain(trail, task, step.moment)
        chain.append(Link(task.id, task.name, task.state, task.node, detail, cite(*evidence)))
    return chain


_Account = tuple[str, list[Entry | None], _Next | None]


def _explain(trail: Trail, task: TaskRow, moment: Entry | None) -> _Account:
    if not task.seen:
        nodes = ", ".join(trail.graph.unreached) or "a node"
        return f"not seen: only {nodes}, whose records were not read, could tell", [], None
    if moment or not task.state.final:
        wait = waiting_for(trail, task, moment)
        following = _Next(wait.child, moment) if wait.child else None
        return f"{'was' if moment else 'is'} {wait.detail}", [*wait.evidence], following
    end = trail.last(task.id, "settle") or trail.last(task.id, "result", "finish")
    stint = trail.stints(task.id)[-1] if trail.stints(task.id) else None
    evidence = [stint.result, stint.abandon, end] if stint else [end]
    if task.state is State.CANCELLED:
        return _cancelled(trail, task, evidence)
    if task.state is State.TIMED_OUT:
        stop = (stint and stint.stop) or _own_ending(trail, task) or end
        wait = waiting_for(trail, task, stop)
        following = _Next(wait.child, stop) if wait.child else None
        return (
            f"{_ending(trail, task)}; it was {wait.detail}",
            [*evidence, *wait.evidence],
            following,
        )
    if task.state is State.FAILED and (failed := failed_children(trail, task)):
        count = "a child" if len(failed) == 1 else f"{len(failed):,} children"
        first = ", first of all this one" if failed[1:] else ""
        return (
            f"{_ending(trail, task, own=True)}, after {count} had not succeeded{first}",
            evidence,
            _Next(failed[0]),
        )
    return _ending(trail, task), [*evidence, trail.last(task.id, "ruling", "reject")], None


def _ending(trail: Trail, task: TaskRow, *, own: bool = False) -> str:
    if task.reused is not None:
        return f"took its outcome from task {trail.label(task.reused)} of an earlier run"
    words = {State.FAILED: "failed", State.TIMED_OUT: "timed out", State.SUCCEEDED: "succeeded"}
    text = words.get(task.state, f"was {task.state}") + (f" on {task.node}" if task.node else "")
    if task.seconds is not None and task.state is State.SUCCEEDED:
        text += f" in {format_duration(task.seconds)}"
    if (count := len(trail.stints(task.id))) > 1:
        text += f" at attempt {count}"
    cause = task.reason or (f"exit {task.exit_code}" if task.exit_code else "")
    error = complaint(trail, task, own=own)
    return ": ".join(filter(None, (text, cause, error)))


def _own_ending(trail: Trail, task: TaskRow) -> Entry | None:
    return next(iter(trail.of(task.id, "ended")), None)


def _cancelled(trail: Trail, task: TaskRow, evidence: list[Entry | None]) -> _Account:
    """A stop comes from the task itself or from above, whichever ending its records lead to."""
    line = [task]
    while parent := trail.tasks.get(line[-1].parent or ""):
        line.append(parent)
    ending = _ending_behind(trail, trail.of(task.id, "stop", "settle"), {one.id for one in line})
    if ending is None:
        return _ending(trail, task), evidence, None
    origin = _own_ending(trail, source := trail.tasks[ending.task])
    if source is not task:
        return "was cancelled, as a task above it had ended", [*evidence, origin], _Next(source)
    requests = (entry for entry in trail.of(task.id, "request") if entry.body.verb == "cancel")
    if request := next(requests, None):
        detail = f"was cancelled by {request.body.user}, from {trail.names[request.node]}"
        return detail, [request, *evidence], None
    above = _ending_behind(trail, [origin or ending], {one.id for one in line[1:]})
    following = _Next(trail.tasks[above.task]) if above else None
    return _ending(trail, task), [*evidence, origin], following


def _ending_behind(trail: Trail, effects: list[Entry], tasks: set[str]) -> Entry | None:
    """The nearest cause that says one of these tasks has ended. The search stays among them."""
    queue, seen = list(effects), set()
    for entry in queue:
        if entry.kind == "ended" and entry.task in tasks:
            return entry
        for cause in entry.causes:
            if (
                cause not in seen
                and (earlier := trail.entries.get(cause))
                and earlier.task in tasks
            ):
                seen.add(cause)
                queue.append(earlier)
    return None


def failed_children(trail: Trail, task: TaskRow) -> list[TaskRow]:
    """Those that its last attempt knew to have ended badly, in the order that it heard."""
    stints = trail.stints(task.id)
    ended = []
    for child in trail.children.get(task.id, ()):
        if child.state.final and child.state is not State.SUCCEEDED:
            news = _news_of(trail, task, stints[-1] if stints else None, child)
            if news:
                ended.append((child.state is State.CANCELLED, news.position, child))
    return [child for _, _, child in sorted(ended, key=lambda one: one[:2])]


def _news_of(trail: Trail, parent: TaskRow, stint: Stint | None, child: TaskRow) -> Entry | None:
    if trail.last(child.id, "spawn") or stint is None:  # Its owner is its parent's.
        news, end = trail.last(child.id, "settle", "result"), trail.last(parent.id, "settle")
        end = _own_ending(trail, parent) or end
        return news if news and (not end or news.position < end.position) else None
    if trail.spec(child).detach and not trail.last(child.id, "deliver"):
        return None
    end = stint.stop or stint.result
    for finish in trail.of(child.id, "finish"):
        heard = finish.direction != "out" or not trail.sees(stint.node)
        in_time = end is None or finish.position < end.position
        if heard and in_time and finish.body.parent_attempt == stint.number:
            return finish
    return None
