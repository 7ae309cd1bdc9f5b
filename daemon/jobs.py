"""An attempt as the runner holds it, from its Start until its end is committed."""

import math
from dataclasses import dataclass, field

import trio

from byway.daemon.core.events import Exited, Start
from byway.daemon.pool import WorkerHandle
from byway.daemon.worker.orders import Exit, Notice
from byway.protocol.tasks import Outcome


@dataclass(eq=False)
class Job:
    start: Start
    id: str
    worker: WorkerHandle | None = None
    heard: Notice | None = None
    ended_by: float = math.inf
    stop: trio.Event = field(default_factory=trio.Event)
    preparing: trio.CancelScope | None = None

    @property
    def exit(self) -> Exit | None:
        return self.heard.get("exit") if self.heard else None

    def exited(self, outcome: Outcome) -> Exited:
        seconds = self.exit.get("seconds", math.inf) if self.exit else math.inf
        return Exited(self.id, outcome, self.ended_by, seconds)

    @property
    def workerless(self) -> bool:
        """Whether it may have processes with no worker above them."""
        return not self.worker.alive if self.worker else self.start.recovered
