"""Where a client's process stands in the process tree.

Taking a task's process for a person would make its request a run of its own, beyond the reach of
that task's limits, its cancel and its replay. So whatever might be a task's must be told apart.
"""

import os

from byway.daemon.worker.processes import is_marked
from byway.files.home import WORKER_MODULE, Home, parent_pid


def ancestry(pid: int) -> list[int]:
    """The process and all above it, nearest first. Empty if it has ended."""
    while _exists(pid):
        line = [pid]
        while parent := parent_pid(line[-1]):
            line.append(parent)
        if _exists(line[-1]):  # Or else the line broke as we read it, and now has a new top.
            return line
    return []


def is_stray(line: list[int], home: Home, workerless: list[set[bytes]]) -> bool:
    """Whether a process that is under no known attempt came from a task all the same."""
    return any(_is_worker(pid, home) for pid in line[1:]) or any(
        is_marked(pid, marks) for marks in workerless for pid in line
    )


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # /proc may hide other users' processes.
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _is_worker(pid: int, home: Home) -> bool:
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return file.read().endswith(os.fsencode(f"\0-m\0{WORKER_MODULE}\0{home.path}\0"))
    except OSError:
        return False
