"""Waking the readers that wait for news of a task or a peer, so that none has to poll."""

from collections.abc import Callable

import trio

ATTEMPT_ENDED = "attempt ended"  # Other bells go by the id of a task.
SETTLED = " settled"  # After a task's id: for those who care about nothing else.


class Bells:
    def __init__(self) -> None:
        self._lots: dict[str, trio.lowlevel.ParkingLot] = {}
        self._listeners: dict[str, list[Callable[[str], None]]] = {}

    def ring(self, key: str) -> None:
        if lot := self._lots.pop(key, None):
            lot.unpark_all()
        for listener in self._listeners.pop(key, ()):
            listener(key)

    def listen(self, key: str, listener: Callable[[str], None]) -> None:
        """It is called at the next ring, which costs far less than a task that waits."""
        self._listeners.setdefault(key, []).append(listener)

    def stop_listening(self, key: str, listener: Callable[[str], None]) -> None:
        self._listeners[key].remove(listener)
        if not self._listeners[key]:
            del self._listeners[key]

    async def wait(self, key: str) -> None:
        """Until the next ring. There is no checkpoint first, so a check just before is safe."""
        lot = self._lots.setdefault(key, trio.lowlevel.ParkingLot())
        try:
            await lot.park()
        finally:
            if not lot and self._lots.get(key) is lot:
                del self._lots[key]
