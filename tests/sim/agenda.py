"""True time, and the processes that live in it.

A process is a generator. It yields seconds to sleep, or a Flag to wait for. Nothing here or above
reads a real clock or iterates a set, so a seed always plays out alike.
"""

import heapq
from itertools import count


class Agenda:
    def __init__(self):
        self.now = 0.0
        self._heap = []
        self._serial = count()

    def add(self, seconds, scope, action, arguments):
        heapq.heappush(
            self._heap, (self.now + seconds, next(self._serial), scope, action, arguments)
        )

    def run(self, until):
        heap = self._heap
        while heap and heap[0][0] <= until:
            self.now, _, scope, action, arguments = heapq.heappop(heap)
            if not scope.alive:
                continue
            if scope.host and scope.host.frozen is not None:
                scope.host.frozen.append((scope, action, arguments))
            else:
                action(*arguments)
        self.now = until


class Flag:
    """Set once, with a value for whoever waits."""

    def __init__(self):
        self.is_set = False
        self.value = None
        self.waiters = []

    def set(self, value=None):
        if not self.is_set:
            self.is_set, self.value = True, value
            for scope, *resumption in self.waiters:
                scope.later(0, scope.resume, *resumption, value)


class Scope:
    """Things that die together, and that stand still while their host is suspended."""

    def __init__(self, agenda, host=None):
        self.agenda = agenda
        self.host = host
        self.alive = True
        self._inner = []

    def inner(self):
        self._inner.append(scope := Scope(self.agenda, self.host))
        return scope

    def close(self):
        self.alive = False
        for scope in self._inner:
            scope.close()

    def later(self, seconds, action, *arguments):
        self.agenda.add(seconds, self, action, arguments)

    def spawn(self, process, after=0.0):
        """Gives a Flag for what the process returns."""
        self.later(after, self.resume, process, done := Flag(), None)
        return done

    def resume(self, process, done, value):
        try:
            wanted = process.send(value)
        except StopIteration as end:
            done.set(end.value)
            return
        if not isinstance(wanted, Flag):
            self.later(wanted, self.resume, process, done, None)
        elif wanted.is_set:
            self.later(0, self.resume, process, done, wanted.value)
        else:
            wanted.waiters.append((self, process, done))
