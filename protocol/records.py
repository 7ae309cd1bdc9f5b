"""Journal rows: a message in, a message out, or a local event.

A message that a node sends to itself is one record, with the direction `local`.
"""

import enum
from typing import Literal

import msgspec

from byway.protocol.codec import Decoder
from byway.protocol.messages import About, Message
from byway.protocol.tasks import Outcome, Seed

Direction = Literal["in", "out", "local"]


class Request(About, kw_only=True):
    """In from a local client. The message that it causes carries the particulars."""

    verb: str  # The kind of the request.
    user: str


class Deliver(About, kw_only=True):
    """Out from the owner to a waiting client: the last of the task's output, and its outcome."""


class Stop(About, kw_only=True):
    """The executor told the attempt's processes to end."""

    reason: str


class Abandon(About, kw_only=True):
    """The owner gave up on hearing from the attempt. A Result after this is late."""

    reason: str


class Settle(About, kw_only=True):
    """The owner decided the task's outcome, for good."""

    outcome: Outcome
    seed: Seed | None = None  # If the outcome comes from the run that this one resumes.


Body = Message | Request | Deliver | Stop | Abandon | Settle
decode_body = Decoder[Body](Body)


class Record(msgspec.Struct, array_like=True, gc=False):
    life: str  # One start of one daemon.
    sequence: int
    run: str
    task: str
    attempt: int  # 0 where the record is about the task as a whole.
    kind: str
    direction: Direction
    peer: str | None  # A node's id. None for a local client or a local event.
    causes: list[str]  # A record that came in from a peer names its outbound twin first.
    time: float  # The wall clock, for people. Order comes from causes.
    body: bytes  # A `Body`, as msgpack.

    @property
    def id(self) -> str:
        return f"{self.life}-{self.sequence}"


class Shelf(enum.StrEnum):
    """The kinds of row that the core keeps beside its records, in the same transactions."""

    TASKS = "tasks"
    ATTEMPTS = "attempts"
    ROOTS = "roots"
    INTRODUCED = "introduced"
    TICKETS = "tickets"
    COUNTS = "counts"
    CELLS = "cells"
    SEEDS = "seeds"
    ENDINGS = "endings"
    MEMBERS = "members"
    CHANNELS = "channels"
    OUTBOX = "outbox"
    LATEST = "latest"


class Row(msgspec.Struct, gc=False):
    shelf: Shelf
    key: str
    body: bytes | None  # None deletes the row.
    open: bool = False  # Start-up reads open rows and no others.
