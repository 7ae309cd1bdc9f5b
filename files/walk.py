"""Finds what is on disk and hashes it, without following a symlink or entering a node's folder."""

import os
import stat
from collections.abc import Collection, Iterator
from typing import NamedTuple

from byway.files.ignore import Rules, is_node_folder
from byway.files.trees import measure, read_file
from byway.protocol.errors import BywayError
from byway.protocol.trees import MODE_BITS, Entry, Kind, check_count, is_git, parent_of, shown

KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.SYMLINK}


class Found(NamedTuple):
    place: bytes  # Its path in the tree.
    path: bytes  # Its path on disk.
    is_folder: bool


def unreadable(path: bytes, error: OSError) -> BywayError:
    hint = "check the path"
    if isinstance(error, PermissionError):
        hint = "make it readable, or list it in .gitignore"
    return BywayError(f"cannot read {shown(path)}: {error.strerror}", hint)


def children(folder: Found) -> list[Found]:
    """All but `.git` and nodes' folders."""
    above = os.path.join(folder.place, b"")
    try:
        with os.scandir(folder.path) as listing:
            found = [
                Found(above + item.name, item.path, item.is_dir(follow_symlinks=False))
                for item in listing
                if not is_git(item.name)
            ]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise unreadable(folder.path, error) from None
    return [child for child in found if not (child.is_folder and is_node_folder(child.path))]


def walk(top: Found, rules: Rules | None, keep: Collection[bytes] = ()) -> Iterator[Found]:
    """What is below a folder. `keep` has the places that no rule ignores, with their parents.

    It goes a level at a time, so that git is asked once for each level and not for each folder.
    """
    levels = [(rules, [top])]
    hidden: set[bytes] = set()  # Ignored, and entered only for the sake of what is kept.
    count = 0
    while levels:
        rules, folders = levels.pop()
        level = [child for folder in folders for child in children(folder)]
        ignored = rules.ignored([child.path for child in level]) if rules else set()
        below = []
        for child in level:
            if child.path in ignored or (hidden and os.path.dirname(child.path) in hidden):
                if child.place not in keep:
                    continue
                hidden.add(child.path)
            check_count(count := count + 1)
            yield child
            if child.is_folder and rules and os.path.lexists(child.path + b"/.git"):
                levels.append((rules.of_repository(child.path), [child]))
            elif child.is_folder:
                below.append(child)
        if below:
            levels.append((rules, below))


def describe(place: bytes, path: bytes, folder: int | None = None) -> Entry | None:
    """None for a socket, a fifo or a device."""
    mode = os.lstat(path, dir_fd=folder).st_mode
    match KINDS.get(stat.S_IFMT(mode)):
        case Kind.FILE:
            return Entry(place, Kind.FILE, mode & MODE_BITS, measure(read_file(path, folder)))
        case Kind.FOLDER:
            return Entry(place, Kind.FOLDER, mode & MODE_BITS)
        case Kind.SYMLINK:
            return Entry(place, Kind.SYMLINK, target=os.readlink(path, dir_fd=folder))
    return None


def describe_all(paths: dict[bytes, bytes]) -> tuple[list[Entry], dict[str, bytes]]:
    """From each place's path on disk: the entries, and a path for each hash."""
    check_count(len(paths))
    entries, places, folders = [], {}, {b""}
    for place, path in sorted(paths.items()):
        try:
            entry = describe(place, path) if parent_of(place) in folders else None
        except FileNotFoundError:  # Such as an editor's temporary file.
            continue
        except OSError as error:
            raise unreadable(path, error) from None
        if entry is None:
            continue
        entries.append(entry)
        if entry.kind == Kind.FOLDER:
            folders.add(place)
        elif entry.content.blob:
            places[entry.content.blob] = path
    return entries, places
