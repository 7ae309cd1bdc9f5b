"""Accepts connections, and bounds those that have yet to prove anything."""

import socket
from collections import Counter
from collections.abc import Awaitable, Callable

import trio

from byway.peers.complaints import Complaints

HANDSHAKES_MAX = 128  # A further one closes the oldest from the host that has the most.
ACCEPT_PAUSE_SECONDS = 0.1


class Door:
    def __init__(
        self, greet: Callable[[trio.SocketStream, str], Awaitable[None]], complaints: Complaints
    ) -> None:
        """`greet` is given each connection and its host, and must close it or hand it on."""
        self._greet = greet
        self._complaints = complaints
        self._pending: dict[trio.CancelScope, str] = {}

    async def serve(self, listening: socket.socket) -> None:
        with trio.socket.from_stdlib_socket(listening) as listener:
            async with trio.open_nursery() as nursery:
                while True:
                    try:
                        connection, (host, _) = await listener.accept()
                    except OSError as error:
                        self._complaints.say("accept", f"cannot accept a connection: {error}")
                        await trio.sleep(ACCEPT_PAUSE_SECONDS)
                        continue
                    self._make_room()
                    self._pending[scope := trio.CancelScope()] = host
                    nursery.start_soon(self._admit, trio.SocketStream(connection), host, scope)

    def _make_room(self) -> None:
        if len(self._pending) >= HANDSHAKES_MAX:
            ((busiest, _),) = Counter(self._pending.values()).most_common(1)
            oldest = next(scope for scope, host in self._pending.items() if host == busiest)
            del self._pending[oldest]
            oldest.cancel()
            self._complaints.say("accept", f"too many unfinished handshakes from {busiest}")

    async def _admit(self, stream: trio.SocketStream, host: str, scope: trio.CancelScope) -> None:
        with scope:
            await self._greet(stream, host)
        self._pending.pop(scope, None)
