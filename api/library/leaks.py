"""What a call may leave in a warm interpreter, and whether the next call could suffer from it."""

import _signal  # type: ignore[import-not-found]
import gc
import os
import resource
import signal
import sys
import threading

GROWTH_BYTES_MAX = 256 << 20
DESCRIPTORS_SPARE = 16

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE)
_PAGE_BYTES = resource.getpagesize()


def _resident() -> int:
    descriptor = os.open("/proc/self/statm", os.O_RDONLY)
    try:
        return int(os.read(descriptor, 256).split()[1]) * _PAGE_BYTES
    finally:
        os.close(descriptor)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _settings() -> tuple[object, ...]:
    """Those that cannot be put back, or not cheaply."""
    os.umask(mask := os.umask(0o077))
    limits = [resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_NOFILE)]
    handlers = [_signal.getsignal(number) for number in _SIGNALS if number != signal.SIGTERM]
    streams = (sys.stdout, sys.stderr, sys.stdout.closed, sys.stderr.closed)
    return (mask, limits, handlers, streams, os.nice(0), sys.getrecursionlimit(), list(sys.path))


class Baseline:
    def __init__(self) -> None:
        self._resident = _resident()
        self._threads = threading.active_count()
        self._descriptors = len(os.listdir("/proc/self/fd"))
        self._settings = _settings()

    def restore(self) -> bool:
        """False if the process is no longer as it was."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            os.chdir("/")
            if self._has_grown():
                gc.collect()
                if self._has_grown():
                    return False
            busy = _has_children() or threading.active_count() > self._threads
            return not busy and _settings() == self._settings
        except (OSError, AttributeError):
            return False

    def _has_grown(self) -> bool:
        descriptors = len(os.listdir("/proc/self/fd")) - self._descriptors
        return descriptors > DESCRIPTORS_SPARE or _resident() - self._resident > GROWTH_BYTES_MAX
