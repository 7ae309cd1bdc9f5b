"""What one node's core sends to another's over a link.

Only the message inside an Envelope is journalled. The rest is repeated until it has its effect,
like a heartbeat, so any of it may be lost, doubled or overtaken.
"""

from byway.protocol.codec import Tagged
from byway.protocol.messages import Ended, Message
from byway.protocol.tasks import Count, Id, Member


class Envelope(Tagged):
    epochs: str  # The sender's and the receiver's. If either has changed, this is void.
    number: Count  # Counts from 1 for each pair of nodes, across restarts.
    record: str  # The sender's outbound record.
    message: Message | None  # None if the sender has withdrawn it.
    age: float = 0.0  # Seconds since it was written, to take off any remainder in it.


class Ack(Tagged):
    """Every envelope up to this number is committed."""

    epochs: str
    number: Count


class Load(Tagged):
    """The sender's room for the receiver's tasks, and its own wish for room there."""

    free: Count = 0  # Slots that nothing is using.
    share: Count = 0  # Those of them that are not being held for another owner's turn.
    full: list[str] = []  # Lanes that are at their cap.
    waiting: bool = False  # The sender has tasks that could go there, so send changes at once.
    wants: Count = 0  # The slots that the next of them needs, if that is all it lacks.
    memory: Count = 0  # Bytes that are not reserved.
    gpus: Count = 0  # Devices that nothing holds.
    lent: dict[str, list[int]] = {}  # By run: for each lent device, its deepest holder's depth.
    only_below: dict[str, int] | None = None  # If drained: by run, the depth that waits there.
    ahead: dict[str, Count] = {}  # By kind of brief work: Offers that may come with no slot free.
    lasts: int | None = None  # If borrowed: the seconds for which it can still run a task.
    leaving: bool = False  # Borrowed and drained. It takes checkers, as no other node may be left.


class Profile(Tagged):
    """The sender's settings, which may have changed since the link opened."""

    member: Member


class Asking(Tagged):
    """The sender has open work at or below these tasks: has any of them ended?"""

    tasks: list[Id]


class Halt(Tagged):
    """An Ended from a node whose disk is too full to commit it."""

    ended: Ended


Traffic = Envelope | Ack | Load | Profile | Asking | Halt
