"""A worker with orders waiting, and daemon/convoy.py around it. It goes on while the core lags."""

from collections import deque

from byway.daemon.core import events
from byway.protocol.ids import attempt_id
from byway.protocol.limits import BRIEF_SECONDS_MAX
from byway.protocol.tasks import State
from sim.worker import Worker


class Convoy:
    def __init__(self, daemon):
        self._daemon = daemon
        self._world = daemon.world
        self._waiting = deque()
        self._running = None
        self._overlong = False
        self._closed = False

    def join(self, start):
        self._waiting.append(start)
        if self._closed or self._overlong:
            self.close()
        elif not self._running:
            self._daemon.scope.later(self._world.random.uniform(0, 0.003), self._go_on)

    def _go_on(self):
        """In the daemon's scope, since a worker drops its orders when its daemon dies."""
        if self._waiting and not self._running:
            worker = self._running = Worker(self._daemon.machine, self._waiting.popleft())
            self._daemon.machine.workers[worker.attempt] = worker
            self._world.tally["path: started in a convoy"] += 1
            self._daemon.scope.later(BRIEF_SECONDS_MAX, self._time_up, worker)

    def _time_up(self, worker):
        self._overlong = worker is self._running
        if self._overlong and self._waiting:
            self.close()

    def on_end(self, worker):
        self._running, self._overlong = None, False
        if worker.outcome.state is not State.SUCCEEDED:
            self.close()
        self._daemon.scope.later(0, self._go_on)

    def on_call(self, attempt):
        if self._running and self._running.attempt == attempt:
            self._daemon.post(events.Lingering(attempt))
            self.close()

    def close(self):
        self._closed = True
        while self._waiting:
            start = self._waiting.popleft()
            self._daemon.give_back(attempt_id(start.definition.id, start.number))
