"""Holding an attempt to its `--memory`: by a cgroup if the daemon has one to give, else by
measuring its processes now and then."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from byway.daemon.worker.processes import children, with_descendants

WATCH_SECONDS = 0.1
DAEMON_GROUP = "daemon"  # Only a leaf may hold processes, so the daemon and its workers get one.
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def read_text(path: str) -> str:
    """Empty if it cannot be read, as when its process has just ended."""
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def write_text(path: str, text: object) -> None:
    with open(path, "w") as file:
        file.write(str(text))


def _resident(pid: int) -> int:
    return int((read_text(f"/proc/{pid}/statm") or "0 0").split()[1]) * _PAGE_BYTES


def _proportional(pid: int) -> int:
    for line in read_text(f"/proc/{pid}/smaps_rollup").splitlines():
        if line.startswith("Pss:"):
            return int(line.split()[1]) << 10
    return _resident(pid)


class MemoryLimit:
    def __init__(self, limit: int, parent_group: str, attempt: str) -> None:
        self._limit = limit
        self._parent = parent_group
        self._group = f"{parent_group}/task-{attempt}" if limit and parent_group else ""

    @contextmanager
    def confining(self) -> Iterator[None]:
        """What is started within is in the cgroup from its first instruction."""
        if self._group:
            try:
                os.mkdir(self._group)
                write_text(f"{self._group}/memory.max", self._limit)
                if os.path.exists(f"{self._group}/memory.swap.max"):
                    write_text(f"{self._group}/memory.swap.max", 0)
                write_text(f"{self._group}/cgroup.procs", os.getpid())
            except OSError:
                self.close()
        try:
            yield
        finally:
            if self._group:
                write_text(f"{self._parent}/{DAEMON_GROUP}/cgroup.procs", os.getpid())

    def exceeded(self) -> bool:
        if self._group:
            events = dict(map(str.split, read_text(f"{self._group}/memory.events").splitlines()))
            if events.get("oom_kill", "0") != "0":
                return True
            # The controller is turned off while the service restarts, and that forgets the limit.
            if read_text(f"{self._group}/memory.max").strip().isdigit():
                return False
        if not self._limit:
            return False
        # Resident sizes are cheap to read, but count a shared page once for each process.
        pids = with_descendants(children(os.getpid()))
        return all(sum(map(measure, pids)) > self._limit for measure in (_resident, _proportional))

    def close(self) -> None:
        group, self._group = self._group, ""
        try:
            if group:
                os.rmdir(group)
        except OSError:
            pass  # It goes with the daemon's own cgroup.
