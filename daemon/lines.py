"""Framed Unix sockets under trio, for clients and for workers."""

import os
import socket
from collections import deque

import trio

from byway.files.home import SocketAddress, remove
from byway.protocol.frames import Deframer, frame

RECEIVE_BYTES = 256 << 10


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

    @classmethod
    def connect(cls, path: str) -> "Line":
        with socket.socket(socket.AF_UNIX) as plain, SocketAddress(path) as address:
            plain.setblocking(False)
            plain.connect(address)
            return cls(trio.socket.from_stdlib_socket(plain.dup()))

    def close(self) -> None:
        self._stream.socket.close()

    async def send(self, payload: bytes) -> None:
        """If the other side is gone, the next `receive` says so."""
        try:
            await self._stream.send_all(frame(payload))
        except trio.BrokenResourceError:
            pass

    async def receive(self) -> bytes | None:
        """None once the other side is gone."""
        while not self._payloads:
            try:
                data = await self._stream.receive_some(RECEIVE_BYTES)
            except trio.BrokenResourceError:
                return None
            if not data:
                return None
            self._payloads.extend(self._deframer.feed(data))
        return self._payloads.popleft()
