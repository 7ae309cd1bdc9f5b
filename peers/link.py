"""One live connection to one member: traffic, calls in both directions, and heartbeats.

Silence is counted in ticks of our own loop and not in seconds, so a stall or a suspend on this
side counts once, however long it lasts.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import trio

from byway.peers.channel import Channel
from byway.peers.handshake import Remote
from byway.peers.novelty import decode_tolerantly
from byway.peers.wire import (
    Call,
    Choice,
    Expulsions,
    Forward,
    Goodbye,
    Hangup,
    Heartbeat,
    Hello,
    Introductions,
    LinkFrame,
    Return,
)
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.frames import frame
from byway.protocol.limits import FRAME_BYTES_MAX
from byway.protocol.operating import Revocation
from byway.protocol.queries import Answer, Failure, Query
from byway.protocol.traffic import Traffic

TICK_SECONDS = 0.5
SILENT_TICKS_OVERDUE = 4  # From here on, a new connection may take this one's place.
SILENT_TICKS_MAX = 8  # Then the link is dropped. Both are for a heartbeat at every tick.
LATENESS_MAX = 1.5  # A node that is slow to tick is late in proportion to its pace.
QUEUE_BYTES_MAX = 64 << 20  # When full, drop the link; reconnecting resends from the journal.
CALLS_MAX = 8192  # Open in each direction. A further call is Unreachable.
SMALL_ANSWER_BYTES_MAX = 1 << 10  # Larger answers wait outside the queue until it is short.
WRITE_BYTES_MAX = 256 << 10
GOODBYE_SECONDS_MAX = 0.5


@dataclass(frozen=True)
class Handlers:
    """Where a link takes what it reads."""

    traffic: Callable[[str, list[Traffic]], Awaitable[None]]
    answer: Callable[[str, Query], Awaitable[Answer]]
    forward: Callable[[str, Query], Awaitable[Answer]]  # Given the node that it is for.
    introduced: Callable[["Link", Introductions], None]
    learn: Callable[[list[Revocation]], None]
    ended: Callable[["Link"], None]


@dataclass
class _Waiter:
    done: trio.Event = field(default_factory=trio.Event)
    answer: Answer | None = None


class Link:
    def __init__(self, channel: Channel, hello: Hello, remote: Remote, handlers: Handlers) -> None:
        self.member = hello.member
        self.hello = hello
        self.remote = remote
        self.reaches: set[str] = set()  # The nodes that the other side has live links to.
        self.ended: BywayError | None = None  # Why, once it has.
        self.left = False  # The other side said goodbye.
        self._channel = channel
        self._handlers = handlers
        self._silent_ticks = 0
        self._extra_ticks = 0  # By which the other side's heartbeats are further apart than one.
        self._delivering = False
        self._queue = bytearray()
        self._bulk: dict[int, bytes] = {}  # Large answers, by the number of their call.
        self._writable = trio.Event()
        self._calls_made = 0
        self._waiters: dict[int, _Waiter] = {}
        self._answering: dict[int, trio.CancelScope] = {}
        self._reading = trio.CancelScope()
        self._writing = trio.CancelScope(shield=True)  # It has a goodbye to write when cancelled.

    @property
    def healthy(self) -> bool:
        return not self.ended and self._silent_ticks < SILENT_TICKS_OVERDUE + self._extra_ticks

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                try:
                    with self._reading:
                        await self._read(nursery)
                except (Unreachable, Malformed) as error:
                    self.close(error)
                finally:
                    self._say_goodbye()
                    self._handlers.ended(self)
                    nursery.cancel_scope.cancel()
        finally:
            await self._channel.close()

    def close(self, reason: BywayError) -> None:
        self._end(reason)
        self._writing.cancel()

    def dismiss(self, reason: BywayError) -> None:
        """Like `close`, but what has been sent gets a moment to arrive."""
        self._end(reason)

    def tick(self, own_pace: int) -> None:
        """A newcomer may not know yet how large the cluster is, so the slower pace counts."""
        if not self._delivering:  # While we are not reading, the silence is of our own making.
            self._silent_ticks += 1
        extra = max(self._extra_ticks, own_pace - 1)
        if self._silent_ticks >= SILENT_TICKS_MAX + extra * LATENESS_MAX:
            self.close(Unreachable(f"it was silent for {self._silent_ticks * TICK_SECONDS:g}s"))

    def send(self, message: LinkFrame | Choice) -> None:
        self._enqueue(_framed(message))

    async def call(self, query: Query, beyond: str | None = None) -> Answer:
        """Ask the other side, or through it the node `beyond`."""
        await trio.lowlevel.checkpoint()  # Even a call that fails at once lets the link move on.
        if len(self._waiters) >= CALLS_MAX:
            raise Unreachable(f"{CALLS_MAX} calls to {self.member.name} are open", "try later")
        number = self._calls_made = self._calls_made + 1
        self.send(Forward(number, query, beyond) if beyond else Call(number, query))
        waiter = self._waiters[number] = _Waiter()
        try:
            if not self.ended:
                await waiter.done.wait()
        finally:
            del self._waiters[number]
            if waiter.answer is None:
                self.send(Hangup(number))
        if waiter.answer is None:
            message = f"the link to {self.member.name} ended: {self.ended}"
            raise Unreachable(message, "see `byway peers`")
        return waiter.answer

    def _end(self, reason: BywayError) -> None:
        self.ended = self.ended or reason
        self._bulk.clear()
        self._reading.cancel()
        for waiter in self._waiters.values():
            waiter.done.set()

    def _say_goodbye(self) -> None:
        self.send(Goodbye())
        self._end(Unreachable("this node is stopping"))
        self._writing.deadline = trio.current_time() + GOODBYE_SECONDS_MAX

    def _enqueue(self, data: bytes) -> None:
        if self.ended:
            return
        self._queue += data
        self._writable.set()
        if len(self._queue) > QUEUE_BYTES_MAX:
            self.close(Unreachable(f"it fell more than {QUEUE_BYTES_MAX >> 20} MiB behind"))

    async def _write(self) -> None:
        queue, bulk = self._queue, self._bulk
        with self._writing:
            try:
                while queue or not self.ended:
                    while bulk and len(queue) < WRITE_BYTES_MAX:
                        queue += bulk.pop(next(iter(bulk)))
                    if queue:
                        data = queue[:WRITE_BYTES_MAX]
                        del queue[:WRITE_BYTES_MAX]
                        await self._channel.write(data)
                    else:
                        self._writable = trio.Event()
                        await self._writable.wait()
                await self._channel.drain()
            except (Unreachable, Malformed) as error:
                self.close(error)

    async def _read(self, nursery: trio.Nursery) -> None:
        while not self.ended:
            payloads = await self._channel.read()
            self._silent_ticks = 0
            batch: list[Traffic] = []
            for payload in payloads:
                message = decode_tolerantly(payload, self.member, self.send)
                if isinstance(message, Traffic):
                    batch.append(message)
                elif isinstance(message, Heartbeat):
                    self._extra_ticks = message.ticks - 1
                elif message:
                    await self._deliver(batch)
                    batch = []
                    self._handle(message, nursery)
            await self._deliver(batch)

    async def _deliver(self, batch: list[Traffic]) -> None:
        if batch and not self.ended:
            self._delivering = True
            await self._handlers.traffic(self.member.id, batch)
            self._delivering = False

    def _handle(self, message: LinkFrame, nursery: trio.Nursery) -> None:
        if self.ended:
            return
        match message:
            case Call(number) | Forward(number):
                if number in self._answering or len(self._answering) + len(self._bulk) >= CALLS_MAX:
                    raise Malformed("a call that repeats an open one or is over the limit")
                scope = self._answering[number] = trio.CancelScope()
                nursery.start_soon(self._answer, message, scope)
            case Hangup(number):
                self._bulk.pop(number, None)
                if number in self._answering:
                    self._answering.pop(number).cancel()
            case Return(number, answer):
                if waiter := self._waiters.get(number):
                    waiter.answer = answer
                    waiter.done.set()
            case Introductions():
                self._handlers.introduced(self, message)
            case Expulsions():
                self._handlers.learn(message.revocations)
            case Goodbye():
                self.left = True
                self.close(Unreachable("it left"))

    async def _answer(self, call: Call | Forward, scope: trio.CancelScope) -> None:
        number = call.number
        with scope:
            try:
                if isinstance(call, Forward):
                    answer = await self._handlers.forward(call.node, call.query)
                else:
                    answer = await self._handlers.answer(self.member.id, call.query)
                data = _framed(Return(number, answer))
            except BywayError as error:
                failure = Failure(error.message, error.hint, isinstance(error, Unreachable))
                data = _framed(Return(number, failure))
            if self._answering.pop(number, None) is None:
                return  # The caller hung up.
            if len(data) <= SMALL_ANSWER_BYTES_MAX:
                self._enqueue(data)
            elif not self.ended:
                self._bulk[number] = data
                self._writable.set()


def _framed(message: LinkFrame | Choice) -> bytes:
    payload = encode(message)
    if len(payload) > FRAME_BYTES_MAX:
        size = len(payload)
        raise BywayError(f"a message of {size} bytes is over the limit of {FRAME_BYTES_MAX}")
    return frame(payload)
