"""An executor's room for attempts, and whose turn it is to use it.

An attempt lends its slots while it waits for a child, and takes them back at once, even if that
oversubscribes the node: so recursion never deadlocks. Lending alone would let waiting parents pile
up, so each lane (one depth of one run) also has a cap. The deepest lane can always finish.
"""

from collections import Counter
from dataclasses import dataclass

from byway.protocol.tasks import Task
from byway.protocol.traffic import Load

ROOTS_LANE = "roots"  # All runs' roots share a lane, which bounds the runs that start here.
ATTEMPTS_PER_SLOT_MAX = 2  # In one lane. Further tasks wait at their owners.
ROOTS_AT_ONCE = 32  # The roots' cap, unless the node's slots give a higher one.
SLEEPERS_MAX = 256  # Attempts in `byway sleep`. Further ones still count against their lane.


def lane_of(task: Task) -> str:
    return f"{task.run}/{task.depth}" if task.depth else ROOTS_LANE


@dataclass
class Seat:
    lane: str
    slots: int
    lending: bool = False
    naps: int = 0
    exempt: bool = False  # Counted as a sleeper instead of in its lane.


class Slots:
    def __init__(self, total: int) -> None:
        self._total = total
        self._used = 0
        self._sleepers = 0
        self._lanes: Counter[str] = Counter()
        self._seats: dict[str, Seat] = {}
        self._turns: dict[str, int] = {}  # Owners that want room, next first, and how much.

    @property
    def free(self) -> int:
        return max(0, self._total - self._used)

    def _count(self, seat: Seat, sign: int) -> None:
        if not (seat.lending or seat.naps):
            self._used += sign * seat.slots
        if seat.exempt:
            self._sleepers += sign
        else:
            self._lanes[seat.lane] += sign
            if not self._lanes[seat.lane]:
                del self._lanes[seat.lane]

    def take(self, attempt: str, task: Task) -> None:
        self._seats[attempt] = seat = Seat(lane_of(task), task.spec.slots)
        self._count(seat, +1)
        if wants := self._turns.pop(task.owner, 0):
            self._turns[task.owner] = wants

    def release(self, attempt: str) -> None:
        self._count(self._seats.pop(attempt), -1)

    def lend(self, attempt: str, lending: bool) -> None:
        seat = self._seats[attempt]
        self._count(seat, -1)
        seat.lending = lending
        self._count(seat, +1)

    def nap(self, attempt: str, asleep: bool) -> None:
        if seat := self._seats.get(attempt):
            self._count(seat, -1)
            seat.naps += 1 if asleep else -1
            seat.exempt = seat.naps > 0 and self._sleepers < SLEEPERS_MAX
            self._count(seat, +1)

    def want(self, owner: str, slots: int) -> None:
        if slots:
            self._turns[owner] = slots
        else:
            self._turns.pop(owner, None)

    def load_for(self, owner: str) -> Load:
        """Each waiting owner in turn is promised what it wants. The rest is anyone's."""
        left, promised = self.free, 0
        for waiter, wants in self._turns.items():
            if wants <= left:
                left -= wants
                promised += wants if waiter == owner else 0
        full = [lane for lane, count in self._lanes.items() if count >= self._cap(lane)]
        return Load(free=self.free, share=left + promised, full=sorted(full))

    def _cap(self, lane: str) -> int:
        cap = ATTEMPTS_PER_SLOT_MAX * self._total
        return max(cap, ROOTS_AT_ONCE) if lane == ROOTS_LANE else cap


def fits(load: Load, lane: str, slots: int) -> bool:
    return load.share >= slots and lane not in load.full
