"""Writes a tree to disk: into a new folder, among a user's files, or back over a later state.

Entries are checked again here, wherever they came from, before anything is written.
"""

import os
import stat
import time
from collections.abc import Callable

from byway.files.destination import Destination, writing_in
from byway.files.trees import Source, read_blobs
from byway.files.walk import KINDS
from byway.protocol.trees import Entry, Kind, checked, parent_of

_CLOCK_REALTIME_COARSE = 5  # The clock that stamps files. It lags the real one by up to a tick.
WHOLE_SECONDS_LAG = 2.0  # On a file system that keeps no fractions, such as FAT.


def unpack(entries: list[Entry], source: Source, folder: str) -> None:
    """Fill an empty folder with copies, so that nothing done to them can reach the source."""
    entries = list(checked(entries))
    with writing_in(folder) as destination:
        contents = read_blobs([entry.content for entry in entries], source)
        for entry, pieces in zip(entries, contents, strict=True):
            if entry.kind == Kind.FOLDER:
                destination.make_folder(entry)
            else:
                destination.create(entry, pieces)


def deliver(
    entries: list[Entry], source: Source, out: str, *, sent: list[Entry], sent_at: float
) -> list[bytes]:
    """Write fetched files among the user's own. Gives the conflicts, which are left as they are.

    A folder that is in conflict stands for all that would have gone in it.
    """
    entries = list(checked(entries))
    as_sent = {entry.path: entry for entry in sent}

    def may_replace(path: bytes, local: Entry | None, status: os.stat_result) -> bool:
        unchanged = local is not None and local == as_sent.get(path)
        return unchanged or not _touched_since(status, sent_at)

    with writing_in(out) as destination:
        return _merge(entries, source, destination, may_replace, folder_modes=False)


def restore(entries: list[Entry], source: Source, folder: str, current: list[Entry]) -> list[bytes]:
    """Make a folder that holds `current` hold `entries`. What is not in `current` is not touched.

    Gives the paths that were left: they have changed since `current`, or such a thing is there.
    """
    entries, current = list(checked(entries)), list(checked(current))
    kinds = {entry.path: entry.kind for entry in entries}
    saved = {entry.path: entry for entry in current}
    left = set()

    def may_replace(path: bytes, local: Entry | None, _: os.stat_result) -> bool:
        return local is not None and local == saved.get(path)

    with writing_in(folder) as destination:
        for entry in current:
            status = destination.status(entry.path) if entry.kind == Kind.FOLDER else None
            if status and stat.S_ISDIR(status.st_mode):
                destination.unlock(entry.path, status)
        for entry in reversed(current):
            status = destination.status(entry.path)
            unwanted = status and (entry.path not in kinds or _kind(status) != kinds[entry.path])
            if status and unwanted and not destination.remove_unchanged(entry, status):
                left.add(entry.path)
        left.update(_merge(entries, source, destination, may_replace, folder_modes=True))
    return sorted(left)


def _merge(
    entries: list[Entry],
    source: Source,
    destination: Destination,
    may_replace: Callable[[bytes, Entry | None, os.stat_result], bool],
    *,
    folder_modes: bool,
) -> list[bytes]:
    """Decide on every path first, so that the source is asked once, and only for what is needed."""
    conflicts: list[bytes] = []
    writes: list[tuple[Entry, os.stat_result | None]] = []
    folders = {b""}
    for entry in entries:
        if parent_of(entry.path) not in folders:
            continue
        status = destination.status(entry.path)
        if status and _kind(status) != entry.kind:
            conflicts.append(entry.path)
        elif entry.kind == Kind.FOLDER:
            folders.add(entry.path)
            if status is None:
                destination.make_folder(entry)
            elif folder_modes:
                destination.unlock(entry.path, status, entry.mode)
            elif not entry.mode & stat.S_IWUSR:  # An earlier delivery may have made it read-only.
                destination.unlock(entry.path, status)
        elif status is None:
            writes.append((entry, None))
        elif (local := destination.describe(entry.path)) != entry:
            if may_replace(entry.path, local, status):
                writes.append((entry, status))
            elif local is None or (local.content, local.target) != (entry.content, entry.target):
                conflicts.append(entry.path)
    contents = read_blobs([entry.content for entry, _ in writes], source)
    for (entry, status), pieces in zip(writes, contents, strict=True):
        if not destination.replace(entry, pieces, status):
            conflicts.append(entry.path)
    return sorted(conflicts)


def _kind(status: os.stat_result) -> Kind | None:
    return KINDS.get(stat.S_IFMT(status.st_mode))


def _touched_since(status: os.stat_result, moment: float) -> bool:
    """In doubt it was: a needless conflict costs less than a lost edit."""
    has_fractions = status.st_ctime_ns % 1_000_000_000
    lag = 2 * time.clock_getres(_CLOCK_REALTIME_COARSE) if has_fractions else WHOLE_SECONDS_LAG
    return status.st_ctime >= moment - lag
