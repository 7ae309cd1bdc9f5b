"""Named alarms. None is durable: each is set again from the rows when a node starts."""

import heapq
from collections.abc import Callable

Alarm = Callable[[str], None]


class Timers:
    def __init__(self) -> None:
        self._set: dict[tuple[Alarm, str], tuple[float, int]] = {}
        self._heap: list[tuple[float, int, tuple[Alarm, str]]] = []
        self._serial = 0

    def set(self, alarm: Alarm, key: str, due: float | None) -> None:
        """Call `alarm(key)` at `due` instead of at any earlier setting. None turns it off."""
        name = (alarm, key)
        if due is None:
            self._set.pop(name, None)
        elif name not in self._set or self._set[name][0] != due:
            self._serial += 1
            self._set[name] = (due, self._serial)
            heapq.heappush(self._heap, (due, self._serial, name))
        if len(self._heap) > 2 * len(self._set) + 64:
            self._heap = sorted((*setting, name) for name, setting in self._set.items())

    def is_set(self, alarm: Alarm, key: str) -> bool:
        return (alarm, key) in self._set

    def next_due(self) -> float:
        while self._heap:
            due, serial, name = self._heap[0]
            if self._set.get(name) == (due, serial):
                return due
            heapq.heappop(self._heap)
        return float("inf")

    def take_due(self, now: float) -> tuple[Alarm, str] | None:
        if self.next_due() > now:
            return None
        name = heapq.heappop(self._heap)[2]
        del self._set[name]
        return name
