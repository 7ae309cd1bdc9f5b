"""Borrowing machines: a person's orders to a sponsor, and what it and its nodes ask each other."""

from typing import Annotated, Literal

from msgspec import Meta

from byway.protocol import limits
from byway.protocol.codec import Plain, Tagged
from byway.protocol.records import Record, Row
from byway.protocol.tasks import Count, Id, Labels, Member, Seconds, Text

LOANS_MAX = 256  # Open at once, at one sponsor.
OPTIONS_MAX = 128
SEEDS_MAX = 4
IDLE_SECONDS_DEFAULT = 300.0
SETTLED_ASKED_MAX = 1024
BORROWED = "it was borrowed, and has left"  # Why such a node is revoked.

Word = Annotated[str, Meta(max_length=4096)]
Nodes = Annotated[int, Meta(ge=0, le=LOANS_MAX)]
Leave = Literal["", "drain", "now"]


class Order(Plain):
    """What each job asks of its engine. Orders for the same kind of machine make one pool."""

    engine: Literal["slurm", "ray"]
    address: Word = ""
    options: Annotated[list[Word], Meta(max_length=OPTIONS_MAX)] = []
    slots: Annotated[int, Meta(ge=0, le=limits.SLOTS_MAX)] = 0  # 0 leaves it to the engine,
    gpus: Annotated[int, Meta(ge=0, le=limits.GPUS_MAX)] = 0
    memory: Count = 0
    time: Seconds = 0.0  # as it does for all down to here.
    labels: Labels = {}
    idle: Seconds = IDLE_SECONDS_DEFAULT  # 0 is for ever.
    drain: Seconds | None = None
    seeds: Annotated[list[Text], Meta(max_length=SEEDS_MAX)] = []
    python: Word = ""
    scratch: Word = ""
    env: dict[str, str] = {}  # For the engine's commands,
    cwd: Word = ""  # which run here.


class Grow(Tagged):
    """See that the pool has this many nodes, so it is safe to repeat. Answered by Loans."""

    order: Order
    nodes: Nodes
    most: Nodes = 0  # From now on, follow the queues with up to this many.


class Release(Tagged):
    """Have these nodes leave. Answered at once, by their Loans."""

    names: list[Text] = []
    every: bool = False
    now: bool = False  # Stop their tasks instead of waiting for them.
    stop: bool = False  # No pool is to follow the queues any more.


class ListLoans(Tagged):
    """Answered by Loans, once their `edition` is another than this."""

    seen: str = ""


class LoanReport(Plain, omit_defaults=False):
    name: str
    engine: str
    pool: str
    job: str | None
    node: str | None
    host: str | None
    state: Literal["pending", "alive", "unreachable", "leaving", "ended", "failed"]
    reason: str | None
    submitted: str
    ends: str | None  # When its time is up, or when it ended.
    copy: Literal["whole", "partial"] | None  # Of its journal, once it has ended.


class PoolReport(Plain, omit_defaults=False):
    id: str
    engine: str
    description: str
    max_nodes: int | None
    failures: int
    retry_at: str | None
    problem: str | None


class Loans(Tagged):
    nodes: list[LoanReport]
    pools: list[PoolReport]
    edition: str = ""
    submitted: Count = 0  # By this very request.


class ReadTail(Tagged):
    """To a borrowed node: your records after this position, and your terms. Gives a Tail."""

    after: Count
    time_left: float | None = None  # None until the engine has said. It may be infinite.
    leave: Leave = ""


class Tail(Tagged):
    records: list[Record]
    position: int
    more: bool
    names: dict[str, str]
    read_at: float
    open_runs: list[str] | None = None  # With no `more`: those in which it has anything open.
    leaving: str = ""  # Why, once it is.
    holdup: str = ""  # What it still has to wait for.
    final: bool = False  # It will never write another record.


class ReadSettled(Tagged):
    """Your rows of the first few of these tasks. Answered by Settled."""

    tasks: Annotated[list[Id], Meta(max_length=SETTLED_ASKED_MAX)]


class Settled(Tagged):
    rows: list[Row]
    count: Count  # Of the tasks that this answers for.


class ReadReliance(Tagged):
    """Would any open work of yours suffer if this node went? Answered by Reliance."""

    node: Id


class Reliance(Tagged):
    relies: bool


class ReadDemand(Tagged):
    """How many slots do your queued tasks want of such a node? Answered by Demand."""

    prospect: Member
    rivals: Annotated[list[Member], Meta(max_length=limits.POOLS_MAX)] = []  # Leave out theirs.


class Demand(Tagged):
    slots: Count


GrowthRequest = Grow | Release | ListLoans
GrowthQuery = ReadTail | ReadSettled | ReadReliance | ReadDemand
