"""A note beside the journal of how far it has got, by which one that has gone back is known.

It is durable once in each life. After that it follows each commit unsynced, so a power cut can
leave it behind the journal, and never ahead.
"""

import hashlib
import os
import socket
from typing import NamedTuple

from byway.files.blobs import read_piece
from byway.files.home import Home, write_durably


class Stamp(NamedTuple):
    machine: str
    life: str
    position: int  # The journal's `last_position`, which `gc` never takes back.
    now: float  # The node's clock at the latest commit.

    def line(self) -> bytes:
        """Always of one length, so that it can be overwritten on a full disk."""
        return f"{self.machine} {self.life} {self.position:20} {self.now:20.3f}\n".encode()


def this_machine() -> str:
    name = read_piece("/etc/machine-id", 0).strip() or socket.gethostname().encode()
    return hashlib.sha256(b"byway " + name).hexdigest()[:32]  # The id itself is confidential.


def read_stamp(home: Home) -> Stamp | None:
    try:
        machine, life, position, now = read_piece(home.machine, 0).decode().split()
        return Stamp(machine, life, int(position), float(now))
    except ValueError:
        return None


class Stamper:
    def __init__(self, home: Home, life: str, position: int, now: float) -> None:
        self._first = Stamp(this_machine(), life, position, now)
        write_durably(home.machine, self._first.line())
        self._descriptor = os.open(home.machine, os.O_WRONLY)

    def advance(self, position: int, now: float) -> None:
        try:
            os.pwrite(self._descriptor, self._first._replace(position=position, now=now).line(), 0)
        except OSError:
            pass  # It is allowed to fall behind.
