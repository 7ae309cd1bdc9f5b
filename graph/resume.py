"""The plan for resuming a run: what the new run is told is done, and what it might do twice.

It is a function of the gathered run. Whatever has no seed runs again, if its parent asks for it.
"""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from byway.graph.model import Graph
from byway.graph.remains import Part, Remains
from byway.graph.speeches import Path, bus_seeds
from byway.protocol.cells import AGENT_JOB, AGENT_RESULT, FACT, STEP_DONE
from byway.protocol.errors import BywayError
from byway.protocol.ids import path_id, resumed_id, short
from byway.protocol.tasks import Data, Seed, Spec, State


class Need(Struct, frozen=True):
    data: Data
    holders: list[str]  # Nodes' ids.


class Plan(Struct):
    run: str  # The one to be resumed,
    owner: str  # and the id of its owner.
    spec: Spec
    seeds: list[Seed]
    needs: list[Need]  # The blobs that the new owner must hold: the seeds' and the root's own.
    batches: set[Path]  # These are never reused whole, but item by item.
    fetched: dict[str, Data]  # What each task gave back, by the id that it will have.
    finished: bool  # The run succeeded, and nothing in it has to run again.
    doubts: list[str]  # Why work might be repeated unawares. A person must overrule these.
    might_repeat: list[str]

    def without(self, blobs: Collection[str]) -> "Plan":
        """The plan once it is known that nobody has these blobs."""
        if any(data.blob in blobs for data in self.spec.blobs):
            raise BywayError(
                f"no node that is up has the input or sent files of run {short(self.run)}",
                "start the node that owned it, or delegate the command afresh",
            )
        kept: list[Seed] = []
        dropped: list[Seed] = []
        for seed in self.seeds:
            (dropped if any(data.blob in blobs for data in _blobs(seed)) else kept).append(seed)
        done = {tuple(seed.path) for seed in kept if not seed.cell} - self.batches
        repeats = [
            f"{_seed_name(seed)} succeeded, but no node that is up has its output"
            for seed in dropped
            if not _within(tuple(seed.path), done)
        ]
        return replace(
            self,
            seeds=kept,
            needs=[need for need in self.needs if need.data.blob not in blobs],
            doubts=self.doubts + ["the output of finished work is out of reach"] * bool(repeats),
            might_repeat=self.might_repeat + repeats,
        )


def plan_resume(
    graph: Graph, *, here: str, now: float, redo: Sequence[str] = (), earlier: Sequence[str] = ()
) -> Plan:
    """`now` is the time on the node `here`. `redo` has ids, or their starts, of tasks in this
    run or in the `earlier` ones that it continues."""
    root = graph.root.defined() if graph.root else None
    if not root and graph.collected:
        raise BywayError(
            f"`byway gc` has taken run {short(graph.run)} on {', '.join(graph.collected)}",
            "delegate the command afresh",
        )
    if not root:
        raise BywayError(
            f"no node that is up knows the command of run {short(graph.run)}",
            "start the node that owns it; `gather` shows what is known",
        )
    if root.spec.scope:
        raise BywayError(
            f"run {short(graph.run)} was made by `byway.run`, in a program that is not a task",
            "run that program again; to make it resumable, delegate its main function as a task",
        )
    remains = Remains(graph, root, here, now)
    runs = [graph.run, *earlier, *filter(None, [root.resumes])]
    targets = {_find_target(remains, runs, text) for text in redo}
    _check_redoable(remains, targets)
    reruns = _reruns(remains, targets)
    subtrees, steps = _undone(remains)
    subtrees |= targets | {path for path, part in remains.parts.items() if not part.defined}
    seeds = [
        seed
        for (path, cell), seed in sorted(remains.seeds.items())
        if not (_within(path, subtrees) or (path, cell) in steps or (not cell and path in reruns))
    ]
    done = {tuple(seed.path) for seed in seeds if not seed.cell}
    paths = {*remains.parts, *(path for path, _ in remains.seeds)}
    seeds += bus_seeds(graph, root.order, paths, lambda path: _within(path, subtrees))
    blobs = dict.fromkeys(data for seed in seeds for data in _blobs(seed))
    needs = [Need(data, sorted(remains.holders[data.blob])) for data in blobs]
    if root.spec.blobs:
        nodes = {node for (node,) in graph.select("SELECT DISTINCT node_id FROM records")}
        needs += [Need(data, sorted({root.owner, *nodes})) for data in root.spec.blobs]
    doubts = [gap.detail for gap in graph.gaps if gap.kind != "uncopied"]  # Those are in `needs`.
    if any(not part.state.final for part in remains.parts.values()):
        doubts.append("some of its tasks are not known to have ended")
    doubts += _stray_undos(remains, done)
    successor = resumed_id(graph.run)
    return Plan(
        run=graph.run,
        owner=root.owner,
        spec=replace(root.spec, key="", detach=False),
        seeds=seeds,
        needs=needs,
        batches={path for path, part in remains.parts.items() if part.batch},
        fetched={path_id(successor, list(path)): tree for path, tree in remains.fetched.items()},
        finished=() in done and remains.parts[()].state is State.SUCCEEDED,
        doubts=doubts,
        might_repeat=list(_might_repeat(graph, remains, done)),
    )


def _within(path: Path, tops: set[Path]) -> bool:
    return any(path[:length] in tops for length in range(len(path) + 1))


def _blobs(seed: Seed) -> list[Data]:
    return seed.value.outcome.blobs if seed.value.outcome else []


def _find_target(remains: Remains, runs: list[str], text: str) -> Path:
    prefix = text.strip().lower()
    found = {path for path, part in remains.parts.items() if part.id.startswith(prefix)}
    found |= {path for (path, _), seed in remains.seeds.items() if seed.origin.startswith(prefix)}
    if not found:  # The same work has another id in each run.
        paths = {*remains.parts, *(path for path, _ in remains.seeds)}
        found = {p for p in paths for run in runs if path_id(run, list(p)).startswith(prefix)}
    hint = f"see `gather {short(runs[0])} --unfold`"
    if not (found and prefix):
        raise BywayError(f"run {short(runs[0])} has no task with the id {text!r}", hint)
    if len(found) > 1:
        raise BywayError(f"{text!r} is the start of several ids", "give more of the id")
    return found.pop()


def _check_redoable(remains: Remains, targets: set[Path]) -> None:
    """An agent replays what its model was told, and would never ask for such a task again."""
    for target in sorted(targets):
        for length, key in enumerate(target):
            agent, call = target[:length], "-".join(key.removeprefix(AGENT_JOB).split("-")[:2])
            if (agent, FACT + AGENT_RESULT + call) in remains.seeds and not _within(agent, targets):
                who = short(remains.seeds[agent, FACT + AGENT_RESULT + call].origin)
                raise BywayError(
                    f"the agent {who} has already gone on from the result of that task",
                    f"run the whole agent again, with --redo {who}",
                )


def _reruns(remains: Remains, targets: set[Path]) -> set[Path]:
    """The tasks that run again even if they succeeded, mostly for the sake of one below."""

    def succeeded(path: Path) -> bool:
        return (path, "") in remains.seeds

    # A parent that succeeds cancels the children that it no longer wants.
    unwanted = {
        path
        for path, part in remains.parts.items()
        if part.state is State.CANCELLED and path and succeeded(path[:-1])
    }
    causes = {p for p in remains.parts if not (succeeded(p) or _within(p, unwanted))}
    above = {path[:length] for path in causes | targets for length in range(len(path))}
    return above | {path for path, part in remains.parts.items() if part.undoes}


def _undone(remains: Remains) -> tuple[set[Path], set[tuple[Path, str]]]:
    """The subtrees and steps that `--undoes` took back. An undoing must be whole the next time."""
    subtrees, steps = set(), set()
    for path, part in remains.parts.items():
        if path and part.undoes and (path, "") in remains.seeds:
            subtrees |= {path, (*path[:-1], part.undoes)}
            steps.add((path[:-1], STEP_DONE + part.undoes))
    return subtrees, steps


def _stray_undos(remains: Remains, done: set[Path]) -> Iterator[str]:
    """If its key is misspelt, what an undoing took back would be reused."""
    steps = remains.steps_begun | remains.steps_ended
    for path, part in remains.parts.items():
        parent, key = path[:-1], part.undoes
        if key and (path, "") in remains.seeds and not _within(parent, done):
            sibling = (*parent, key) in remains.parts or ((*parent, key), "") in remains.seeds
            if not (
                sibling or (parent, key) in steps or (parent, STEP_DONE + key) in remains.seeds
            ):
                yield (
                    f"{_part_name(part)} undid {key!r}, which is no sibling's or step's key; "
                    "name what it took back with --redo, or that is reused"
                )


def _might_repeat(graph: Graph, remains: Remains, done: set[Path]) -> Iterator[str]:
    for path, part in remains.parts.items():
        if part.batch or _within(path, done):
            continue
        where = f" on {part.node}" if part.node else ""
        if not part.state.final:
            yield f"{_part_name(part)} was last seen {part.state}{where}"
        elif part.state is State.LOST:
            yield f"{_part_name(part)} was lost{where}"
        elif not part.defined:
            yield f"{_part_name(part)} and all below it, since its key was not seen"
    for path, key in sorted(remains.steps_begun):
        if not _within(path, done):
            yield f"step {key} of {_part_name(remains.parts[path])} began, and no end was seen"
    for node in sorted({gap.node for gap in graph.gaps if gap.node and gap.kind != "uncopied"}):
        yield f"whatever only {node} knew of"


def _part_name(part: Part) -> str:
    return f"{short(part.id)} ({part.name})" if part.name else short(part.id)


def _seed_name(seed: Seed) -> str:
    step = f"step {seed.cell.removeprefix(STEP_DONE)} of " if seed.cell else ""
    return step + short(seed.origin)
