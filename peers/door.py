"""The TCP port: listens on addresses as they come and go, accepts connections, and bounds those
that have yet to prove anything."""

import errno
import socket
from collections import Counter
from collections.abc import Awaitable, Callable

import trio

from byway.peers.addresses import is_link_local
from byway.peers.complaints import Complaints
from byway.peers.interfaces import Interface
from byway.protocol.errors import BywayError

BACKLOG = 512
HANDSHAKES_MAX = 128  # A further one closes the oldest from the host that has the most.
ACCEPT_PAUSE_SECONDS = 0.1

Place = tuple[str, int]  # An IP address and its zone.
EVERYWHERE: list[Place] = [("0.0.0.0", 0), ("::", 0)]


def places_of(interfaces: list[Interface]) -> list[Place]:
    places = ((each.ip, each.number if is_link_local(each.ip) else 0) for each in interfaces)
    return list(dict.fromkeys(places))


class Door:
    def __init__(
        self,
        nursery: trio.Nursery,
        greet: Callable[[trio.SocketStream, str], Awaitable[None]],
        complaints: Complaints,
    ) -> None:
        """`greet` is given each connection and its host, and must close it or hand it on."""
        self.port = 0
        self._nursery = nursery
        self._greet = greet
        self._complaints = complaints
        self._serving: dict[Place, trio.CancelScope] = {}
        self._pending: dict[trio.CancelScope, str] = {}

    def open(self, places: list[Place], ports: list[int]) -> None:
        """Listen on the first of these ports that is free in all the places."""
        for port in ports:
            try:
                sockets = _listen(places, port)
                self.port = _port_of(sockets) if sockets else _free(port)
            except OSError as error:
                failure = error
                continue
            for place, listening in sockets.items():
                self._start(place, listening)
            return
        raise BywayError(
            f"cannot listen on port {port}: {_cause(failure)}",
            "give another with --port, or set none to have a free one chosen",
        )

    def move(self, places: list[Place]) -> None:
        for place in self._serving.keys() - places:
            self._serving.pop(place).cancel()
        for place in places:
            try:
                if place not in self._serving:
                    for listening in _listen([place], self.port).values():
                        self._start(place, listening)
            except OSError as error:
                where = f"port {self.port} of {place[0]}"
                self._complaints.say("listen", f"cannot listen on {where}: {_cause(error)}")

    def _start(self, place: Place, listening: socket.socket) -> None:
        scope = self._serving[place] = trio.CancelScope()
        self._nursery.start_soon(self._serve, listening, scope)

    async def _serve(self, listening: socket.socket, serving: trio.CancelScope) -> None:
        with serving, trio.socket.from_stdlib_socket(listening) as listener:
            while True:
                try:
                    connection, (host, *_) = await listener.accept()
                except OSError as error:
                    self._complaints.say("accept", f"cannot accept a connection: {error}")
                    await trio.sleep(ACCEPT_PAUSE_SECONDS)
                    continue
                self._make_room()
                self._pending[scope := trio.CancelScope()] = host
                self._nursery.start_soon(self._admit, trio.SocketStream(connection), host, scope)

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


def _listen(places: list[Place], port: int) -> dict[Place, socket.socket]:
    """Sockets that share one port."""
    sockets: dict[Place, socket.socket] = {}
    for ip, zone in places:
        try:
            sockets[ip, zone] = listening = _bind(ip, zone, port)
            port = listening.getsockname()[1]
        except OSError as error:
            if error.errno != errno.EAFNOSUPPORT:  # A kernel without IPv6 is no fault.
                for listening in sockets.values():
                    listening.close()
                raise
    return sockets


def _port_of(sockets: dict[Place, socket.socket]) -> int:
    return int(next(iter(sockets.values())).getsockname()[1])


def _free(port: int) -> int:
    """With nowhere to listen yet, a port is still chosen, and kept for later."""
    with socket.socket() as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind(("0.0.0.0", port))
        return int(trial.getsockname()[1])


def _bind(ip: str, zone: int, port: int) -> socket.socket:
    with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as listening:
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if ":" in ip:
            listening.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        listening.bind((ip, port, 0, zone) if ":" in ip else (ip, port))
        listening.listen(BACKLOG)
        return listening.dup()


def _cause(error: OSError) -> str | None:
    return "it is taken" if error.errno == errno.EADDRINUSE else error.strerror
