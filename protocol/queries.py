"""Reads, and moves of bulk bytes. Any node answers them without going through its core."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from byway.protocol.agents import Usage
from byway.protocol.codec import Plain, Tagged
from byway.protocol.growth import Demand, GrowthQuery, Reliance, Settled, Tail
from byway.protocol.limits import SECRET_BYTES_MAX
from byway.protocol.policy import RULES_MAX, Rule
from byway.protocol.records import Record
from byway.protocol.tasks import (
    NO_DATA,
    Batch,
    Checkpoint,
    Count,
    Data,
    Id,
    Outcome,
    SecretName,
    Speech,
    State,
    Task,
)
from byway.protocol.upkeep import (
    Activities,
    Collect,
    Collection,
    Compare,
    Comparison,
    ReadActivity,
    Reconcile,
)

Stream = Literal["stdout", "stderr"]


class Failure(Tagged):
    """Any request may be answered with this. It is a `BywayError` on the wire."""

    message: str
    hint: str = ""
    transient: bool = False  # It was `Unreachable`.


class Done(Tagged):
    """The answer when there is nothing to tell."""


class AttemptReport(Plain, omit_defaults=False):
    number: int
    node: str
    state: State
    started: str | None
    ended: str | None


class TaskReport(Plain, omit_defaults=False):
    """A task as `--json` shows it. Nodes go by name, and times are ISO 8601 in UTC."""

    id: str
    run: str
    parent: str | None
    name: str
    key: str | None
    command: str
    user: str
    input: str | None
    state: State
    exit_code: int | None
    reason: str | None
    error: str | None
    node: str | None
    owner: str
    submitted: str | None
    usage: Usage | None
    attempts: list[AttemptReport]


class Find(Tagged):
    """Which tasks, owned or run by you, have an id that starts so? Answered by Matches."""

    prefix: Annotated[str, Meta(pattern=r"^[0-9a-f]{1,24}\Z")]


class Match(Struct, frozen=True, omit_defaults=True):
    task: Id
    run: Id
    owner: Id


class Matches(Tagged):
    matches: list[Match]


class ListTasks(Tagged):
    """A page of the tasks that you own, newest first. Answered by a Listing."""

    finished: bool = False  # Those that have ended, rather than the open ones.
    before: Count | None = None  # The `next` of the previous page.


class Listing(Tagged):
    tasks: list[TaskReport]
    next: int | None = None
    guests: list[TaskReport] = []  # On the first page: attempts here whose owners are away.


class ReadRecords(Tagged):
    """A page of one run's records, in the order of their commits. Answered by a Page."""

    run: Id
    after: Count = 0  # The `position` of the previous page.
    of: Id | None = None  # Not your own, but from your copy of this borrowed node's journal.


class Page(Tagged):
    records: list[Record]
    position: int
    more: bool
    names: dict[str, str]  # Of every node that the answering one knows, itself included, by id.
    collected: bool = False  # `gc` has taken records of this run.
    read_at: float = 0.0  # By the wall clock of whoever opened the journal.
    copies: list[Id] = []  # Borrowed nodes of whose journals this one has copies with the run.
    # Of a copy: the node handed it over as it left, or else had the run `open` or `closed`.
    ending: Literal["whole", "closed", "open"] = "whole"
    uncopied: Count = 0  # Blobs that its records of the run name, and that the sponsor lacks.


class Cursor(Struct, frozen=True, omit_defaults=True):
    """How much of a task's output a reader has. Attempt 0 skips to the verdict."""

    attempt: Count = 1
    stdout: Count = 0
    stderr: Count = 0


class ReadOutput(Tagged):
    """To the owner: the task's output after `cursor`. Answered by Output."""

    task: Id
    cursor: Cursor
    wait: bool = True  # For more to come, if there is none yet and the task is open.


class Harvest(Plain):
    """The files that a task gives back, and what is needed to write them without doing harm."""

    files: Data = NO_DATA
    changes: Data = NO_DATA
    sent: list[Data] = []
    sent_at: float = 0.0


class Verdict(Plain):
    """What a waiting client needs once the task has ended."""

    status: int
    report: TaskReport
    remark: str = ""
    hint: str = ""
    harvest: Harvest | None = None


class Output(Tagged):
    cursor: Cursor  # Where to go on from.
    stdout: bytes = b""
    stderr: bytes = b""
    remark: str = ""  # Ours, such as the news of a retry.
    verdict: Verdict | None = None  # Comes with the last of the output.
    idle: bool = False  # There is no more for now, and the reader did not want to wait.
    batch: Batch | None = None  # The task is a batch, whose output is read with ReadItems.


class ReadEnd(Tagged):
    """To the owner: how the task ended, as soon as it has. Answered by an End."""

    task: Id
    attending: bool = False  # The asker is the program of this scope, and so is alive.


class End(Tagged):
    outcome: Outcome
    node: str = ""  # The name of the one that ran it last.
    harvest: Harvest | None = None


class Tally(Plain):
    fed: int = 0
    spawned: int = 0
    ended: int = 0
    unsuccessful: int = 0
    sealed: bool = False  # The list is complete.


class ReadItems(Tagged):
    """To a batch's owner: the items that have ended, but for the first `after`. Gives Items."""

    task: Id
    after: Count = 0
    in_order: bool = False  # Of the list, rather than of their ends.
    seen: Tally | None = None  # If there are none, wait until the tally is no longer this.


class ItemEnd(Plain):
    item: bytes
    copy: int  # 1, unless the same item came earlier in the list.
    verdict: Verdict
    stdout: Data = NO_DATA
    stderr: Data = NO_DATA


class Items(Tagged):
    ends: list[ItemEnd]
    tally: Tally
    verdict: Verdict | None = None  # The batch's own, which comes with the last of them.


class ReadSpool(Tagged):
    """To an executor: what a running attempt has written past these offsets. Gives Output."""

    task: Id
    cursor: Cursor


class ReadBlob(Tagged):
    """A piece of a blob that you hold. Answered by a Chunk."""

    data: Data
    offset: Count = 0


class ReadBlobs(Tagged):
    """Small blobs that you hold, which together fit one Chunk. Answered by them end to end."""

    blobs: list[Data]


class Chunk(Tagged):
    content: bytes


class Pull(Tagged):
    """Fetch this blob from any of these nodes. Answered by Done, once it is durable."""

    data: Data
    holders: list[Id]


class Recheck(Tagged):
    """You could not give this blob or tree whole: drop what is damaged. Answered by Done."""

    data: Data


class ReadCheckpoints(Tagged):
    """Those that you keep of this task, oldest first, or whose id starts so. Gives Checkpoints."""

    of: str = ""
    prefix: str = ""
    after: Count = 0


class Checkpoints(Tagged):
    checkpoints: list[Checkpoint]
    more: bool = False


class Shout(Tagged):
    """A message from outside any run, for whoever listens at your socket now. Gives Reached."""

    speech: Speech


class Reached(Tagged):
    listeners: int


class SetSecret(Tagged):
    """Keep this secret, or with None remove it. Answered by Secrets. Never journalled."""

    name: SecretName
    value: Annotated[bytes, Meta(max_length=SECRET_BYTES_MAX)] | None


class ListSecrets(Tagged):
    """Answered by Secrets."""


class Secrets(Tagged):
    names: list[str]


class ListGates(Tagged):
    """The gates of the held tasks that you own, in the order of their ids. Answered by Gates."""

    after: str = ""


class GateReport(Plain):
    id: str
    definition: Task
    rule: Rule
    since: str
    owner: str
    node: str = ""  # The name of the one whose own policy asked.


class Gates(Tagged):
    gates: list[GateReport]
    more: bool = False


class ReadRules(Tagged):
    """Your own rules, and how often they and these have applied there. Answered by Rules."""

    ids: Annotated[list[str], Meta(max_length=RULES_MAX)] = []


class Rules(Tagged):
    rules: list[Rule]
    fired: dict[str, int]


Query = (
    Find
    | ListTasks
    | ReadRecords
    | ReadOutput
    | ReadEnd
    | ReadItems
    | ReadSpool
    | ReadBlob
    | ReadBlobs
    | Pull
    | Recheck
    | ReadCheckpoints
    | Shout
    | SetSecret
    | ListSecrets
    | ListGates
    | ReadRules
    | ReadActivity
    | Reconcile
    | Compare
    | Collect
    | GrowthQuery
)
Answer = (
    Failure
    | Done
    | Matches
    | Listing
    | Page
    | Output
    | End
    | Items
    | Chunk
    | Checkpoints
    | Reached
    | Secrets
    | Gates
    | Rules
    | Activities
    | Comparison
    | Collection
    | Tail
    | Settled
    | Reliance
    | Demand
)
