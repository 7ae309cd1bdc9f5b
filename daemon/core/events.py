"""What goes into the core, and what comes out of it."""

import math
from typing import Literal

from msgspec import Struct

from byway.protocol.messages import Answering
from byway.protocol.policy import Policy
from byway.protocol.records import Discrepancy, Record, Row
from byway.protocol.requests import (
    Cancel,
    Cancelling,
    Delegate,
    Dissolve,
    Judge,
    Keep,
    Listen,
    Meter,
    Save,
    Sow,
    Speak,
    Supply,
)
from byway.protocol.tasks import Member, Outcome, Task
from byway.protocol.traffic import Traffic
from byway.protocol.upkeep import Belief

DiskState = Literal["ok", "low", "full"]
Journalled = Delegate | Keep | Sow | Supply | Speak | Listen | Save | Dissolve | Judge | Meter


class Arrived(Struct):
    peer: str
    traffic: Traffic


class PeerUp(Struct):
    member: Member


class PeerDown(Struct):
    node: str


class PeerRevoked(Struct):
    """The node, which may be this one, has no link and never will. Comes again in each life."""

    node: str


class Called(Struct):
    """A local client's request. It is answered by a Respond with the same nonce."""

    nonce: str
    request: Journalled | Cancel
    user: str
    caller: str | None  # The attempt that the client is part of.


class Left(Struct):
    """The client that sent the Listen with this nonce went away without its answer."""

    nonce: str


class Napping(Struct):
    attempt: str
    asleep: bool


class Attending(Struct):
    """A scope's program has come to wait on it, or has gone."""

    task: str
    present: bool


class Overdue(Struct):
    """The attempt's time is up, and its worker has begun to stop it."""

    attempt: str
    reason: str


class Exited(Struct):
    """The attempt's processes are gone, and the blobs that its outcome names are durable."""

    attempt: str
    outcome: Outcome
    ended_by: float = math.inf  # On the node's clock. A stop from then on came too late to matter.
    seconds: float = math.inf  # How long it took its worker.


class Lingering(Struct):
    """The attempt of a convoy has begun, and is not proving brief. None will follow it."""

    attempt: str


class Leaving(Struct):
    """The daemon is about to end, so nothing more is to be lined up."""


class Returned(Struct):
    """The attempt of a convoy has not begun, and its Start is forgotten."""

    attempt: str


class Collected(Struct):
    """The blobs of a remote attempt's outcome are durable here, or never will be."""

    task: str
    number: int
    problem: str = ""


class Delivered(Struct):
    nonce: str
    task: str


class Found(Struct):
    """By reconciliation. With a belief that a peer has denied, that attempt is given up."""

    discrepancy: Discrepancy
    cause: str
    belief: Belief | None = None


class Disk(Struct):
    state: DiskState


class SecretsChanged(Struct):
    """Answered once the peers have been told, so that a task can use the secret at once."""

    nonce: str
    names: list[str]


class Reconfigured(Struct):
    """This node has other slots, labels, GPUs, memory or rules now, or is drained or undrained."""

    nonce: str
    member: Member
    policy: Policy


class Expecting(Struct):
    """What the nodes that this one is borrowing will be like."""

    prospects: list[Member]


class Leased(Struct):
    """This node is borrowed, and must stop its tasks then."""

    stop_at: float | None


class Evicted(Struct):
    """This node is about to vanish, so its attempts must stop."""

    reason: str
    at_last: bool = False  # Results have had time to come. The tasks that it still owns are lost.


Event = (
    Arrived
    | PeerUp
    | PeerDown
    | PeerRevoked
    | Called
    | Left
    | SecretsChanged
    | Reconfigured
    | Napping
    | Attending
    | Overdue
    | Exited
    | Lingering
    | Returned
    | Leaving
    | Collected
    | Delivered
    | Found
    | Disk
    | Expecting
    | Leased
    | Evicted
)


class Transmit(Struct):
    peer: str
    traffic: Traffic


class Start(Struct):
    """Run the attempt, unless it was `recovered` and an earlier life has already started it."""

    definition: Task
    number: int
    deadline: float | None  # On the node's clock.
    recovered: bool = False
    gpus: list[int] = []  # Which of the node's devices, counting from 0.
    unsynced_in: str = ""  # In a convoy: the boot, without which no marker is sure to show a start.
    after: str = ""  # The attempt in front of it there.


class Signal(Struct):
    """Stop the attempt's processes, or see that they never start."""

    attempt: str


class Retire(Struct):
    """The attempt's end is committed, so its worker and its files are free."""

    attempt: str


class Follow(Struct):
    """Copy a remote attempt's output here. Given its outcome, finish with a Collected."""

    task: str
    number: int
    node: str
    outcome: Outcome | None = None


class Unfollow(Struct):
    """Stop copying. What was copied is kept only if the outcome has nothing better."""

    task: str
    number: int
    keep: bool


class Notify(Struct):
    """A task that this node owns has reached a gate, or a run that it owns has ended."""

    event: Literal["gate", "end"]
    run: str
    task: str
    name: str
    user: str
    state: str
    why: str


class Respond(Struct):
    nonce: str
    answer: Answering | Cancelling | None
    owner: str = ""
    needs_commit: bool = True


Effect = Transmit | Start | Signal | Retire | Follow | Unfollow | Notify | Respond


class Step(Struct):
    """Commit the records and rows in one transaction, and only then perform the effects."""

    records: list[Record]
    rows: list[Row]
    effects: list[Effect]
