"""Processes that bear an attempt's marks with no worker above them, and those that are paused."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from byway.daemon.callers import ancestry, is_stray
from byway.daemon.worker.processes import all_pids
from byway.files.home import Home

ENVIRONMENT_BYTES_MAX = 1 << 20

_MARKS = [
    re.compile(rb"\0BYWAY_RUN=([0-9a-f]{24})\0"),
    re.compile(rb"\0BYWAY_TASK=([0-9a-f]{24})\0"),
    re.compile(rb"\0BYWAY_ATTEMPT=([0-9]{1,9})\0"),
]


class Stray(NamedTuple):
    pid: int
    run: str
    task: str
    attempt: int


def _read(pid: int, name: str) -> bytes:
    """Empty if the process has gone, or is another user's."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read(ENVIRONMENT_BYTES_MAX)
    except OSError:
        return b""


def find_strays(home: Home) -> Iterator[Stray]:
    """Slow."""
    ours = b"\0BYWAY_HOME=%s\0" % os.fsencode(home.path)
    for pid in all_pids():
        if ours not in (environment := b"\0" + _read(pid, "environ")) or pid == os.getpid():
            continue
        marks = [found[1].decode() for mark in _MARKS if (found := mark.search(environment))]
        line = ancestry(pid) if len(marks) == len(_MARKS) else []
        if line and not is_stray(line, home, []):  # With no marks given: is it below a worker?
            yield Stray(pid, marks[0], marks[1], int(marks[2]))


def name_of(pid: int) -> str:
    """Not its arguments, which may hold a secret."""
    return _read(pid, "comm").decode(errors="replace").strip()


def is_paused(pid: int) -> bool:
    """By a signal. A debugger's pause has another letter."""
    return _read(pid, "stat").rpartition(b")")[2].startswith(b" T")
