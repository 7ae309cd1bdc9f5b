"""Brief attempts that are lined up for one slot, so that none waits for a commit or a network.

A convoy's first attempt holds the slot. The others are committed but their Offers unanswered, so
each may start the moment that the one before it ends, or may yet be declined.
"""

from collections import deque
from dataclasses import dataclass, field

from byway.daemon.core.slots import lane_of
from byway.protocol.tasks import Task

PROOF_SUCCESSES = 8  # In a row, before a kind of work counts as brief.
AHEAD_SECONDS = 0.25  # Of work behind a convoy's first attempt. Longer work is not brief,
FOLLOWERS_MAX = 64  # and however short it is, further Offers are declined.
KINDS_REMEMBERED_MAX = 64
NEWEST_WEIGHT = 0.125  # In the running mean of a kind's time.


def kind_of_work(task: Task) -> str:
    """What tasks that may share a convoy have in common. Empty for one that may not be in any."""
    spec = task.spec
    if not spec.is_bare or spec.slots > 1 or spec.gpus or spec.memory:
        return ""
    if function := spec.function:
        return f"{task.owner}/{lane_of(task)}/{function.code.blob}/{function.name}"
    return "" if spec.item is None else f"{task.owner}/{lane_of(task)}/{task.parent}"


@dataclass
class Pace:
    seconds: float
    successes: int = 0

    @property
    def followers(self) -> int:
        if self.successes < PROOF_SUCCESSES:
            return 0
        return int(min(FOLLOWERS_MAX, self.successes, AHEAD_SECONDS / max(self.seconds, 1e-6)))


@dataclass(eq=False)
class Convoy:
    kind: str
    attempts: deque[str] = field(default_factory=deque)


class Convoys:
    def __init__(self) -> None:
        self._paces: dict[str, Pace] = {}  # Only hints, so a restart forgets them.
        self._open: dict[str, list[Convoy]] = {}  # By kind: those that take followers.
        self._of: dict[str, Convoy] = {}
        self._ended = False

    def end(self) -> None:
        self._paces.clear()
        self._ended = True

    def learn(self, kind: str, seconds: float) -> None:
        """An attempt of this kind has succeeded in that time, all by itself."""
        if self._ended:
            return
        pace = self._paces[kind] = self._paces.pop(kind, Pace(seconds))
        pace.successes += 1
        pace.seconds += (seconds - pace.seconds) * NEWEST_WEIGHT
        if len(self._paces) > KINDS_REMEMBERED_MAX:
            del self._paces[next(iter(self._paces))]

    def doubt(self, kind: str) -> None:
        self._paces.pop(kind, None)

    def is_brief(self, kind: str) -> bool:
        return kind in self._paces and self._paces[kind].followers > 0

    def room_for(self, owner: str, free_slots: int) -> dict[str, int]:
        """By kind: how many of the owner's Offers may be unanswered."""
        return {
            kind: room
            for kind, pace in self._paces.items()
            if kind.startswith(owner)
            and (room := pace.followers * (len(self._open.get(kind, ())) + free_slots))
        }

    def lead(self, kind: str, attempt: str) -> None:
        self._of[attempt] = convoy = Convoy(kind, deque([attempt]))
        self._open.setdefault(kind, []).append(convoy)

    def follow(self, kind: str, attempt: str) -> str:
        """Line it up in the shortest convoy, if any has room. Gives the attempt in front of it."""
        convoy = min(self._open.get(kind, ()), key=lambda one: len(one.attempts), default=None)
        if convoy is None or len(convoy.attempts) > FOLLOWERS_MAX:
            return ""
        self._of[attempt] = convoy
        convoy.attempts.append(attempt)
        return convoy.attempts[-2]

    def reach(self, attempt: str) -> list[str]:
        """It has begun, and so have all before it. Gives them in order, itself last."""
        begun = []
        convoy = self._of.get(attempt)
        while convoy and convoy.attempts[0] != attempt:
            begun.append(convoy.attempts.popleft())
            del self._of[begun[-1]]
        return [*begun, attempt]

    def leave(self, attempt: str) -> str:
        """Gives the attempt that takes over its slot, if any."""
        if not (convoy := self._of.pop(attempt, None)):
            return ""
        was_first = convoy.attempts[0] == attempt
        convoy.attempts.remove(attempt)
        if not convoy.attempts:
            self._close(convoy)
        return convoy.attempts[0] if was_first and convoy.attempts else ""

    def close(self, attempt: str) -> None:
        """Nothing more is lined up in its convoy."""
        if convoy := self._of.get(attempt):
            self._close(convoy)

    def _close(self, convoy: Convoy) -> None:
        self._open[convoy.kind] = [c for c in self._open.get(convoy.kind, ()) if c is not convoy]
        if not self._open[convoy.kind]:
            del self._open[convoy.kind]
