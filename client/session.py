"""A conversation with the daemon that outlasts the daemon's restarts. On `delegate`'s path.

Everything sent through it must be safe to send twice: a request has a nonce, a read a cursor.
"""

from __future__ import annotations

import os
import time

from byway.client.connection import Connection, NoDaemon
from byway.files.home import SYSTEM_HOME, Home, enclosing_home
from byway.protocol.errors import Unreachable
from byway.protocol.limits import CHUNK_BYTES, INLINE_BYTES_MAX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from byway.client.connection import Map

    T = TypeVar("T")

QUIET_SECONDS = 5.0  # A shorter wait is not worth a remark.
PAUSE_SECONDS_FIRST = 0.02
PAUSE_SECONDS_MAX = 0.5


def new_nonce() -> str:
    return os.urandom(12).hex()


class Session:
    def __init__(
        self, home: Home, remark: Callable[[str, str], None], *, established: bool = False
    ) -> None:
        self.home = home
        self._remark = remark
        self._connection: Connection | None = None
        self._has_connected = established

    def connect(self) -> Connection:
        if self._connection is None:
            self._connection = Connection(self.home)
            self._has_connected = True
        return self._connection

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    @property
    def in_task(self) -> bool:
        return not self.home.via and enclosing_home() == self.home.path

    def persist(self, action: Callable[[], T]) -> T:
        """Repeat the action for as long as the daemon, its disk or a peer is not there for it.

        Only a person who has not been served yet is told at once that there is no daemon.
        """
        pause, remark_at = PAUSE_SECONDS_FIRST, 0.0
        while True:
            try:
                return action()
            except Unreachable as error:
                self.disconnect()
                if isinstance(error, NoDaemon) and not (self._has_connected or self.in_task):
                    raise
                # By the clock, since over ssh a try takes far longer than a pause.
                remark_at = remark_at or time.monotonic() + QUIET_SECONDS
                if time.monotonic() + pause >= remark_at:
                    remark_at = float("inf")
                    self._remark(f"waiting: {error.message}", error.hint)
            time.sleep(pause)
            pause = min(2 * pause, PAUSE_SECONDS_MAX)

    def call(self, request: Map) -> Map:
        return self.persist(lambda: self.connect().call(request))

    def ensure_daemon(self) -> None:
        """With no daemon and no cluster, start a private one."""
        home = self.home
        try:
            self.connect()
        except NoDaemon:
            if self.in_task:
                return
            if home.via or home.in_cluster or home.path == SYSTEM_HOME:
                raise
            from byway.client.launch import start_daemon

            if start_daemon(home, []):
                self._remark(f"started a private daemon in {home.path}; `byway down` stops it", "")

    def upload(self, descriptor: int) -> Map:
        """The content of a regular file, as a Data that the daemon holds."""
        size = os.fstat(descriptor).st_size
        if size <= INLINE_BYTES_MAX:
            return {"size": size, "inline": os.pread(descriptor, size, 0)}
        return self.upload_pieces(size, lambda offset, most: os.pread(descriptor, most, offset))

    def upload_pieces(self, size: int, read: Callable[[int, int], bytes]) -> Map:
        def send() -> Map:
            connection = self.connect()
            connection.send({"kind": "upload", "size": size})
            for offset in range(0, size, CHUNK_BYTES):
                connection.send({"kind": "chunk", "content": read(offset, CHUNK_BYTES)})
            data: Map = connection.receive()["data"]
            return data

        return self.persist(send)

    def download(self, data: Map, holder: str = "") -> Iterator[bytes]:
        """The bytes of a Data that this node holds, or else one of the calling task's cells."""
        if not data.get("blob"):
            yield data.get("inline", b"")
            return
        for offset in range(0, data["size"], CHUNK_BYTES):
            request = {"kind": "download", "data": data, "offset": offset}
            if holder:
                request = {"kind": "ask", "node": holder, "query": request | {"kind": "readblob"}}
            yield self.call(request)["content"]


class Watcher:
    """A task's output, each byte once, across any number of connections."""

    def __init__(
        self, session: Session, match: Map, *, wait: bool, skip_output: bool = False
    ) -> None:
        self._session = session
        self._request: Map = {"kind": "watch", "match": match, "wait": wait}
        if skip_output:
            self._request["cursor"] = {"attempt": 0, "stdout": 1 << 62, "stderr": 1 << 62}
        self._asked_on: Connection | None = None

    def next(self) -> Map:
        """The next Output. The last one has a `verdict`, or is `idle`."""
        output = self._session.persist(self._receive) if self._request["wait"] else self._receive()
        self._request["cursor"] = output["cursor"]
        return output

    def _receive(self) -> Map:
        connection = self._session.connect()
        if connection is not self._asked_on:
            self._asked_on = connection
            connection.send(self._request)
        return connection.receive()
