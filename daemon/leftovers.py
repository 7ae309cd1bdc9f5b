"""What `gc` takes beside runs and blobs: `--setup` folders, spool files and temporary files."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import trio

from byway.daemon.workspace import STREAMS
from byway.files.home import Home, remove, sync
from byway.files.removal import remove_tree
from byway.files.secrets import Secrets

DISCARDED = ".discarded"


class Setup(NamedTuple):
    folder: str
    used: float
    size: int


def files_in(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Names with what `lstat` says, less those that vanish meanwhile."""
    with os.scandir(folder) as entries:
        for entry in entries:
            trio.from_thread.check_cancelled()
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            yield entry.name, status


class Setups:
    """The folders that `--setup` prepared. One that has gone is simply made again."""

    def __init__(self, home: Home) -> None:
        self._folder = home.setups
        self._secrets = Secrets(home)
        self._sizes: dict[tuple[str, int], int] = {}  # A finished folder does not change.

    def survey(self) -> list[Setup]:
        """Slow. The one that has been unused for longest first."""
        found = dict(files_in(self._folder))
        setups, sizes = [], {}
        for name in (name.removesuffix(".lock") for name in found if name.endswith(".lock")):
            folder, size = f"{self._folder}/{name}", 0
            done = found.get(f"{name}.done")
            if name in found:
                version = (name, found[name].st_ctime_ns)
                size = self._sizes.get(version) or _size_of_tree(folder)
                if done:
                    sizes[version] = size
            setups.append(Setup(folder, (done or found[f"{name}.lock"]).st_mtime, size))
        self._sizes = sizes
        return sorted(setups, key=lambda setup: setup.used)

    def outdated(self) -> list[str]:
        """Slow. The folders made with a secret that has been changed or removed since."""
        folders = []
        for name, status in files_in(self._folder):
            if name.endswith(".lock") and status.st_size:
                with suppress(FileNotFoundError), open(f"{self._folder}/{name}") as lock:
                    used = (line.partition(" ") for line in lock.read().splitlines())
                    if any(self._secrets.version(secret) != then for secret, _, then in used):
                        folders.append(lock.name.removesuffix(".lock"))
        return folders

    def discard(self, folder: str) -> bool:
        """Quick. No attempt that needs it may be open, or start meanwhile: its lock goes too."""
        with open(f"{folder}.lock", "ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            remove(f"{folder}.done")
            with suppress(FileNotFoundError):
                os.rename(folder, f"{self._folder}/{os.urandom(6).hex()}{DISCARDED}")
            remove(lock.name)
        return True

    def remove_discarded(self) -> None:
        """Slow."""
        sync(self._folder)  # Or a power cut could leave half a folder that passes for done.
        for name, _ in files_in(self._folder):
            if name.endswith(DISCARDED):
                remove_tree(f"{self._folder}/{name}")


def _size_of_tree(folder: str) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        trio.from_thread.check_cancelled()
        for name in names:
            with suppress(OSError):
                size += os.lstat(f"{parent}/{name}").st_size
    return size


def find_leftovers(home: Home, expired: float, is_known: Callable[[str], bool]) -> dict[str, int]:
    """Slow. The sizes, by path, of abandoned transfers and of unknown attempts' output."""
    found = {}
    for folder in (home.spool, home.blobs, home.path):
        for name, status in files_in(folder):
            stem, _, suffix = name.rpartition(".")
            if folder == home.spool and suffix in (*STREAMS, "grants"):
                left = not is_known(stem)
            else:
                left = suffix in ("part", "upload", "tmp") and status.st_mtime <= expired
            if left and os.path.isfile(path := f"{folder}/{name}"):
                found[path] = status.st_size
    return found
