"""Starting an attempt's program, as a shell would."""

import errno
import os
import signal

from byway.daemon.worker.orders import Run
from byway.protocol.errors import EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND

# Whatever we ignore, because of Python or of how the daemon was started, the program must not.
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_IGNORED = [number for number in _SIGNALS if signal.getsignal(number) is signal.SIG_IGN]


class CannotStart(Exception):
    def __init__(self, code: int, reason: str) -> None:
        self.code = code
        self.reason = reason


def spawn(order: Run, stdout: int, stderr: int) -> int:
    name = order["argv"][0].decode(errors="backslashreplace")
    try:
        os.chdir(order["cwd"])
    except OSError as error:
        folder = order["cwd"].decode(errors="backslashreplace")
        raise CannotStart(EXIT_CANNOT_EXECUTE, f"cannot enter {folder}: {error.strerror}") from None
    try:
        with open(_open_stdin(order["stdin"]), "rb", buffering=0) as stdin:
            return _execute(order, [stdin.fileno(), stdout, stderr])
    except FileNotFoundError:
        found = os.path.exists(_locate(order))
        cause = "its interpreter was not found" if found else "command not found"
        raise CannotStart(EXIT_NOT_FOUND, f"{name}: {cause}") from None
    except OSError as error:
        raise CannotStart(EXIT_CANNOT_EXECUTE, f"cannot execute {name}: {error.strerror}") from None
    finally:
        os.chdir("/")


def _open_stdin(source: bytes | str) -> int:
    if isinstance(source, str) or not source:
        return os.open(source or os.devnull, os.O_RDONLY)
    descriptor = os.memfd_create("stdin")
    os.pwrite(descriptor, source, 0)
    return descriptor


def _locate(order: Run) -> bytes:
    """By the task's PATH, not ours. Empty if there is no such program."""
    name = order["argv"][0]
    if b"/" in name:
        return name
    unusable = b""
    for folder in order["env"].get(b"PATH", b"").split(b":"):
        if os.path.isfile(path := os.path.join(folder or b".", name)):
            if os.access(path, os.X_OK):
                return path
            unusable = unusable or path
    return unusable


def _execute(order: Run, streams: list[int]) -> int:
    def start(path: bytes, argv: list[bytes]) -> int:
        return os.posix_spawn(
            path,
            argv,
            order["env"],
            file_actions=[(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in enumerate(streams)],
            setsid=True,  # So that its `kill 0` does not reach us.
            setsigdef=_IGNORED,
            setsigmask=(),
        )

    path = _locate(order)
    try:
        return start(path, order["argv"])
    except OSError as error:
        if error.errno != errno.ENOEXEC or _is_binary(path):
            raise
        return start(b"/bin/sh", [b"sh", path, *order["argv"][1:]])


def _is_binary(path: bytes) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.readline(256)
