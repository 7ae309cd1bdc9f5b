"""What a daemon and its workers say to each other, and what a worker leaves on disk.

A worker may be older than its daemon, so keys may be added to these maps but never changed.
"""

import os
import zlib
from typing import Literal, NotRequired, TypedDict

import msgpack

from byway.protocol.errors import Malformed
from byway.protocol.versions import PROTOCOL

MARKER_BYTES = 512  # One sector, allocated in advance, so it can be written on a full disk.
SECTORS_MAX = 160  # A convoy's marker has one more for each attempt whose end is not yet committed.
REASON_BYTES_MAX = 256
PRELOAD_VARIABLE = "BYWAY_PRELOAD"

Stopped = Literal["", "told", "overdue", "exceeded"]


class Call(TypedDict):
    """For a Python function. All before `module` is the same for any two with the same key."""

    key: str
    home: str
    code: bytes  # A Data, as JSON.
    code_folder: str
    python: bytes
    setup: bytes
    prepared: str
    layers: bytes
    module: str
    name: str
    loop: str
    unprepared: str  # A file to remove once it has copied what `setup` made.
    value: str  # The file for its result.
    sandbox: list[str]  # If it has one: the words to put before its Python,
    setup_sandbox: list[str]  # and before its `setup`.


class InConvoy(TypedDict):
    """The attempt may wait in the worker for its turn. Its marker is not synced."""

    name: str
    sector: int
    folders: list[str]  # For the worker to make,
    spares: str  # and what their names begin with between attempts.


class Run(TypedDict):
    kind: Literal["run"]
    attempt: str
    argv: list[bytes]
    env: dict[bytes, bytes]
    cwd: bytes
    stdin: bytes | str  # The content, or the path of a file.
    stdout: str
    stderr: str
    grace: float
    limit: float | None  # Seconds until the worker stops it, with or without a daemon.
    limit_reason: str
    output_max: int
    memory_max: int  # 0 for no limit.
    cgroup: str  # Below which it may make one for that, if there is such a place.
    masks: list[bytes]
    call: NotRequired[Call]
    brief: NotRequired[bytes]  # For an agent, whose `argv` only does its setup, if it has one.
    convoy: NotRequired[InConvoy]


class Stop(TypedDict):
    """Also has it return every order that is waiting."""

    kind: Literal["stop"]
    attempt: NotRequired[str]  # Only if this is the one that runs.


class Exit(TypedDict):
    code: int | None  # None if the program never ran.
    stopped: Stopped
    reason: str
    stdout: int  # Sizes, by which a power cut's damage to the files shows.
    stderr: int
    boot: str  # By which possible damage to its other files shows.
    value: NotRequired[int]
    small: NotRequired[bytes]  # A function's result, in place of that file.
    seconds: NotRequired[float]
    tidy: NotRequired[bool]  # Its folders are gone.


class Notice(TypedDict):
    """From a worker: when a daemon connects, and after any change to its attempt or its output."""

    protocol: int
    pid: int
    attempt: str  # Empty before its first.
    overdue: NotRequired[str]
    exit: NotRequired[Exit]
    returned: NotRequired[list[str]]  # The attempts of orders that it will never begin.


def notice(attempt: str) -> Notice:
    return {"protocol": PROTOCOL, "pid": os.getpid(), "attempt": attempt}


def write_marker(descriptor: int, state: Notice, sector: int = 0) -> None:
    """A worker's marker says what a daemon would have heard from it, had it lived."""
    payload = msgpack.packb(state).ljust(MARKER_BYTES - 4, b"\0")
    os.pwrite(descriptor, zlib.crc32(payload).to_bytes(4, "big") + payload, sector * MARKER_BYTES)


def read_marker(path: str) -> list[Notice]:
    """The latest attempts that its worker began."""
    with open(path, "rb") as file:
        sectors = list(iter(lambda: file.read(MARKER_BYTES), b""))
    return [_read_sector(path, sector) for sector in sectors if sector.strip(b"\0")]


def _read_sector(path: str, content: bytes) -> Notice:
    if zlib.crc32(content[4:]).to_bytes(4, "big") != content[:4]:
        raise Malformed(f"{path} is damaged")
    unpacker = msgpack.Unpacker()
    unpacker.feed(content[4:])
    state: Notice = unpacker.unpack()
    return state
