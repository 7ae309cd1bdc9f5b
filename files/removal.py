"""Removing a folder that a task has had its way with.

It may be of any depth, so there is no recursion, no long path, and one open folder at a time.
"""

import os
import stat
from contextlib import suppress

_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: str) -> None:
    """Also the folders that a task has made read-only. What resists is left for the next start."""
    with suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):  # It has put something else in its place.
            os.unlink(path)
            return
        parent, name = os.path.split(os.path.abspath(path))
        _remove_below(os.open(parent, os.O_PATH | os.O_DIRECTORY), [name])


def _remove_below(here: int, left: list[str]) -> None:
    """Remove these folders from the open one, and close that."""
    trail: list[tuple[os.stat_result, list[str], str]] = []  # Where we were, on each way down.
    try:
        while left or trail:
            if not left:
                above, left, name = trail.pop()
                here = _move(here, "..", os.O_PATH)
                if not os.path.samestat(above, os.fstat(here)):
                    return  # The folder was moved, and what is above it now is not ours.
                with suppress(OSError):
                    os.rmdir(name, dir_fd=here)
                continue
            above, name = os.fstat(here), left.pop()
            try:
                _unlock(here, name)
                here = _move(here, name, os.O_RDONLY)
            except OSError:
                continue
            trail.append((above, left, name))
            left = _remove_files(here)
    finally:
        os.close(here)


def _unlock(here: int, name: str) -> None:
    mode = os.lstat(name, dir_fd=here).st_mode
    if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
        with suppress(PermissionError):  # Another user's folder may be open to us all the same.
            os.chmod(name, stat.S_IRWXU, dir_fd=here)


def _move(here: int, name: str, access: int) -> int:
    there = os.open(name, access | _FOLDER, dir_fd=here)
    os.close(here)
    return there


def _remove_files(here: int) -> list[str]:
    """Gives the folders."""
    folders = []
    for entry in list(os.scandir(here)):
        with suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                os.unlink(entry.name, dir_fd=here)
    return folders
