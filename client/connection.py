"""One connection to a node's socket, in plain maps.

This is on `delegate`'s start-up path, where even `socket` and `typing` cost too much to import.
"""

from __future__ import annotations

import _socket

import msgpack

from byway.files.home import Home, SocketAddress
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.frames import Deframer, frame
from byway.protocol.versions import PROTOCOL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Map = dict[str, Any]

RECEIVE_BYTES = 256 << 10


class NoDaemon(Unreachable):
    """Nothing listens on the socket, or what did has gone away."""

    def __init__(self, home: Home) -> None:
        super().__init__(f"no daemon is running in {home.path}", "start it with `byway up`")


class Connection:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self._deframer = Deframer()
        self._payloads: list[bytes] = []
        self._unsent = frame(msgpack.packb({"protocol": PROTOCOL}))
        try:
            with SocketAddress(home.socket) as address:
                self._socket.connect(address)
        except OSError as error:
            self.close()
            if isinstance(error, PermissionError):
                raise BywayError(
                    f"you may not use the daemon in {home.path}",
                    "run as the user who owns it, or set BYWAY_HOME to a folder of your own",
                ) from None
            raise NoDaemon(home) from None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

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
