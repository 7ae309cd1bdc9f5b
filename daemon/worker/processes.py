"""Finding and signalling every process below this one, however it has tried to get away."""

import ctypes
import functools
import os
import signal

from byway.files.home import parent_pid

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def become_subreaper() -> int:
    """Adopt orphaned descendants. Gives a pipe that is readable whenever a child has ended."""
    if _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    inherited = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    if inherited >= 0:
        os.close(inherited)
    return reader


def die_with_parent(number: int = signal.SIGKILL) -> None:
    _prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)


def reap() -> tuple[dict[int, int], bool]:
    """The wait status of each child that has ended, and whether any are left."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if not pid:
            return ended, True
        ended[pid] = status


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def children(pid: int) -> list[int]:
    if not _KERNEL_LISTS_CHILDREN:
        return [other for other in all_pids() if parent_pid(other) == pid]
    found: list[int] = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                found += map(int, file.read().split())
    except OSError:
        pass  # It has just ended, and its children will turn up as ours.
    return found


def own_children() -> list[int]:
    """The same for this process, which must have one thread."""
    if not _KERNEL_LISTS_CHILDREN:
        return children(os.getpid())
    with open("/proc/thread-self/children", "rb", buffering=0) as file:
        return [*map(int, file.readall().split())]


def with_descendants(pids: list[int]) -> list[int]:
    """Parents come first, so that none is signalled only after it has seen a child die."""
    found = list(pids)
    for pid in found:
        found += children(pid)
    return found


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            pass  # Gone already, or it has become another user and is out of reach.


def is_marked(pid: int, marks: set[bytes]) -> bool:
    """Whether it started with these entries in its environment."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return marks.issubset(file.read().split(b"\0"))
    except OSError:
        return False


def kill_marked(marks: set[bytes]) -> None:
    """For when no subreaper is left to do it. One pass would miss what is forked meanwhile."""
    killed: set[int] = set()
    while fresh := [pid for pid in all_pids() if pid not in killed and is_marked(pid, marks)]:
        killed.update(fresh)
        signal_all(with_descendants(fresh), signal.SIGKILL)
