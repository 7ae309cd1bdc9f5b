"""The messages between owners and executors.

Each is journalled by its sender and its receiver, and arrives once, in the order it was sent.
Times are remainders in seconds, since nodes share no clock.
"""

from byway.protocol.agents import Budget, Claim, Usage
from byway.protocol.codec import Tagged
from byway.protocol.policy import Rule
from byway.protocol.tasks import (
    Cell,
    Checkpoint,
    Count,
    Id,
    Item,
    Outcome,
    Quota,
    Seed,
    Speech,
    State,
    Task,
    Text,
)


class About(Tagged, kw_only=True):
    """Every message and every local event belongs to one task."""

    run: Id
    task: Id
    attempt: Count = 0


class Submit(About, kw_only=True):
    """From a client's node to the owner: take this task, or attach to it if you have it."""

    nonce: Id
    definition: Task
    parent_attempt: Count = 0
    deadline: float | None = None


class Admit(About, kw_only=True):
    """The owner durably holds what the request with this nonce brought."""

    nonce: Id


class Refuse(About, kw_only=True):
    """The request with this nonce changed nothing."""

    nonce: Id
    reason: str
    hint: str = ""


class Finish(About, kw_only=True):
    """From a child's owner to the node that runs its parent, which may take its slots back."""

    state: State
    parent: Id
    parent_attempt: Count


class Offer(About, kw_only=True):
    """From the owner to an executor. Until it is answered, the attempt may have started."""

    definition: Task
    deadline: float | None = None
    start_within: float | None = None
    root: Task | None = None  # Once for each run and node, so that a run can outlive its owner.
    approved: list[str] = []  # The rules whose gates a person has opened for this task.
    rejected: str = ""  # What a checker had against the attempt before.


class Accept(About, kw_only=True):
    """The attempt starts as soon as this is committed. One in a convoy may have started."""

    checks: list[Rule] = []  # What the executor's own policy demands of its result.
    sandboxed: bool = False


class Decline(About, kw_only=True):
    """The attempt did not start and never will, so its number is free again."""

    reason: str
    final: bool = False  # The task should be refused, not offered again.
    rules: list[Rule] = []  # Of the executor's policy: one that denies it, or all that ask.


class Result(About, kw_only=True):
    """The attempt is over, and all of its processes are gone."""

    outcome: Outcome


class Supersede(About, kw_only=True):
    """The owner has given up on this attempt: stop it, and leave its children alone."""


class Ended(About, kw_only=True):
    """To everyone: nothing at or below this task may run on."""

    state: State
    reason: str

    @property
    def by_itself(self) -> bool:
        """If so, its detached children are spared."""
        return self.state in (State.SUCCEEDED, State.FAILED)


class Charge(About, kw_only=True):
    """To the node that keeps a limit: count this task against it."""

    quota: Quota


class Charged(About, kw_only=True):
    granted: bool


class Remember(About, kw_only=True):
    """To the node that keeps a task's cells: write this one if it is empty. None only reads."""

    nonce: Id
    key: str
    value: Cell | None = None
    order: str = ""


class Recall(About, kw_only=True):
    """What the cell holds now. It is `fresh` if the request with this nonce wrote it."""

    nonce: Id
    key: str
    value: Cell | None = None
    age: float = 0.0
    fresh: bool = False


class Plant(About, kw_only=True):
    """To the owner of a run that is about to resume another: some of its seeds."""

    nonce: Id
    order: Id
    seeds: list[Seed]


class Feed(About, kw_only=True):
    """To a batch's owner: its items from this index on. Those that it has are only compared."""

    nonce: Id
    start: Count
    items: list[Item]
    last: bool = False
    problem: str = ""  # With `last`: why the list ended early.


class Say(About, kw_only=True):
    """To the run's owner: add this to its topic."""

    nonce: Id
    speech: Speech


class Hear(About, kw_only=True):
    """To the run's owner: what does this task hear the `ordinal`th time that it listens here?"""

    nonce: Id
    topic: Text
    ordinal: Count
    timeout: float | None = None


class Unhear(About, kw_only=True):
    """The listener with this nonce has gone, so it must not use up a message."""

    nonce: Id


class Heard(About, kw_only=True):
    nonce: Id
    speech: Speech | None = None  # None if the time ran out.


class Mark(About, kw_only=True):
    """To the node that keeps a task's cells: a checkpoint, whose files it already holds."""

    nonce: Id
    checkpoint: Checkpoint


class Close(About, kw_only=True):
    """To a scope's owner: its program is done with it."""

    nonce: Id
    error: Text = ""


class Decide(About, kw_only=True):
    """To a held task's owner: a person's answer at the gate of this rule."""

    nonce: Id
    rule: Text
    approved: bool
    user: str
    why: str = ""


class Spend(About, kw_only=True):
    """To the node that keeps a budget: make the claim with this key, or settle it for `usage`.

    With neither, the claim is settled for all that it holds.
    """

    nonce: Id
    budget: Budget
    key: Text
    claim: Claim | None = None
    usage: Usage | None = None


class Allow(About, kw_only=True):
    nonce: Id
    output_tokens: Count = 0  # How long a reply the claim may have. 0 refuses it.
    later: bool = False  # It may be granted once other claims are settled.
    spent: Usage | None = None


class Noted(About, kw_only=True):
    """The Plant, Feed, Say, Mark, Close or Decide with this nonce is durable."""

    nonce: Id
    enough: bool = False  # The batch has stopped, and wants no more items.


Answering = Admit | Refuse | Recall | Heard | Noted | Allow


Message = (
    Submit
    | Admit
    | Refuse
    | Finish
    | Offer
    | Accept
    | Decline
    | Result
    | Supersede
    | Ended
    | Charge
    | Charged
    | Remember
    | Recall
    | Plant
    | Feed
    | Say
    | Hear
    | Unhear
    | Heard
    | Mark
    | Close
    | Decide
    | Spend
    | Allow
    | Noted
)
