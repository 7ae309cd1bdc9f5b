"""The queries of `gc` and of reconciliation, with their answers."""

from typing import Annotated

from msgspec import Meta, Struct

from byway.protocol.codec import Plain, Tagged
from byway.protocol.tasks import Count, Id, Seconds

RUNS_ASKED_MAX = 256


class ReadActivity(Tagged):
    """What is going on in these runs at your node? Answered by Activities."""

    runs: Annotated[list[Id], Meta(max_length=RUNS_ASKED_MAX)]


class Activity(Plain):
    open: bool  # It has a task, an attempt, a request or an unacknowledged message.
    position: int  # Of its latest record,
    idle: float  # which is this many seconds old.
    peers: list[str]  # The members that are known to have taken part.


class Activities(Tagged):
    runs: dict[str, Activity]  # Only those of which the node has records.


class Reconcile(Tagged):
    """Hold your journal of this run against the facts now. Answered by Done, once journalled."""

    run: Id


class Belief(Struct, array_like=True):
    """That an attempt is open between the asker and the asked."""

    run: Id
    task: Id
    attempt: Count
    owned: bool  # By the asker, which is otherwise its executor.
    record: str  # The asker's, on which it rests.


class Compare(Tagged):
    """Which of these do you not share? Answered by a Comparison."""

    asker: Id
    beliefs: list[Belief]


class Comparison(Tagged):
    denied: list[Belief]
    received: Count  # How many of the asker's messages you have handled.


class Collect(Tagged):
    """Run `gc` now. None stands for the node's own setting. Answered by a Collection."""

    older_than: Seconds | None = None
    keep_size: Count | None = None
    dry_run: bool = False


class Collection(Tagged, omit_defaults=False):
    """What `gc` took or would take, and what it had to keep. Sizes are in bytes."""

    node: str
    dry_run: bool
    runs: int = 0
    blobs: int = 0
    setups: int = 0
    leftovers: int = 0
    freed: int = 0
    size: int = 0  # Of the journal, blobs and `--setup` folders afterwards.
    pending: int = 0  # Of blobs that no run names, but that are too new to remove.
    kept_open: int = 0  # Runs that were due, but are open here or on a peer.
    kept_for: dict[str, int] = {}  # Runs that were due, by the name of a peer that did not answer.
