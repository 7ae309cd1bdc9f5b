"""What surrounds an attempt on its executor: its folders, environment and output files."""

import os
import pwd
import shutil

from byway.daemon.core.events import Start
from byway.daemon.worker.orders import Run
from byway.files.blobs import Blobs
from byway.files.config import Config
from byway.files.home import Home, remove
from byway.protocol.ids import attempt_id
from byway.protocol.queries import Stream
from byway.protocol.text import format_duration

STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")


def spool_path(home: Home, attempt: str, stream: Stream) -> str:
    return f"{home.spool}/{attempt}.{stream}"


def clear_spool(home: Home, attempt: str) -> None:
    for stream in STREAMS:
        remove(spool_path(home, attempt, stream))


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class Workspaces:
    def __init__(self, home: Home, config: Config, node_name: str) -> None:
        self._home = home
        path = config.task.path or [os.environ.get("PATH", os.defpath)]
        base = {
            "PATH": ":".join([home.bin, *path]),
            "HOME": os.path.expanduser("~"),
            "LANG": os.environ.get("LANG", "C.UTF-8"),
            "USER": user_name(os.getuid()),
            **config.task.env,
        }
        self._base = {os.fsencode(name): os.fsencode(value) for name, value in base.items()}
        self._node_name = node_name

    def _folders(self, attempt: str) -> tuple[str, str]:
        return f"{self._home.work}/{attempt}", f"{self._home.work}/{attempt}.tmp"

    def marks(self, start: Start) -> dict[bytes, bytes]:
        """The variables that name an attempt."""
        task = start.definition
        return {
            b"BYWAY_HOME": os.fsencode(self._home.path),
            b"BYWAY_NODE": self._node_name.encode(),
            b"BYWAY_RUN": task.run.encode(),
            b"BYWAY_TASK": task.id.encode(),
            b"BYWAY_ATTEMPT": b"%d" % start.number,
        }

    def prepare(self, attempt: str) -> None:
        for folder in self._folders(attempt):
            os.makedirs(folder, mode=0o700, exist_ok=True)

    def order(self, start: Start, now: float) -> Run:
        spec, attempt = start.definition.spec, attempt_id(start.definition.id, start.number)
        folder, temporary = self._folders(attempt)
        asked = {name.encode(): value for name, value in spec.env.items()}
        if b"PATH" in asked:
            asked[b"PATH"] += b":" + os.fsencode(self._home.bin)
        limits = []
        if spec.timeout is not None:
            limits.append((spec.timeout, f"it ran for more than {format_duration(spec.timeout)}"))
        if start.deadline is not None:
            limits.append((start.deadline - now, "its deadline passed"))
        limit, limit_reason = min(limits) if limits else (None, "")
        return {
            "kind": "run",
            "attempt": attempt,
            "argv": spec.argv,
            "env": {b"TMPDIR": os.fsencode(temporary), **self._base, **asked, **self.marks(start)},
            "cwd": spec.cwd or os.fsencode(folder),
            "stdin": Blobs(self._home).path(spec.stdin) if spec.stdin.blob else spec.stdin.inline,
            "stdout": spool_path(self._home, attempt, "stdout"),
            "stderr": spool_path(self._home, attempt, "stderr"),
            "grace": spec.grace,
            "limit": limit,
            "limit_reason": limit_reason,
        }

    def clear(self, attempt: str) -> list[str]:
        """Remove what is quick to remove. Gives the folders that are left for `remove_tree`."""
        clear_spool(self._home, attempt)
        left = []
        for folder in self._folders(attempt):
            try:
                os.rmdir(folder)
            except FileNotFoundError:
                pass
            except OSError:
                left.append(folder)
        return left

    def attempts(self) -> set[str]:
        """Those that have folders."""
        return {name.removesuffix(".tmp") for name in os.listdir(self._home.work)}


def remove_tree(path: str) -> None:
    """Also the folders that a task has made read-only. What resists is left for the next start."""
    shutil.rmtree(path, ignore_errors=True)
    if not os.path.isdir(path) or os.path.islink(path):
        return
    try:
        os.chmod(path, 0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
    except OSError:
        pass
    shutil.rmtree(path, ignore_errors=True)
