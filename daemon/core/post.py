"""The outbox. Between any two nodes, each message is handled exactly once and in order,
whatever happens to the link or to either daemon.

Envelopes are numbered. The receiver takes only the next number, and commits that count with
whatever the message did. The sender repeats everything that is not yet acknowledged.
"""

from collections import deque
from typing import TypeVar

from msgspec.structs import replace

from byway.daemon.core.context import Context
from byway.daemon.core.events import Transmit
from byway.daemon.core.rows import Channel, Letter
from byway.protocol.messages import Hear, Message, Offer, Recall, Submit
from byway.protocol.records import Record
from byway.protocol.traffic import Ack, Envelope

M = TypeVar("M", bound=Message)

WINDOW_ENVELOPES_MAX = 256  # Unacknowledged on one link. The rest wait in the outbox.
RESEND_SECONDS = 2.0


class Post:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._channels = context.tables.channels
        self._outbox = context.tables.outbox
        self.loopback: deque[tuple[Message, Record]] = deque()  # Emptied within the step.
        self._acknowledged = {peer: channel.sent for peer, channel in self._channels.open.items()}
        for letter in self._outbox.open.values():
            below = letter.number - 1
            self._acknowledged[letter.peer] = min(self._acknowledged[letter.peer], below)
        self._transmitted: dict[str, int] = {}
        self._to_flush: dict[str, None] = {}
        self._owed_an_ack: dict[str, None] = {}

    def _channel(self, peer: str) -> Channel:
        if peer not in self._channels.open:
            self._channels.put(peer, Channel(), is_open=True)
            self._acknowledged[peer] = 0
        return self._channels.open[peer]

    def send(self, node: str, message: Message, *causes: str) -> str:
        """Journal a message to any node, this one included. Gives the record's id."""
        context = self._context
        if node == context.me.id:
            record = context.write(message, *causes)
            self.loopback.append((message, record))
            return record.id
        record = context.write(message, *causes, direction="out", peer=node)
        if node in context.revoked:
            return record.id  # In the outbox, it would keep its run from `gc` for ever.
        channel = self._channel(node)
        channel.sent += 1
        self._channels.put(node, channel, is_open=True)
        letter = Letter(node, channel.sent, record.id, message, context.now, message.run)
        self._outbox.put(f"{node}/{letter.number}", letter, is_open=True)
        self._to_flush[node] = None
        return record.id

    def last_number(self, node: str) -> int:
        return 0 if node == self._context.me.id else self._channel(node).sent

    def withdraw(self, peer: str, number: int) -> None:
        """Do not send this message again. It may have arrived already."""
        key = f"{peer}/{number}"
        if letter := self._outbox.open.get(key):
            letter.message = None
            self._outbox.put(key, letter, is_open=True)

    def open_envelope(self, peer: str, envelope: Envelope) -> tuple[Message, Record] | None:
        """The message and its inbound record, unless it is a duplicate or out of turn."""
        if envelope.epochs != self._epochs(peer, inbound=True):
            return None
        self._owed_an_ack[peer] = None
        channel = self._channel(peer)
        if envelope.number != channel.received + 1:
            return None
        channel.received += 1
        self._channels.put(peer, channel, is_open=True)
        if (message := envelope.message) is None:
            return None
        record = self._context.write(message, envelope.record, direction="in", peer=peer)
        return aged(message, envelope.age), record

    def on_ack(self, peer: str, ack: Ack) -> None:
        if ack.epochs != self._epochs(peer, inbound=True):
            return
        if self._discard_through(peer, min(ack.number, self._channel(peer).sent)):
            self._context.timers.set(self.resend, peer, None)
            self._to_flush[peer] = None

    def _discard_through(self, peer: str, last: int) -> bool:
        numbers = range(self._acknowledged[peer] + 1, last + 1)
        for number in numbers:
            self._outbox.delete(f"{peer}/{number}")
            self._acknowledged[peer] = number
        return bool(numbers)

    def resend(self, peer: str) -> None:
        self._transmitted.pop(peer, None)
        self._to_flush[peer] = None

    def reset(self, peer: str) -> None:
        """One side's journal has gone back in time, so both void what is unsent and count anew."""
        self._discard_through(peer, self._channel(peer).sent)
        self._channels.delete(peer)
        self._transmitted.pop(peer, None)

    def channel_name(self, peer: str) -> str:
        """Changes at each `reset`, after which the peer may lack anything that it was sent."""
        return f"{peer}/{self._epochs(peer, inbound=False)}"

    def _epochs(self, peer: str, *, inbound: bool) -> str:
        member = self._context.tables.members.open.get(peer)
        ours, theirs = self._context.me.epoch, member.epoch if member else ""
        return f"{theirs}>{ours}" if inbound else f"{ours}>{theirs}"

    def flush(self) -> None:
        context = self._context
        for peer in self._owed_an_ack:
            ack = Ack(self._epochs(peer, inbound=False), self._channel(peer).received)
            context.emit(Transmit(peer, ack))
        for peer in self._to_flush:
            if peer in context.alive:
                self._transmit(peer)
        self._owed_an_ack.clear()
        self._to_flush.clear()

    def _transmit(self, peer: str) -> None:
        context = self._context
        sent = self._channel(peer).sent
        acknowledged = self._acknowledged[peer]
        first = max(self._transmitted.get(peer, 0), acknowledged) + 1
        epochs = self._epochs(peer, inbound=False)
        for number in range(first, min(sent, acknowledged + WINDOW_ENVELOPES_MAX) + 1):
            letter = self._outbox.open[f"{peer}/{number}"]
            age = context.now - letter.written_at
            envelope = Envelope(epochs, number, letter.record, letter.message, age)
            context.emit(Transmit(peer, envelope))
            self._transmitted[peer] = number
        if sent > acknowledged and not context.timers.is_set(self.resend, peer):
            context.timers.set(self.resend, peer, context.now + RESEND_SECONDS)


def aged(message: M, seconds: float) -> M:
    """The message as it would read if it had been written that much later."""

    def less(remainder: float | None) -> float | None:
        return None if remainder is None else remainder - seconds

    match message:
        case Offer(deadline=deadline, start_within=start_within):
            return replace(message, deadline=less(deadline), start_within=less(start_within))
        case Submit(deadline=deadline):
            return replace(message, deadline=less(deadline))
        case Hear(timeout=timeout):
            return replace(message, timeout=less(timeout))
        case Recall(age=age):
            return replace(message, age=age + seconds)
    return message
