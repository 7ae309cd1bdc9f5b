"""The messages between owners and executors.

Each is journalled by its sender and its receiver, and arrives once, in the order it was sent.
Times are remainders in seconds, since nodes share no clock.
"""

from byway.protocol.codec import Tagged
from byway.protocol.tasks import Cell, Count, Id, Outcome, Quota, Seed, State, Task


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


class Accept(About, kw_only=True):
    """The attempt starts as soon as this is committed."""


class Decline(About, kw_only=True):
    """The attempt did not start and never will, so its number is free again."""

    reason: str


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


class Planted(About, kw_only=True):
    nonce: Id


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
    | Planted
)
