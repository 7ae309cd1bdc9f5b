"""All of a process's calls on one connection: callers write to it, and one thread reads.

When the connection breaks, every unfinished request is sent again, in order and with its nonce.
"""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from byway.client.promises import Promise
from byway.client.session import Session, new_nonce
from byway.protocol.errors import BywayError, Unreachable

if TYPE_CHECKING:
    from byway.client.connection import Connection, Map

UNFINISHED_MAX = 100_000  # A further call waits for the oldest to end.
REDIAL_SECONDS = 1.0


class Call:
    __slots__ = ("ended", "located", "request")

    def __init__(self, request: Map) -> None:
        self.request = request
        self.located: Promise[Map | None] = Promise()  # A match, or None if it was refused.
        self.ended: Promise[Map] = Promise()  # An End, or a Failure.


class Pipeline:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._calls: dict[str, Call] = {}
        self._writing = threading.Lock()
        self._line: Connection | None = None  # Set while it has been sent all of `_calls`.
        self._closed = False
        self._reader = threading.Thread(target=self._read_on, name="byway", daemon=True)
        self._reader.start()

    def submit(self, request: Map) -> Call:
        if len(self._calls) >= UNFINISHED_MAX:
            children = (c for c in list(self._calls.values()) if "scope" not in c.request["spec"])
            next(children).ended.wait()
        call = Call({"kind": "delegate", "nonce": new_nonce(), **request})
        with self._writing:
            self._calls[call.request["nonce"]] = call
            if line := self._line:
                try:
                    line.send({"kind": "track", "requests": [call.request]})
                except BaseException:
                    line.abort()  # Half a frame may have gone, so the reader starts afresh.
                    raise
        return call

    def flush(self) -> None:
        for call in list(self._calls.values()):
            call.located.wait()

    def close(self) -> None:
        with self._writing:
            self._closed = True
            if self._line:
                self._line.abort()
        self._reader.join()

    def _read_on(self) -> None:
        while not self._closed:
            try:
                self._session.persist(self._read)
            except BywayError as error:  # Sending the same again would meet the same refusal.
                self._session.disconnect()
                failure = {"kind": "failure", "message": error.message, "hint": error.hint}
                for nonce in list(self._calls):
                    self._conclude(nonce, failure)
                time.sleep(REDIAL_SECONDS)
        self._session.disconnect()

    def _read(self) -> None:
        if self._closed:
            return
        line = self._session.connect()
        try:
            with self._writing:
                if self._closed:
                    return
                line.send({"kind": "track", "requests": []})
                for call in self._calls.values():
                    line.send({"kind": "track", "requests": [call.request]})
                self._line = line
            while True:
                self._hear(line.receive())
        except Unreachable:
            if not self._closed:
                raise
        finally:
            line.abort()
            with self._writing:
                self._line = None

    def _hear(self, progress: Map) -> None:
        for nonce, match in progress.get("located", {}).items():
            self._calls[nonce].located.keep(match)
        for news in progress.get("concluded", ()):
            self._conclude(news["nonce"], news["end"])

    def _conclude(self, nonce: str, end: Map) -> None:
        call = self._calls.pop(nonce)
        call.located.keep(None)
        call.ended.keep(end)
