"""A folder to write in. Each path is reached a name at a time, so no symlink is ever followed."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from byway.files.trees import write_pieces
from byway.files.walk import describe
from byway.protocol.errors import BywayError
from byway.protocol.trees import Entry, Kind, shown

_FOLDER_FLAGS = os.O_PATH | os.O_DIRECTORY


class Unwritable(BywayError):
    """The fault lies with the place, so the same files can still be written elsewhere."""


class Destination:
    def __init__(self, top: int) -> None:
        self._top = top
        self._open = b"", os.dup(top)  # The folder last used, since neighbours come together.
        self._modes: dict[bytes, int] = {}
        self.latest = b""  # The path to blame for an error.

    def status(self, path: bytes) -> os.stat_result | None:
        """None if nothing is there, or if the way there is not all folders."""
        try:
            folder, name = self._reach(path)
            return os.lstat(name, dir_fd=folder)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def describe(self, path: bytes) -> Entry | None:
        """None for what cannot be read, which is thus unlike any entry."""
        folder, name = self._reach(path)
        try:
            return describe(path, name, folder)
        except (PermissionError, FileNotFoundError):
            return None

    def make_folder(self, entry: Entry) -> None:
        folder, name = self._reach(entry.path)
        os.mkdir(name, 0o700, dir_fd=folder)
        self._modes[entry.path] = entry.mode

    def unlock(self, path: bytes, status: os.stat_result, final_mode: int | None = None) -> None:
        """Make a folder of ours writable until the end, when it gets this mode or its old one."""
        if status.st_uid != os.geteuid():
            return
        mode = stat.S_IMODE(status.st_mode)
        if mode & 0o700 != 0o700:
            self._chmod(path, mode | 0o700)
            self._modes[path] = mode
        if final_mode is not None:
            self._modes[path] = final_mode

    def create(self, entry: Entry, pieces: Iterable[bytes]) -> None:
        """A file or a symlink, where there is nothing."""
        _create(*self._reach(entry.path), entry, pieces)

    def replace(self, entry: Entry, pieces: Iterable[bytes], seen: os.stat_result | None) -> bool:
        """Atomically, unless what was `seen` there has changed while the pieces were coming."""
        folder, name = self._reach(entry.path)
        temporary = b".byway-%s.tmp" % os.urandom(8).hex().encode()
        try:
            _create(folder, temporary, entry, pieces)
            if _version(self.status(entry.path)) != _version(seen):
                return False
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            return True
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=folder)

    def remove_unchanged(self, entry: Entry, seen: os.stat_result) -> bool:
        """False if what is there is not this entry. A folder that is not empty just stays."""
        if entry.kind == Kind.FOLDER:
            unchanged = stat.S_ISDIR(seen.st_mode)
        else:  # Reading it takes time, in which it may be written to.
            same = self.describe(entry.path) == entry
            unchanged = same and _version(self.status(entry.path)) == _version(seen)
        if unchanged:
            self._remove(entry.path, seen)
        return unchanged

    def _remove(self, path: bytes, status: os.stat_result) -> None:
        folder, name = self._reach(path)
        if not stat.S_ISDIR(status.st_mode):
            os.unlink(name, dir_fd=folder)
        elif not self._has_content(folder, name):
            os.rmdir(name, dir_fd=folder)
            self._modes.pop(path, None)

    def close(self) -> None:
        """Folders get their modes last, from the bottom up, as a read-only one takes no files."""
        try:
            for path, mode in sorted(self._modes.items(), reverse=True):
                self._chmod(path, mode)
        finally:
            os.close(self._open[1])
            os.close(self._top)

    def _has_content(self, folder: int, name: bytes) -> bool:
        inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            return bool(os.listdir(inner))
        finally:
            os.close(inner)

    def _chmod(self, path: bytes, mode: int) -> None:
        """The rwx bits. A shared folder's setgid bit, which new folders inherit, stays."""
        folder, name = self._reach(path)
        inner = os.open(name, _FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=folder)
        try:
            now = stat.S_IMODE(os.fstat(inner).st_mode)
            if (wanted := now & 0o7000 | mode) != now:
                os.chmod(f"/proc/self/fd/{inner}", wanted)  # fchmod refuses O_PATH.
        finally:
            os.close(inner)

    def _reach(self, path: bytes) -> tuple[int, bytes]:
        """The folder that holds a path, open until the next call, and the name in it."""
        self.latest = path
        parent, _, name = path.rpartition(b"/")
        if parent != self._open[0]:
            folder = os.dup(self._top)
            for step in parent.split(b"/") if parent else ():
                above = folder
                try:
                    folder = os.open(step, _FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=above)
                finally:
                    os.close(above)
            os.close(self._open[1])
            self._open = parent, folder
        return self._open[1], name


@contextmanager
def writing_in(folder: str) -> Iterator[Destination]:
    """The folder is made if it is missing, and may itself be a symlink."""
    destination = None
    try:
        os.makedirs(folder, exist_ok=True)
        destination = Destination(os.open(folder, _FOLDER_FLAGS))
        try:
            yield destination
        except OSError as error:
            raise _unwritable(folder, destination.latest, error) from error
        finally:
            destination.close()
    except OSError as error:
        raise _unwritable(folder, destination.latest if destination else b"", error) from error


def check_folder(folder: str) -> None:
    """Refuse now, and without making it, a folder that `writing_in` would fail in."""
    nearest = folder
    while not os.path.lexists(nearest) and nearest != ".":
        nearest = os.path.dirname(nearest) or "."
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        code = errno.EACCES if os.path.isdir(nearest) else errno.ENOTDIR
        raise _unwritable(folder, b"", OSError(code, os.strerror(code)))


def _unwritable(folder: str, path: bytes, error: OSError) -> Unwritable:
    whole = os.path.join(os.fsencode(folder), path) if path else os.fsencode(folder)
    return Unwritable(
        f"cannot write {shown(whole)}: {error.strerror or error}",
        "check that it is in a folder that you can write to, on a disk with room",
    )


def _create(folder: int, name: bytes, entry: Entry, pieces: Iterable[bytes]) -> None:
    if entry.kind == Kind.SYMLINK:
        os.symlink(entry.target, name, dir_fd=folder)
        return
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        write_pieces(descriptor, pieces)
        os.fchmod(descriptor, entry.mode)
    finally:
        os.close(descriptor)


def _version(status: os.stat_result | None) -> tuple[int, ...] | None:
    # Not the ctime, which also moves when we replace another link to the same file.
    return status and (status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns)
