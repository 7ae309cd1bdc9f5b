"""The one loop that changes anything: drain the inbox, decide, commit, and only then act."""

import logging
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from byway.daemon.bells import SETTLED, Bells
from byway.daemon.clock import Clock
from byway.daemon.core.backlog import Backlog
from byway.daemon.core.events import (
    Called,
    Delivered,
    Disk,
    DiskState,
    Effect,
    Event,
    Reconfigured,
    Respond,
    SecretsChanged,
)
from byway.daemon.core.node import Node
from byway.daemon.stamp import Stamper
from byway.files.home import Home
from byway.journal.reader import Reader
from byway.journal.writer import CannotWrite, Journal, Life
from byway.protocol.errors import Unreachable
from byway.protocol.records import Shelf

T = TypeVar("T")

DISK = "disk"  # The bell that rings when the disk runs low, fills up or has room again.
INBOX_EVENTS_MAX = 4096  # When full, links stop being read.
INLINE_COMMIT_SECONDS_MAX = 0.02  # A slower disk is written from a thread, so heartbeats go on.
UNHURRIED_SECONDS = 0.01  # How long an event that holds nothing up may wait for others.
RECOMMIT_SECONDS = 0.25
RESERVE_BYTES_MAX = 32 << 20  # With less free, or under a twentieth of the disk, take no new work.
WALL_DRIFT_SECONDS_MAX = 2.0

log = logging.getLogger(__name__)


Answerable = Called | Delivered | Reconfigured | SecretsChanged
Answered = Callable[[Respond | None], None]  # None if the disk is full, and it must be asked again.


class Engine:
    def __init__(
        self,
        node: Node,
        backlog: Backlog,
        journal: Journal,
        reader: Reader,
        clock: Clock,
        life: Life,
        bells: Bells,
    ) -> None:
        self.node = node
        self.clock = clock
        self.life = life
        self._backlog = backlog
        self._journal = journal
        self._reader = reader
        self._bells = bells
        self._life_saved = False
        self._position = journal.last_position()
        self._stamper: Stamper | None = None
        self._inbox: list[Event] = []
        self._arrived = trio.Event()
        self._idling = trio.CancelScope()
        self._drained = trio.lowlevel.ParkingLot()
        self._chores: deque[Callable[[], Awaitable[None]]] = deque()
        self._questions: dict[str, list[Answered]] = {}  # Each is answered, if only by a refusal.
        self._commit_seconds = 0.0
        self._recommit_at: float | None = None  # Set while the disk refuses.
        self._halting = False
        self._halted = trio.Event()

    def post(self, event: Event, *, hurry: bool = True) -> None:
        if self._halting:
            return
        if hurry:
            self._arrived.set()
        elif not self._inbox:
            self._wake_within(UNHURRIED_SECONDS)
        self._inbox.append(event)

    def _wake_within(self, seconds: float) -> None:
        self._idling.deadline = min(self._idling.deadline, trio.current_time() + seconds)

    async def wait_for_room(self) -> None:
        while len(self._inbox) >= INBOX_EVENTS_MAX:
            await self._drained.park()

    async def call(self, event: Answerable) -> Respond:
        responses, answered = list[Respond | None](), trio.Event()

        def keep(response: Respond | None) -> None:
            responses.append(response)
            answered.set()

        self.ask(event, keep)
        await answered.wait()
        if responses[0] is None:
            raise self.no_room()
        return responses[0]

    def ask(self, event: Answerable, answered: Answered) -> None:
        if self._halting:  # A reader may have its output though that can no longer be noted.
            answered(Respond(event.nonce, None) if isinstance(event, Delivered) else None)
            return
        self._questions.setdefault(event.nonce, []).append(answered)
        self.post(event)

    async def between_steps(self, chore: Callable[[Journal], T]) -> T:
        """Run a short chore in a thread, at a moment when the journal has all that the core knows.

        Raises `CannotWrite` if the disk refuses the chore, or the step before it.
        """
        sender, receiver = trio.open_memory_channel[tuple[T] | CannotWrite](1)

        async def do() -> None:
            try:
                if self.stalled:
                    raise CannotWrite(self.no_room().message)
                sender.send_nowait((await trio.to_thread.run_sync(chore, self._journal),))
            except CannotWrite as error:
                sender.send_nowait(error)
            else:
                self._reached(self._journal.last_position(), self.clock.now())
            self.node.context.tables.forget_lookups()

        self._chores.append(do)
        self._arrived.set()
        if isinstance(result := await receiver.receive(), CannotWrite):
            raise result
        return result[0]

    def no_room(self) -> Unreachable:
        if self._halting:
            return Unreachable(f"{self.life.name} is leaving", "see `byway grow list`")
        return Unreachable(
            f"the disk of {self.life.name} is full", "make room there, and this goes on by itself"
        )

    async def keep_stamp(self, home: Home) -> None:
        """From now on. It must not name this life before the journal does."""
        if self.stalled:
            raise self.no_room()
        self._stamper = Stamper(home, self.life.life, self._position, self.clock.now())

    def _respond(self, nonce: str, response: Respond | None) -> None:
        for answered in self._questions.pop(nonce, ()):
            answered(response)

    async def run(self, perform: Callable[[Effect], None]) -> None:
        while True:
            self._wake_within(self.node.next_due() - self.clock.now())
            with self._idling:
                await self._arrived.wait()
            self._idling = trio.CancelScope()
            last = self._halting
            await self.step(perform)
            if last:
                for nonce in list(self._questions):
                    self._respond(nonce, None)
                self._halted.set()
                return
            if self._chores:
                await self._chores.popleft()()
                self._arrived.set()  # There may be more.

    async def halt(self, last: Event | None) -> None:
        """Handle this, and nothing else ever again. Then the journal stays as it is."""
        self._inbox, self._halting = [last] if last else [], True
        self._arrived.set()
        await self._halted.wait()

    async def step(self, perform: Callable[[Effect], None]) -> None:
        batch, self._inbox, self._arrived = self._inbox, [], trio.Event()
        self._drained.unpark_all()
        if (disk := self.disk_state()) != self.node.context.disk:
            log.warning("the disk is %s", disk)
            batch.insert(0, Disk(disk))
            self._bells.ring(DISK)
        with self._reader.snapshot():
            self._backlog.add(self.node.handle(batch, self.clock.now(), time.time()))
        committed = await self._commit()
        if committed:
            for (shelf, key), row in self._backlog.rows.items():
                if shelf is Shelf.TASKS:
                    self._bells.ring(key)
                    if not row.open:
                        self._bells.ring(key + SETTLED)
        for effect in self._backlog.committed() if committed else self._backlog.refused():
            if isinstance(effect, Respond):
                self._respond(effect.nonce, effect)
            else:
                perform(effect)
        if not committed:
            for event in batch:
                if isinstance(event, Called):
                    self._respond(event.nonce, None)

    @property
    def stalled(self) -> bool:
        return self._recommit_at is not None

    def disk_state(self) -> DiskState:
        if self.stalled:
            return "full"
        disk = os.statvfs(self._journal.path)
        reserve = min(RESERVE_BYTES_MAX, disk.f_blocks * disk.f_frsize // 20)
        return "low" if disk.f_bavail * disk.f_frsize < reserve else "ok"

    async def _commit(self) -> bool:
        backlog, started = self._backlog, self.clock.now()
        if abs(drift := time.time() - started - self.life.wall_offset) > WALL_DRIFT_SECONDS_MAX:
            self.life.wall_offset += drift
            self.life.started += drift  # The next boot reads the two together.
            self._life_saved = False
        if self._life_saved and not (backlog.records or backlog.rows):
            return True
        if self._recommit_at is not None and started < self._recommit_at:
            return False
        work = (backlog.records, backlog.rows.values(), None if self._life_saved else self.life)
        try:
            if self._commit_seconds > INLINE_COMMIT_SECONDS_MAX:
                await trio.to_thread.run_sync(self._journal.commit, *work)
            else:
                self._journal.commit(*work)
        except CannotWrite as error:
            if not self.stalled:
                log.error("%s; holding everything but stops until it can be", error.message)
            self._recommit_at = self.clock.now() + RECOMMIT_SECONDS
            return False
        self._commit_seconds = self.clock.now() - started
        self._life_saved, self._recommit_at = True, None
        self._reached(self._position + len(backlog.records), started)
        return True

    def _reached(self, position: int, now: float) -> None:
        self._position = position
        if self._stamper:
            self._stamper.advance(position, now)
