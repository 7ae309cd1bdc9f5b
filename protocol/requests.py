"""The local socket: a Greeting, then requests, each answered before the next is read.

`delegate` cannot afford to import msgspec, so it writes and reads these as plain maps.
"""

from byway.protocol.agents import Claim, Usage
from byway.protocol.codec import Plain, Tagged
from byway.protocol.growth import GrowthRequest, Loans
from byway.protocol.messages import Allow, Heard, Noted, Recall
from byway.protocol.operating import (
    Drain,
    Examine,
    Expelled,
    Findings,
    Identified,
    Identify,
    Invitation,
    Invite,
    NodeReport,
    Peers,
    Reload,
    Revoke,
    Roster,
    Shutdown,
    Status,
)
from byway.protocol.policy import Policy
from byway.protocol.queries import Answer, Chunk, Cursor, End, Failure, Match, Query, Shout
from byway.protocol.tasks import (
    Cell,
    Checkpoint,
    Count,
    Data,
    Id,
    Item,
    Seconds,
    Seed,
    Spec,
    Speech,
    Text,
)


class Greeting(Plain):
    protocol: int
    oldest: int | None = None  # It speaks every protocol from here up.


class Delegate(Tagged):
    """Answered by Located. Sent again with the same nonce, it gives the same task."""

    nonce: Id
    spec: Spec
    owner: Text = ""
    resumes: Id | None = None  # The run that this root continues,
    order: Id | None = None  # and the order under which its seeds were sown.
    scope: Id | None = None  # Outside any task: the scope whose child this is.


class Located(Tagged):
    match: Match


class Track(Tagged):
    """Only more of these may follow. Progress comes whenever there is some."""

    requests: list[Delegate]


class Concluded(Plain):
    nonce: Id
    end: End | Failure


class Progress(Tagged):
    located: dict[str, Match] = {}  # By nonce: the requests that their owners durably hold.
    concluded: list[Concluded] = []


class Dissolve(Tagged):
    """Close a scope. Answered by Noted."""

    nonce: Id
    match: Match
    error: Text = ""


class Judge(Tagged):
    """Approve or deny a held task at the gate of this rule. Answered by Noted."""

    nonce: Id
    match: Match
    rule: Text
    approved: bool
    why: str = ""


class Meter(Tagged):
    """A Spend for one of the calling agent's budgets. Answered by Allow."""

    nonce: Id
    level: Count
    key: Text
    claim: Claim | None = None
    usage: Usage | None = None


class Watch(Tagged):
    """Answered by one Output after another, until one has a verdict or is idle."""

    match: Match
    cursor: Cursor = Cursor()
    wait: bool = True


class Cancel(Tagged):
    """Stop a task, or whatever the request with this nonce started. Answered by Cancelling."""

    match: Match | None = None
    nonce: Id | None = None


class Cancelling(Tagged):
    match: Match | None  # None if the nonce had started nothing.
    recorded: bool = True  # False on a full disk.
    owner_reached: bool = True


class Keep(Tagged):
    """Read or write a cell of the calling task. Answered by Recall."""

    nonce: Id
    key: str
    value: Cell | None = None
    counted: bool = False  # Add a count of this attempt's requests for the same key.


class Nap(Tagged):
    """The calling task needs no slot until this connection closes. Never answered."""


class Sow(Tagged):
    """Seeds for the run that will resume another. Answered by Done."""

    nonce: Id
    resumes: Id
    order: Id
    owner: Id
    seeds: list[Seed]


class Supply(Tagged):
    """Items for a batch, from this index on. Answered by Noted."""

    nonce: Id
    match: Match
    start: Count
    items: list[Item]
    last: bool = False
    problem: str = ""


class Speak(Tagged):
    """A message for the calling task's run, or for the task `to`. Answered by Noted."""

    nonce: Id
    speech: Speech
    to: Match | None = None  # Its `owner` is that of the run's root.
    scope: Id | None = None


class Listen(Tagged):
    """The calling task's next message on a topic. Answered by Heard."""

    nonce: Id
    topic: Text
    timeout: Seconds | None = None
    scope: Id | None = None


class TuneIn(Tagged):
    """Outside any task. Answered by Done, and then by a Shout for each message on the topic."""

    topic: Text


class Save(Tagged):
    """A checkpoint of the calling task, or else of `folder`. Answered by Noted."""

    nonce: Id
    checkpoint: Checkpoint
    folder: bytes


class Whereabouts(Tagged):
    """Answered by a Setting."""


class Setting(Tagged):
    node: Id
    task: Match | None = None  # That of the caller, and the rest with it.
    folder: bytes = b""
    files: list[Data] = []
    policies: list[Policy] = []  # The node's own, and the task's.


class Lacking(Tagged):
    """Which of these blobs do you not have? Answered by a Lacking with just those."""

    blobs: list[Data]


class Deposit(Tagged):
    """Small blobs, and perhaps the root of a tree that is now complete. Answered by Done."""

    contents: list[bytes] = []
    root: bytes | None = None


class Upload(Tagged):
    """Followed by Chunks that add up to `size`. Answered by Stored."""

    size: Count


class Stored(Tagged):
    data: Data


class Download(Tagged):
    """A piece of a blob in one of the calling task's cells. Answered by a Chunk."""

    data: Data
    offset: Count = 0


class Ask(Tagged):
    """Put a query to a node, which may be this one, and relay its answer."""

    node: Id
    query: Query


class Last(Tagged):
    """The calling user's latest root on this node. Answered by Located."""


ClientRequest = (
    Delegate
    | Track
    | Dissolve
    | Judge
    | Meter
    | Reload
    | Watch
    | Cancel
    | Keep
    | Nap
    | Sow
    | Supply
    | Speak
    | Listen
    | TuneIn
    | Save
    | Whereabouts
    | Lacking
    | Deposit
    | Upload
    | Chunk
    | Download
    | Ask
    | Last
    | Invite
    | Identify
    | Revoke
    | Peers
    | Status
    | Examine
    | Drain
    | Shutdown
    | GrowthRequest
)
Reply = (
    Answer
    | Located
    | Progress
    | Cancelling
    | Recall
    | Allow
    | Noted
    | Heard
    | Shout
    | Setting
    | Lacking
    | Stored
    | Invitation
    | Identified
    | Expelled
    | Findings
    | Roster
    | NodeReport
    | Loans
)
