"""What a task is, and how it can end."""

import enum
import shlex
from typing import Annotated, Literal

from msgspec import Meta

from byway.protocol import errors, limits
from byway.protocol.agents import Agent, Budget, Served, Usage
from byway.protocol.codec import Plain
from byway.protocol.data import NO_DATA as NO_DATA
from byway.protocol.data import Count as Count
from byway.protocol.data import Data as Data
from byway.protocol.policy import POLICIES_MAX, Policy
from byway.protocol.text import printable

# Ids become file names, so nothing but hex digits gets past the decoder.
Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{24}\Z")]
Text = Annotated[str, Meta(max_length=limits.TEXT_CHARS_MAX)]
Seconds = Annotated[float, Meta(ge=0, le=limits.DURATION_SECONDS_MAX)]
SecretName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}\Z")]
SecretNames = Annotated[list[SecretName], Meta(max_length=limits.SECRETS_MAX)]
Item = Annotated[bytes, Meta(max_length=limits.ITEM_BYTES_MAX)]
Labels = Annotated[dict[Text, Text], Meta(max_length=limits.LABELS_MAX)]


class State(enum.StrEnum):
    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    REFUSED = "refused"
    LOST = "lost"

    @property
    def final(self) -> bool:
        return self not in (State.QUEUED, State.HELD, State.RUNNING)


class Batch(Plain):
    """Makes a Spec the template of many tasks. The task that has it runs no process."""

    over: Literal["items", "nodes"]
    first: Item = b""  # Tells apart a task's batches that differ only in their lists.
    jobs: Annotated[int, Meta(ge=1, le=limits.ITEMS_MAX)] | None = None
    fail_fast: bool = False
    keep_order: bool = False
    tag: bool = False


class Function(Plain):
    """Makes a Spec a call of Python. Its `stdin` holds the arguments; its `argv` is for people."""

    module: Text  # A name to import, or the name of a script's file.
    name: Text
    digest: Text  # Of the arguments, in a form that does not depend on the order of dicts.
    code: Data = NO_DATA  # A tree of the user's own modules.
    python: bytes = b""
    loop: Text = ""  # For an `async def`: asyncio or trio. Otherwise its module's imports decide.


class Spec(Plain):
    """What a client asks for: the options of `delegate`."""

    argv: Annotated[list[bytes], Meta(min_length=1)]
    env: dict[str, bytes] = {}
    cwd: bytes = b""
    stdin: Data = NO_DATA
    on: Text = ""
    where: Labels = {}
    slots: Annotated[int, Meta(ge=1, le=limits.SLOTS_MAX)] = 1
    gpus: Annotated[int, Meta(ge=0, le=limits.GPUS_MAX)] = 0
    memory: Count = 0
    secrets: SecretNames = []
    files: list[Data] = []  # Trees that fill its folder, each laid over those before.
    sends: bool = False  # They replace its parent's, instead of lying over them.
    sent_at: float = 0.0  # On the client's wall clock, which also stamps its files.
    setup: bytes = b""
    fetch: Annotated[list[bytes], Meta(max_length=limits.PATTERNS_MAX)] = []
    patch: bool = False
    batch: Batch | None = None
    item: Item | None = None  # In a batch: the line or node that this task is for.
    name: Text = ""
    key: Text = ""
    undoes: Text = ""
    detach: bool = False
    retries: Annotated[int, Meta(ge=0, le=limits.RETRIES_MAX)] = 0
    retry_on: Literal["any", "lost", "failure"] = "any"
    lost_after: Seconds | None = None
    timeout: Seconds | None = None
    deadline: Seconds | None = None
    start_within: Seconds | None = None
    grace: Seconds = limits.GRACE_SECONDS_DEFAULT
    max_depth: Annotated[int, Meta(ge=1, le=limits.DEPTH_MAX)] | None = None
    max_tasks: Annotated[int, Meta(ge=1, le=limits.TASKS_MAX)] | None = None
    max_output: Count | None = None
    sandbox: bool = False
    network: bool = False  # Matters only in a sandbox, which a parent or a policy may impose.
    function: Function | None = None
    scope: bool = False  # It runs no process: a program outside gives it children.
    agent: Agent | None = None
    tools: Annotated[list[Text], Meta(max_length=64)] | None = None  # Of agents here and below.
    max_total_tokens: Count | None = None
    max_cost: Annotated[float, Meta(ge=0, le=limits.COST_MAX)] | None = None
    max_agents: Annotated[int, Meta(ge=1, le=limits.TASKS_MAX)] | None = None
    policies: Annotated[list[Policy], Meta(max_length=POLICIES_MAX)] = []  # Its parent's first.
    ask: Annotated[str, Meta(max_length=limits.WHY_CHARS_MAX)] = ""
    tool: Text = ""  # It only asks leave for an agent's call of this tool, which `argv` describes.
    shell: bool = False  # An agent's or a workflow's command, so rules on the tool `shell` hold.

    @property
    def blobs(self) -> list[Data]:
        code = self.function.code if self.function else NO_DATA
        scripts = (rule.files for policy in self.policies for rule in policy.rules)
        return [data for data in (self.stdin, code, *self.files, *scripts) if data.blob]

    @property
    def kind(self) -> str:
        if self.agent:
            return "workflow" if self.agent.workflow else "agent"
        return "tool" if self.tool else "function" if self.function else "command"

    @property
    def is_checker(self) -> bool:
        return "BYWAY_CHECKED" in self.env

    @property
    def has_process(self) -> bool:
        return not (self.batch or self.scope)

    @property
    def is_bare(self) -> bool:
        """Whether it needs nothing but empty folders, and leaves nothing but its output."""
        given = self.files or self.setup or self.secrets or self.stdin.blob
        return not (given or self.fetch or self.patch or self.sandbox or self.agent or self.tool)

    @property
    def command(self) -> str:
        """The arguments as a shell would take them, for people to read."""
        words = [printable(argument) for argument in self.argv]
        return shlex.join(words) if self.kind == "command" and not self.scope else " ".join(words)


class Ancestor(Plain):
    """A task above another, and the nature of its link to the next one down."""

    task: Id
    detached: bool = False
    reprieve: Seconds = 0.0  # Above an `--undoes` child: how long that may outlast a stop.


class Quota(Plain):
    """A limit on the number of tasks at and below `task`."""

    task: Id
    limit: Count
    node: str = ""  # Where it is counted. The default limit names none: each owner counts its own.
    agents: bool = False  # Only agents count against it.


class Task(Plain):
    """A task's definition. It never changes, and travels with each Offer."""

    id: Id
    run: Id
    owner: Id
    spec: Spec
    user: str = ""
    key: str = ""  # Among its siblings: `--key`, or the digest of its work and a count.
    ancestors: list[Ancestor] = []  # From the root down.
    levels: int = limits.DEPTH_DEFAULT  # How many may still be used, its own included.
    quotas: list[Quota] = []  # From the outermost in.
    resumes: str = ""  # In a resumed run: the run that it continues,
    order: str = ""  # and the order whose seeds it reads.
    run_owner: str = ""  # The root's owner, which keeps the run's topics.
    budgets: list[Budget] = []  # From the outermost in.
    origins: list[str] = []  # The nodes, by name, that asked for it and for its ancestors.
    checking: bool = False  # It is a validator's, or below one, and so is not itself validated.

    @property
    def parent(self) -> str | None:
        return self.ancestors[-1].task if self.ancestors else None

    @property
    def depth(self) -> int:
        return len(self.ancestors)

    @property
    def anchored(self) -> bool:
        """Whether its owner, rather than its executor, keeps its cells and owns its children."""
        return bool(
            self.spec.retries or self.resumes or self.spec.agent or not self.spec.has_process
        )

    @property
    def name(self) -> str:
        spec = self.spec
        if spec.item is not None and not spec.name:
            return printable(spec.item)[: limits.TEXT_CHARS_MAX]
        return spec.name or spec.key or spec.command[: limits.TEXT_CHARS_MAX]

    @property
    def input(self) -> str | None:
        item = self.spec.item
        return None if item is None else item.decode(errors="backslashreplace")


class Outcome(Plain):
    """How an attempt or a task ended."""

    state: State
    exit_code: int | None = None  # Of the process, if there was one; 128+N for signal N.
    reason: str = ""  # Our own words, when the program's do not tell the story.
    hint: str = ""
    error: str = ""  # The telling line of a failure's stderr.
    stdout: Data = NO_DATA
    stderr: Data = NO_DATA
    files: Data = NO_DATA  # A tree of what `--fetch` matched.
    changes: Data = NO_DATA  # For `--patch`: a tree of the changed files, under old/ and new/.
    value: Data = NO_DATA  # What a function returned, or an account of what it raised.
    usage: Usage | None = None  # Of an agent.

    @property
    def blobs(self) -> list[Data]:
        parts = (self.stdout, self.stderr, self.files, self.changes, self.value)
        return [data for data in parts if data.blob]

    @property
    def status(self) -> int:
        """What a client that waited for this exits with."""
        if self.state is State.SUCCEEDED:
            return 0
        if self.state is State.FAILED and self.exit_code:
            return self.exit_code
        special = {State.LOST: errors.EXIT_LOST, State.TIMED_OUT: errors.EXIT_TIMED_OUT}
        return special.get(self.state, errors.EXIT_REFUSED)


class Speech(Plain):
    """One message on a run's bus."""

    topic: Text
    text: Annotated[bytes, Meta(max_length=limits.SPEECH_BYTES_MAX)]
    sender: str = ""  # A task, or nothing for a person outside the run.
    key: str = ""  # Among the sender's messages, so that a replay says nothing twice.
    to: str = ""  # The one task that may hear it, if not all.


class Checkpoint(Plain):
    id: Id
    tree: Data
    why: Annotated[str, Meta(max_length=limits.WHY_CHARS_MAX)]
    base: list[Data] = []  # What its task was sent, with which the first checkpoint is compared.
    of: str = ""  # A task's id. Outside any task, a hash of the node and the folder.
    node: str = ""
    user: str = ""
    time: float = 0.0
    by_undo: bool = False  # It holds what an undo replaced.


class Cell(Plain):
    """A write-once value in a task's memory. Its key's prefix says who wrote it."""

    digest: str = ""  # Of the request, so that one key is never used for two things.
    outcome: Outcome | None = None
    speech: Speech | None = None


class Seed(Plain):
    """What a resumed run knows from the start: a task's outcome, or one of a task's cells."""

    path: list[str]  # The keys that lead from the root to the task.
    value: Cell
    cell: str = ""  # Empty for the task's own outcome.
    age: float = 0.0  # Seconds since the cell was first written.
    origin: str = ""  # The task that did the work,
    node: str = ""  # and the name of the node that ran it.


class Member(Plain):
    """What a node says of itself when a link opens, and when that changes."""

    id: Id
    name: Text
    epoch: Text  # Changes when its journal is restored or replaced, and at no other time.
    slots: Count = 0
    labels: Labels = {}
    version: Text = ""
    gpus: Count = 0
    memory: Count = 0
    secrets: SecretNames = []
    drained: bool = False
    models: Annotated[list[Served], Meta(max_length=limits.MODELS_MAX)] = []
    sponsor: Text = ""  # For a borrowed node: the one that keeps a copy of its journal.
    lasts: float | None = None  # For how long it could run tasks when it learnt its time limit.
    # What the nodes that it is borrowing will be like. A task may queue for one of them.
    prospects: Annotated[list["Member"], Meta(max_length=limits.POOLS_MAX)] = []
