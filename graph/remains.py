"""What a gathered run leaves to one that resumes it: outcomes and cells, by key path."""

from msgspec import Struct
from msgspec.structs import replace

from byway.graph.model import Graph, RecordRow, TaskRow
from byway.graph.speeches import Path
from byway.protocol.cells import FACT, STEP_BEGUN, STEP_DONE, TIMER
from byway.protocol.facts import facts_of
from byway.protocol.ids import task_digest
from byway.protocol.messages import Accept, Plant, Recall, Remember, Result, Submit
from byway.protocol.policy import decide
from byway.protocol.records import Settle, decode_body
from byway.protocol.tasks import Cell, Data, Outcome, Seed, State, Task


class Part(Struct, gc=False):
    """A task of the run."""

    id: str
    name: str
    state: State
    node: str | None
    batch: bool = False
    undoes: str = ""
    defined: bool = True  # If not, its key is unknown and its id stands in its path.


class Remains:
    """`seeds` holds all that could be seeded, before any rule says what must run again."""

    def __init__(self, graph: Graph, root: Task, here: str, now: float) -> None:
        self.parts: dict[Path, Part] = {}
        self.seeds: dict[tuple[Path, str], Seed] = {}  # By path and cell.
        self.holders: dict[str, set[str]] = {}  # The nodes that have had each blob.
        self.steps_begun: set[tuple[Path, str]] = set()  # Those with no recorded end.
        self.steps_ended: set[tuple[Path, str]] = set()
        self.fetched: dict[Path, Data] = {}  # By the root or its items, however they ended.
        self._graph = graph
        self._root = root
        self._checked: set[str] = set()  # Their Results count only if their owners settled so.
        self._paths: dict[str, Path] = {}
        self._digests: dict[str, str] = {}
        # Clocks differ, so on another node only the time up to its last record is sure to be past.
        latest = "SELECT node_id, max(time) FROM records WHERE NOT inferred GROUP BY node_id"
        self._clocks: dict[str, float] = {**dict(graph.select(latest)), here: now}
        for task in graph.tasks():
            self._add_part(task)
        self._undos = self._undos_asked()
        for record in graph.records("plant", "accept", "result", "settle", "remember", "recall"):
            if not record.inferred:
                self._add_record(record)
        self.steps_begun -= self.steps_ended

    def _add_part(self, task: TaskRow) -> None:
        definition = task.defined()
        if definition and definition.checking:
            return  # A validator belongs to the attempt that it judged.
        path: Path = ()
        if task.id != self._root.id:
            path = (
                *self._paths.get(task.parent or "", ()),
                definition.key if definition else task.id,
            )
        self._paths[task.id] = path
        part = self.parts[path] = Part(task.id, task.name, task.state, task.node, bool(task.batch))
        if definition:
            part.undoes = definition.spec.undoes
            rules = decide(definition.spec.policies, facts_of(definition))
            if any(rule.then == "check" for rule in rules):
                self._checked.add(task.id)
            self._digests[task.id] = task_digest(definition)
        else:
            part.defined = False

    def _undos_asked(self) -> dict[str, dict[str, int]]:
        """By parent: its `--undoes` children, and the latest attempt to ask for each."""
        undos = {p.id for p in self.parts.values() if p.undoes and p.state is not State.REFUSED}
        asked: dict[str, dict[str, int]] = {}
        for record in self._graph.records("submit") if undos else ():
            if record.task in undos and not record.inferred:
                submit = decode_body(record.raw)
                assert isinstance(submit, Submit)
                latest = asked.setdefault(submit.definition.parent or "", {})
                latest[submit.task] = max(submit.parent_attempt, latest.get(submit.task, 0))
        return asked

    def _add_record(self, record: RecordRow) -> None:
        body = decode_body(record.raw)
        if isinstance(body, Plant):
            if body.order == self._root.order:
                self._carry_over(body.seeds, record)
        elif (path := self._paths.get(record.task)) is None:
            return
        elif isinstance(body, Accept) and body.checks:
            self._checked.add(record.task)
        elif isinstance(body, Result) and record.task in self._checked:
            return
        elif isinstance(body, Result | Settle):
            self._add_outcome(path, body, record)
        elif isinstance(body, Remember | Recall) and body.value:
            self._add_cell(path, body, body.value, record)

    def _carry_over(self, seeds: list[Seed], record: RecordRow) -> None:
        """Plants precede the run's other records, so whatever it did itself replaces these."""
        for seed in seeds:
            path = tuple(seed.path)
            part = self.parts.get(path)
            if seed.value.speech:
                continue  # The bus is one log, which `bus_seeds` numbers afresh.
            if seed.cell.startswith(TIMER):
                self._add_timer(path, replace(seed, age=seed.age + self._since(record)))
            elif seed.cell or not part or self._digests.get(part.id) == seed.value.digest:
                self.seeds[path, seed.cell] = seed
                self._note_holders(seed.value.outcome, record)

    def _add_outcome(self, path: Path, body: Result | Settle, record: RecordRow) -> None:
        shown = not path or (len(path) == 1 and self._root.spec.batch)
        if shown and isinstance(body, Settle) and body.outcome.files.blob:
            self.fetched[path] = body.outcome.files
        if body.outcome.state is not State.SUCCEEDED or record.task not in self._digests:
            return
        self._note_holders(body.outcome, record)
        if isinstance(body, Settle):  # It beats a late result: it is what the parent was given.
            node = self.parts[path].node or ""
        elif (path, "") in self.seeds:
            return
        elif any(asked < body.attempt for asked in self._undos.get(body.task, {}).values()):
            return  # It went on as if an earlier attempt had undone nothing.
        else:
            node = self._sender(record)
        origin = body.seed.origin if isinstance(body, Settle) and body.seed else record.task
        value = Cell(self._digests[record.task], body.outcome)
        self.seeds[path, ""] = Seed(list(path), value, origin=origin, node=node)

    def _add_cell(
        self, path: Path, body: Remember | Recall, value: Cell, record: RecordRow
    ) -> None:
        seed = Seed(list(path), value, body.key, origin=record.task)
        if body.key.startswith(STEP_BEGUN):
            self.steps_begun.add((path, body.key.removeprefix(STEP_BEGUN)))
        elif body.key.startswith(STEP_DONE) and value.outcome:
            self.steps_ended.add((path, body.key.removeprefix(STEP_DONE)))
            self._note_holders(value.outcome, record)
            # A step whose Remember got no answer has still been done.
            answered = isinstance(body, Recall)
            if value.outcome.state is State.SUCCEEDED:
                if answered or (path, body.key) not in self.seeds:
                    self.seeds[path, body.key] = seed
            elif answered:
                self.seeds.pop((path, body.key), None)
        elif body.key.startswith(FACT) and isinstance(body, Recall):
            self.seeds[path, body.key] = seed
            self._note_holders(value.outcome, record)
        elif body.key.startswith(TIMER) and isinstance(body, Recall):
            self._add_timer(path, replace(seed, age=body.age + self._since(record)))

    def _add_timer(self, path: Path, seed: Seed) -> None:
        """Each record shows that a timer is at least so old."""
        known = self.seeds.get((path, seed.cell))
        if not known or known.age < seed.age:
            self.seeds[path, seed.cell] = seed

    def _since(self, record: RecordRow) -> float:
        return max(0.0, self._clocks[record.node_id] - record.time)

    def _sender(self, record: RecordRow) -> str:
        sender = record.peer_id if record.direction == "in" else None
        return self._graph.names[sender or record.node_id]

    def _note_holders(self, outcome: Outcome | None, record: RecordRow) -> None:
        for data in outcome.blobs if outcome else ():
            holders = self.holders.setdefault(data.blob, set())
            holders.update(filter(None, (record.node_id, record.peer_id)))
