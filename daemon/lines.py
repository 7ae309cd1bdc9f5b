"""Framed Unix sockets under trio, for clients and for workers."""

import os
import socket
from collections import deque

import trio

from byway.files.home import SocketAddress, remove
from byway.protocol.frames import Deframer, frame

RECEIVE_BYTES = 120 << 10  # From 128 KiB on, the C library maps new memory for every read.


def listen_at(path: str, backlog: int, group: int | None = None) -> socket.socket:
    """Only our own user and the group can connect: the mode is set before the socket listens."""
    remove(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with SocketAddress(path) as address:
            listener.bind(address)
        if group is not None:
            os.chown(path, -1, group)
        os.chmod(path, 0o600 if group is None else 0o660)
        listener.listen(backlog)
    except OSError:
        listener.close()
        raise
    return listener


class Line:
    def __init__(self, connected: trio.socket.SocketType) -> None:
        self._stream = trio.SocketStream(connected)
        self._deframer = Deframer()
        self._payloads: deque[bytes] = deque()
        self.at_end = False  # The other side is gone.

    @classmethod
    def connect(cls, path: str) -> "Line":
        with socket.socket(socket.AF_UNIX) as plain, SocketAddress(path) as address:
            plain.setblocking(False)
            plain.connect(address)
            return cls(trio.socket.from_stdlib_socket(plain.dup()))

    def close(self) -> None:
        self._stream.socket.close()

    async def send(self, *payloads: bytes) -> None:
        """If the other side is gone, the next `receive` says so."""
        try:
            await self._stream.send_all(b"".join(map(frame, payloads)))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass  # The reader may have seen that first, and closed our side.

    async def receive(self) -> bytes | None:
        """None once the other side is gone."""
        while not (self._payloads or self.at_end):
            await self.wait_readable()
            self._read()
        return self._payloads.popleft() if self._payloads else None

    async def wait_readable(self) -> None:
        await trio.lowlevel.wait_readable(self._stream.socket)

    def receive_now(self, *, to_the_last: bool = False) -> list[bytes]:
        """Some or all of what has come, without waiting."""
        while self._read() and to_the_last:
            pass
        payloads = list(self._payloads)
        self._payloads.clear()
        return payloads

    def _read(self) -> bool:
        """Gives whether there may be more."""
        try:
            data = os.read(self._stream.socket.fileno(), RECEIVE_BYTES)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        self.at_end = not data
        self._payloads.extend(self._deframer.feed(data))
        return len(data) == RECEIVE_BYTES
