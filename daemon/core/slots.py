"""An executor's room for attempts, and whose turn it is to use it.

An attempt lends its slots while it waits for a child, and takes them back at once, even if that
oversubscribes the node: so recursion never deadlocks. Lending alone would let waiting parents pile
up, so each lane (one depth of one run) also has a cap. The deepest lane can always finish.

Memory is lent with the slots. A GPU is lent only to deeper tasks of the same run, since its holder
may still have data on it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from byway.protocol.tasks import Task
from byway.protocol.traffic import Load

ROOTS_LANE = "roots"  # All runs' roots share a lane, which bounds the runs that start here.
ATTEMPTS_PER_SLOT_MAX = 2  # In one lane. Further tasks wait at their owners.
ROOTS_AT_ONCE = 32  # The roots' cap, unless the node's slots give a higher one.
SLEEPERS_MAX = 256  # Attempts in `sleep` or `listen`. Further ones still count against their lane.


def lane_of(task: Task) -> str:
    return f"{task.run}/{task.depth}" if task.depth else ROOTS_LANE


@dataclass(eq=False)
class Seat:
    task: Task
    gpus: list[int]
    lending: bool = False
    naps: int = 0
    stalls: set[str] = field(default_factory=set)  # Its requests to unreachable nodes, by nonce.
    exempt: bool = False  # Counted as a sleeper instead of in its lane.

    @property
    def idle(self) -> bool:
        return self.lending or self.naps > 0 or bool(self.stalls)


class Slots:
    def __init__(self, total: int, gpus: int = 0, memory: int = 0) -> None:
        self._total = total
        self._used = 0
        self._memory = memory
        self._reserved = 0
        self._holders: dict[int, list[Seat]] = {device: [] for device in range(gpus)}
        self._sleepers = 0
        self._lanes: Counter[str] = Counter()
        self._seats: dict[str, Seat] = {}
        self._turns: dict[str, int] = {}  # Owners that want room, next first, and how much.

    def resize(self, total: int, gpus: int, memory: int) -> None:
        """Attempts keep what they have, even if that is more than there now is."""
        self._total, self._memory = total, memory
        seats = self._seats.values()
        self._holders = {n: [seat for seat in seats if n in seat.gpus] for n in range(gpus)}

    @property
    def free(self) -> int:
        return max(0, self._total - self._used)

    def _count(self, seat: Seat, sign: int) -> None:
        if not seat.idle:
            self._used += sign * seat.task.spec.slots
            self._reserved += sign * seat.task.spec.memory
        if seat.exempt:
            self._sleepers += sign
        else:
            lane = lane_of(seat.task)
            self._lanes[lane] += sign
            if not self._lanes[lane]:
                del self._lanes[lane]

    def pick_gpus(self, task: Task) -> list[int]:
        """Lent ones first, which leaves the free ones to tasks that could use no others."""
        if not task.spec.gpus:
            return []
        lent = [
            device
            for device, holder in self._lent().items()
            if holder.run == task.run and holder.depth < task.depth
        ]
        free = [device for device, seats in self._holders.items() if not seats]
        return sorted((lent + free)[: task.spec.gpus])

    def _lent(self) -> dict[int, Task]:
        """The deepest holder of each device whose holders are all waiting."""
        return {
            device: max((seat.task for seat in seats), key=lambda task: task.depth)
            for device, seats in self._holders.items()
            if seats and all(seat.idle for seat in seats)
        }

    def take(self, attempt: str, task: Task, gpus: Sequence[int] = ()) -> None:
        self._seats[attempt] = seat = Seat(task, list(gpus))
        self._count(seat, +1)
        for holders in self._holders_beside(seat):
            holders.append(seat)
        if wants := self._turns.pop(task.owner, 0):
            self._turns[task.owner] = wants

    def release(self, attempt: str) -> None:
        seat = self._seats.pop(attempt)
        self._count(seat, -1)
        for holders in self._holders_beside(seat):
            holders.remove(seat)

    def _holders_beside(self, seat: Seat) -> list[list[Seat]]:
        """With fewer GPUs than when it began, an attempt may hold some that are not counted."""
        return [self._holders[device] for device in seat.gpus if device in self._holders]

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

    def stall(self, attempt: str, nonce: str, stalled: bool) -> None:
        if seat := self._seats.get(attempt):
            self._count(seat, -1)
            (seat.stalls.add if stalled else seat.stalls.discard)(nonce)
            self._count(seat, +1)

    def want(self, owner: str, slots: int) -> None:
        if slots:
            self._turns[owner] = slots
        else:
            self._turns.pop(owner, None)

    def wanted_by_others(self, owner: str) -> bool:
        return len(self._turns) > (owner in self._turns)

    def load_for(self, owner: str, *, drained: bool = False) -> Load:
        """Each waiting owner in turn is promised what it wants. The rest is anyone's."""
        left, promised = self.free, 0
        for waiter, wants in self._turns.items():
            if wants <= left:
                left -= wants
                promised += wants if waiter == owner else 0
        full = [lane for lane, count in self._lanes.items() if count >= self._cap(lane)]
        load = Load(self.free, left + promised, sorted(full))
        load.memory = max(0, self._memory - self._reserved)
        load.gpus = sum(not seats for seats in self._holders.values())
        for holder in self._lent().values():
            load.lent.setdefault(holder.run, []).append(holder.depth)
        if drained:  # A waiting parent may need this very node for its children, or never end.
            depths: dict[str, int] = {}
            for task in (seat.task for seat in self._seats.values() if seat.lending):
                depths[task.run] = min(task.depth, depths.get(task.run, task.depth))
            load.only_below = depths
        return load

    def _cap(self, lane: str) -> int:
        cap = ATTEMPTS_PER_SLOT_MAX * self._total
        return max(cap, ROOTS_AT_ONCE) if lane == ROOTS_LANE else cap


def gpus_for(load: Load, lane: str) -> int:
    run, _, depth = lane.partition("/")
    return load.gpus + sum(holder < int(depth) for holder in load.lent.get(run, ()))


def admits(load: Load, lane: str) -> bool:
    if load.only_below is None:
        return True
    run, _, depth = lane.partition("/")
    return run in load.only_below and int(depth) > load.only_below[run]
