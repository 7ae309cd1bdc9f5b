"""What the core's parts share: the time, the tables, who is alive, and the step being built."""

from collections import Counter
from typing import Literal

from byway.daemon.core.events import DiskState, Effect, Notify, Step
from byway.daemon.core.tables import Archive, Tables
from byway.daemon.core.timers import Timers
from byway.protocol.codec import encode, kind_of
from byway.protocol.ids import short
from byway.protocol.policy import Policy
from byway.protocol.records import Body, Direction, Record, blobs_named, hold_key
from byway.protocol.tasks import Member, State, Task


class Context:
    def __init__(
        self, me: Member, life: str, boot: str, archive: Archive, now: float, wall: float
    ) -> None:
        self.me = me
        self.boot = boot
        self.now = now  # Never goes back, and runs on through suspends, restarts and reboots.
        self.wall = wall
        self.disk: DiskState = "ok"
        self.policy = Policy()  # The node's own.
        self.tables = Tables(archive)
        self.timers = Timers()
        self.trigger: Record | None = None  # What is being handled, and so causes what is written.
        self.alive: dict[str, Member] = {}  # Peers with a live link.
        self.silent_since = dict.fromkeys(self.tables.members.open, now)
        self.awake_since = now  # When this node started, or woke from suspend.
        self.settled = Counter[str]()  # Tasks in this life, by their final state.
        self.revoked: set[str] = set()  # Peers that are gone for good. Their rows keep their names.
        # If borrowed, it starts nothing with a time-out until it has been told its time limit.
        self.stop_at = now if me.sponsor else None
        self.evicted = False
        self.served = Counter[str]()  # Attempts in this life, by their owner.
        self._life = life
        self._sequence = 0
        self._records: list[Record] = []
        self._effects: list[Effect] = []

    @property
    def trigger_id(self) -> str:
        return self.trigger.id if self.trigger else ""

    def members(self) -> list[Member]:
        """Every node that is known, alive or not, this one first."""
        known = self.tables.members.open.values()
        return [self.me, *(member for member in known if member.id not in self.revoked)]

    def reachable(self, node: str) -> bool:
        return node == self.me.id or node in self.alive

    def was_borrowed(self, node: str) -> bool:
        member = self.tables.members.open.get(node)
        return bool(member and member.sponsor and node in self.revoked)

    def name_of(self, node: str) -> str:
        member = self.me if node == self.me.id else self.tables.members.open.get(node)
        return member.name if member else short(node)

    def collected(self, run: str) -> str:
        """Why the run can have no more tasks here, if `gc` has taken what it knew of them."""
        if self.tables.tombstones.get(run) is None:
            return ""
        return f"run {short(run)} has been collected on {self.me.name}"

    def remainder(self, due: float | None) -> float | None:
        return None if due is None else due - self.now

    def after(self, seconds: float | None) -> float | None:
        return None if seconds is None else self.now + seconds

    def write(
        self, body: Body, *causes: str, direction: Direction = "local", peer: str | None = None
    ) -> Record:
        if self.trigger and self.trigger.run == body.run:
            causes = (*causes, self.trigger.id)
        self._sequence += 1
        record = Record(
            life=self._life,
            sequence=self._sequence,
            run=body.run,
            task=body.task,
            attempt=body.attempt,
            kind=kind_of(body),
            direction=direction,
            peer=peer,
            causes=[cause for cause in dict.fromkeys(causes) if cause],
            time=self.wall,
            body=encode(body),
        )
        self._records.append(record)
        for data in blobs_named(body):
            self.tables.holds.put(hold_key(body.run, data), data, run=body.run)
        return record

    def emit(self, effect: Effect) -> None:
        self._effects.append(effect)

    def notify(self, event: Literal["gate", "end"], task: Task, state: State, why: str) -> None:
        self.emit(Notify(event, task.run, task.id, task.name, task.user, state, why))

    def finish_step(self) -> Step:
        step = Step(self._records, self.tables.drain(), self._effects)
        self._records, self._effects = [], []
        return step


def earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)
