"""Journal rows: a message in, a message out, or a local event.

A message that a node sends to itself is one record, with the direction `local`.
"""

import enum
from typing import Literal

import msgspec

from byway.protocol.codec import Decoder
from byway.protocol.messages import About, Mark, Message, Offer, Plant, Remember, Result, Submit
from byway.protocol.policy import Rule
from byway.protocol.tasks import Cell, Data, Outcome, Seed, Task

Direction = Literal["in", "out", "local"]


class Request(About, kw_only=True):
    """In from a local client. The message that it causes carries the particulars."""

    verb: str  # The kind of the request.
    user: str


class Deliver(About, kw_only=True):
    """Out from the owner to a waiting client: the last of the task's output, and its outcome."""


class Spawn(About, kw_only=True):
    """An owner made a task by itself: of a batch's item, or of a validator."""

    definition: Task


class Stop(About, kw_only=True):
    """The executor told the attempt's processes to end."""

    reason: str


class Abandon(About, kw_only=True):
    """The owner gave up on hearing from the attempt. A Result after this is late."""

    reason: str


class Decision(About, kw_only=True):
    """This rule applied to the task."""

    rule: Rule


class Hold(About, kw_only=True):
    """The owner keeps the task at this rule's gate, until a Ruling."""

    rule: Rule
    node: str = ""  # Whose own policy has the rule, if it did not come with the task.


class Ruling(About, kw_only=True):
    rule: str
    approved: bool
    user: str
    node: str
    why: str = ""


class Reject(About, kw_only=True):
    """The attempt succeeded, but does not count: a checker did not pass it."""

    reason: str


class Discrepancy(About, kw_only=True):
    """A daemon held its journal against its processes, blobs or peers, and they differed."""

    what: str  # The kind of finding that `drift` makes of it.
    detail: str
    repair: str = ""  # What was done about it, if anything was safe.


class Settle(About, kw_only=True):
    """The owner decided the task's outcome, for good."""

    outcome: Outcome
    seed: Seed | None = None  # If the outcome comes from the run that this one resumes.


Body = (
    Message
    | Decision
    | Hold
    | Ruling
    | Reject
    | Request
    | Deliver
    | Spawn
    | Stop
    | Abandon
    | Discrepancy
    | Settle
)
decode_body = Decoder[Body](Body)


def blobs_named(body: Body) -> list[Data]:
    """What `gc` must keep for as long as it keeps this record."""
    cells: list[Cell] = []
    match body:
        case Submit() | Offer():
            return body.definition.spec.blobs
        case Result() | Settle():
            return body.outcome.blobs
        case Mark():
            return [body.checkpoint.tree, *body.checkpoint.base]
        case Remember(value=Cell() as cell):
            cells = [cell]
        case Plant():
            cells = [seed.value for seed in body.seeds]
    return [data for cell in cells if cell.outcome for data in cell.outcome.blobs]


def hold_key(run: str, data: Data) -> str:
    return f"{run}/{data.blob}/{data.tree}"


class Record(msgspec.Struct, array_like=True, gc=False):
    life: str  # One start of one daemon.
    sequence: int
    run: str
    task: str
    attempt: int  # 0 where the record is about the task as a whole.
    kind: str
    direction: Direction
    peer: str | None  # A node's id. None for a local client or a local event.
    causes: list[str]  # A record that came in from a peer names its outbound twin first.
    time: float  # The wall clock, for people. Order comes from causes.
    body: bytes  # A `Body`, as msgpack.

    @property
    def id(self) -> str:
        return f"{self.life}-{self.sequence}"


class Shelf(enum.StrEnum):
    """The kinds of row that the core keeps beside its records, in the same transactions."""

    TASKS = "tasks"
    ATTEMPTS = "attempts"
    ROOTS = "roots"
    INTRODUCED = "introduced"
    TICKETS = "tickets"
    COUNTS = "counts"
    CELLS = "cells"
    SEEDS = "seeds"
    ENDINGS = "endings"
    MEMBERS = "members"
    CHANNELS = "channels"
    OUTBOX = "outbox"
    LATEST = "latest"
    ITEMS = "items"
    SPEECHES = "speeches"
    LISTENERS = "listeners"
    CHECKPOINTS = "checkpoints"
    LEDGERS = "ledgers"
    HOLDS = "holds"
    TOMBSTONES = "tombstones"
    # These two are a sponsor's, and the core never reads them:
    COPIES = "copies"  # By run and node: the copy of that node's journal has some of the run.
    INHERITED = "inherited"  # The rows of the tasks that borrowed nodes have settled.


class Row(msgspec.Struct, gc=False):
    shelf: Shelf
    key: str
    body: bytes | None  # None deletes the row.
    open: bool = False  # Start-up reads open rows and no others.
    run: str = ""  # `gc` takes the row with this run. Empty for the node's own rows.
