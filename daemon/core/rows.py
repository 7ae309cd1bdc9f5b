"""The core's durable state. These structs are a stored format: fields may be added, not changed.

Times named `…_at` or `deadline` are on the node's own clock; the others are wall times for people.
"""

import enum

from msgspec import Struct, field

from byway.protocol.agents import Usage
from byway.protocol.ids import attempt_id
from byway.protocol.messages import Answering, Ended, Hear, Message
from byway.protocol.policy import Rule
from byway.protocol.queries import Match, Tally
from byway.protocol.tasks import Cell, Outcome, Quota, Seed, Speech, Task


class Phase(enum.StrEnum):
    CHARGING = "charging"  # Other nodes are counting it against their limits.
    HELD = "held"  # At a gate.
    QUEUED = "queued"
    OFFERED = "offered"
    RUNNING = "running"
    COLLECTING = "collecting"  # It has exited, and its output is on the way here.
    CHECKING = "checking"  # It has succeeded, if its validators agree.
    BACKING_OFF = "backing off"
    SPREADING = "spreading"  # A batch or a scope, which has only children.
    SETTLED = "settled"


class Try(Struct, omit_defaults=True):
    """An attempt, as its owner knows it."""

    number: int
    node: str
    envelope: int  # That of its Offer.
    started: float | None = None
    ended: float | None = None
    outcome: Outcome | None = None
    retried: bool = False


class Asker(Struct, omit_defaults=True):
    """A Submit that is still owed an Admit or a Finish."""

    node: str
    nonce: str
    parent_attempt: int


class Gate(Struct, omit_defaults=True):
    """A rule that a task has yet to satisfy: by a person's approval, or by a check."""

    rule: Rule
    node: str = ""  # Whose own policy has it, if it did not come with the task.


class Owned(Struct, omit_defaults=True):
    definition: Task
    phase: Phase
    submitted: float
    last: str  # Its latest record here, which is a cause of the next.
    deadline: float | None = None
    start_by_at: float | None = None
    retry_at: float = 0.0
    unpaid: list[Quota] = []
    askers: list[Asker] = []
    tries: list[Try] = []
    has_children: bool = False
    undos: dict[str, int] = {}  # Its `--undoes` children, and the latest attempt to ask for each.
    stopping: Outcome | None = None  # What it will settle as, unless it finishes first.
    stopping_at: float = 0.0
    outcome: Outcome | None = None
    seed: Seed | None = None
    index: int | None = None  # Of an item, in its batch.
    tally: Tally | None = None  # Of a batch,
    problem: str = ""  # and why it has failed, beyond its items' own failures.
    gates: list[Gate] = []
    approved: list[str] = []
    shunned: tuple[str, ...] = ()  # The nodes whose policies deny it.
    checks: list[Gate] = []
    passed: int = 0  # How many of those the latest attempt has satisfied.
    sandboxed: bool = False  # That attempt was, and so its checkers are.
    rejected: str = ""

    @property
    def current(self) -> Try | None:
        """The attempt whose result would count."""
        active = self.phase in (Phase.OFFERED, Phase.RUNNING, Phase.COLLECTING)
        return self.tries[-1] if active else None


class Hosted(Struct, omit_defaults=True):
    """An attempt, as its executor knows it."""

    definition: Task
    number: int
    started: float
    accepted: str  # The record that started it.
    gpus: list[int] = []
    heard: str = ""  # The latest record since then that could have affected it.
    deadline: float | None = None
    has_children: bool = False
    unfinished_children: int = 0
    stopping: Outcome | None = None
    stopping_at: float = 0.0
    outcome: Outcome | None = None
    unsynced_in: str = ""  # As in its Start.
    lined_up: bool = False  # Its Offer, which `accepted` names meanwhile, has no answer yet.

    @property
    def id(self) -> str:
        return attempt_id(self.definition.id, self.number)


class Ticket(Struct, omit_defaults=True):
    """A client's request, by nonce, so that sending it again does nothing new."""

    match: Match
    lender: str = ""  # The attempt that counts it as an unfinished child.
    user: str = ""  # Whose `last` it becomes, if it is a root.
    listener: str = ""  # The attempt that waits in it for a message.
    answer: Answering | None = None
    answered_at: float = 0.0
    record: str = ""  # Of the message that it became.
    caller: str = ""  # The attempt that it came from.


class Written(Struct, omit_defaults=True):
    value: Cell
    nonce: str
    written_at: float


class Listed(Struct, array_like=True):
    """An item of a batch."""

    item: bytes
    key: str  # That of its task: a digest and a count, so the list's order does not matter.
    record: str


class Said(Struct, omit_defaults=True):
    speech: Speech
    record: str


class Listener(Struct, omit_defaults=True):
    """A Hear that has no answer yet."""

    node: str
    hear: Hear
    record: str
    give_up_at: float | None


class Ending(Struct, omit_defaults=True):
    message: Ended
    record: str
    learned_at: float
    told: list[str] = []  # Channels to nodes that know, or to which the news is on its way.


class Tombstone(Struct, omit_defaults=True):
    """All that is left of a run once `gc` has taken it."""

    run: str
    collected: float
    owned: bool = False  # This node owned its root.


class Reservation(Struct):
    task: str
    attempt: int
    usage: Usage
    at: float


class Ledger(Struct, omit_defaults=True):
    """A budget's account."""

    spent: Usage = field(default_factory=Usage)
    open: dict[str, Reservation] = {}


class Channel(Struct, omit_defaults=True):
    sent: int = 0
    received: int = 0


class Letter(Struct, omit_defaults=True):
    """A message that its receiver has not acknowledged."""

    peer: str
    number: int
    record: str
    message: Message | None
    written_at: float
    run: str = ""
