"""One connection to a node's socket, in plain maps.

This is on `delegate`'s start-up path, where even `socket` and `typing` cost too much to import.
"""

from __future__ import annotations

import _socket

import msgpack

from byway.files.home import SYSTEM_HOME, Home, SocketAddress
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.frames import Deframer, frame
from byway.protocol.versions import PROTOCOL, PROTOCOL_OLDEST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Map = dict[str, Any]

RECEIVE_BYTES = 256 << 10


class NoDaemon(Unreachable):
    """Nothing listens on the socket, or what did has gone away."""

    def __init__(self, home: Home, cause: BywayError | None = None) -> None:
        if cause:
            super().__init__(cause.message, cause.hint)
        elif home.via:
            super().__init__(f"the connection to {home.via} broke", "try again")
        else:
            start = "sudo systemctl start byway" if home.path == SYSTEM_HOME else "byway up"
            super().__init__(f"no daemon is running in {home.path}", f"start it with `{start}`")


def connect(home: Home) -> _socket.socket:
    if home.via:
        from byway.client.ssh import open_relay

        try:
            return open_relay(home.via)
        except Unreachable as error:
            raise NoDaemon(home, error) from None
    node = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        with SocketAddress(home.socket) as address:
            node.connect(address)
    except OSError as error:
        node.close()
        if not isinstance(error, PermissionError):
            raise NoDaemon(home) from None
        hint = "run as the user who owns it, or set BYWAY_HOME to a folder of your own"
        if home.path == SYSTEM_HOME:
            hint = "have yourself added to the group byway, and log in again"
        raise BywayError(f"you may not use the daemon in {home.path}", hint) from None
    return node


class Connection:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._socket = connect(home)
        self._deframer = Deframer()
        self._payloads: list[bytes] = []
        self._unsent = frame(msgpack.packb({"protocol": PROTOCOL, "oldest": PROTOCOL_OLDEST}))

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def abort(self) -> None:
        """End it under any other thread that is reading or writing."""
        try:
            self._socket.shutdown(_socket.SHUT_RDWR)
        except OSError:
            pass  # It has ended already.

    def set_timeout(self, seconds: float | None) -> None:
        """Make a longer wait raise TimeoutError, after which the connection is of no use."""
        self._socket.settimeout(seconds)

    def send_payload(self, payload: bytes) -> None:
        data, self._unsent = self._unsent + frame(payload), b""
        try:
            self._socket.sendall(data, _socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass  # The next read finds the daemon's last words, or that it is gone.

    def receive_payload(self) -> bytes:
        while not self._payloads:
            try:
                data = self._socket.recv(RECEIVE_BYTES)
            except ConnectionError:
                data = b""
            if not data:
                raise NoDaemon(self.home)
            self._payloads = self._deframer.feed(data)
        return self._payloads.pop(0)

    def send(self, request: Map) -> None:
        self.send_payload(msgpack.packb(request))

    def receive(self) -> Map:
        reply: Map = msgpack.unpackb(self.receive_payload())
        if reply["kind"] == "failure":
            error = Unreachable if reply.get("transient") else BywayError
            raise error(reply["message"], reply.get("hint", ""))
        return reply

    def call(self, request: Map) -> Map:
        self.send(request)
        return self.receive()
