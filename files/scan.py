"""Chooses the files of a tree: those to send, those to fetch, and those that a task changed."""

import os
import stat
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from msgspec.structs import replace

from byway.files.ignore import (
    Rules,
    RulesWithoutGit,
    is_node_folder,
    is_within,
    rules_around,
    upwards,
    with_parents,
)
from byway.files.trees import Snapshot, Source, differences
from byway.files.walk import Found, children, describe_all, unreadable, walk
from byway.protocol.errors import BywayError
from byway.protocol.text import printable
from byway.protocol.trees import Entry, Kind, is_git, parent_of, shown

OLD, NEW = b"old/", b"new/"  # The two halves of a tree of changes.


def scan_sent(
    cwd: str, paths: list[str], *, force: bool = False, keep: Collection[bytes] = ()
) -> Snapshot:
    """A path inside `cwd` keeps its place, and any other goes in under its last name."""
    base, kept = _resolve(os.fsencode(cwd)), with_parents(keep)
    inside: list[Found] = []
    outside: list[Found] = []
    for path in paths:
        named, is_inside = _locate(base, os.fsencode(path))
        if not force:
            _refuse_home(named.path)
        (inside if is_inside else outside).append(named)
    chosen: dict[bytes, bytes] = {}
    # Outer ones first: a symlink that is named, or leads to what is, replaces the one met in `.`.
    for named in sorted(set(inside)):
        for parent in with_parents([parent_of(named.place)]):
            chosen[parent] = os.path.realpath(os.path.join(base, parent))
        chosen.update(_expand(named, base, kept))
    for named in outside:
        if (other := chosen.get(named.place, named.path)) != named.path:
            raise BywayError(
                f"{shown(named.path)} and {shown(other)} would both be sent as "
                + shown(named.place),
                "rename one, or send a folder that holds it",
            )
        chosen.update(_expand(named, base, kept))
    return Snapshot(*describe_all(chosen))


def scan_folder(
    folder: str, *, keep: Collection[bytes] = (), force: bool = False, ask_git: bool = True
) -> Snapshot:
    if ask_git:
        return scan_sent(folder, ["."], force=force, keep=keep)
    top = Found(b"", _resolve(os.fsencode(folder)), True)
    return Snapshot(*describe_all(_without_git(top, with_parents(keep))))


def _without_git(top: Found, keep: Collection[bytes]) -> dict[bytes, bytes]:
    return {found.place: found.path for found in walk(top, RulesWithoutGit(top.path), keep)}


def is_ignored(cwd: str, path: str) -> bool:
    """Whether a rule keeps this relative path, or a folder on its way, out of `--send .`."""
    step = base = _resolve(os.fsencode(cwd))
    rules = _rules_for(Found(b"", base, True), base)
    for name in os.fsencode(os.path.normpath(path)).split(b"/"):
        if rules is None or name == b".." or os.path.islink(step):
            break
        if rules.ignored([step := os.path.join(step, name)]):
            return True
    return False


def paths_below(folder: str) -> Iterator[tuple[bytes, bytes]]:
    """The place and the path of all that `--send` would take from a folder."""
    top = Found(b"", _resolve(os.fsencode(folder)), True)
    return _expand(top, top.path, ())


def scan_globs(folder: str, globs: list[str]) -> tuple[Snapshot, list[str]]:
    """What the globs match, ignored or not, and the globs that match nothing."""
    top = Found(b"", _resolve(os.fsencode(folder)), True)
    _refuse_node(top.path)
    places: set[bytes] = set()
    unmatched = []
    for glob in globs:
        check_glob(glob)
        matches = sorted(set(_matches(top, glob)))
        if not matches:
            unmatched.append(glob)
        for match in matches:
            if match.is_folder and match.place not in places:
                places.update(found.place for found in walk(match, None))
            places.add(match.place)
    chosen = {place: os.path.join(top.path, place) for place in with_parents(places)}
    return Snapshot(*describe_all(chosen)), unmatched


def check_glob(glob: str) -> None:
    if not glob or "\0" in glob or glob.startswith("/") or ".." in glob.split("/"):
        raise BywayError(
            f"cannot fetch '{printable(glob)}': it is not a path inside the task's folder",
            "give a relative pattern with no `..`, such as 'out/*.xml'",
        )


def scan_changes(
    folder: str, before: list[Entry], old: Source, *, ask_git: bool = True
) -> Snapshot:
    """`old/PATH` and `new/PATH` for each file or symlink that is not as it was."""
    top = Found(b"", _resolve(os.fsencode(folder)), True)
    _refuse_node(top.path)
    keep = {entry.path for entry in before}
    now, places = describe_all(
        dict(_expand(top, top.path, keep)) if ask_git else _without_git(top, keep)
    )
    entries = [
        replace(entry, path=half + entry.path)
        for change in differences(before, now)
        for half, entry in ((OLD, change.before), (NEW, change.after))
        if entry is not None and entry.kind != Kind.FOLDER
    ]
    folders = with_parents(parent_of(entry.path) for entry in entries)
    return Snapshot(entries + [Entry(path, Kind.FOLDER, 0o755) for path in folders], places, old)


def _resolve(path: bytes) -> bytes:
    try:
        os.stat(path)
        return os.path.realpath(path)
    except OSError as error:
        raise unreadable(path.replace(b"/./", b"/"), error) from None


def _locate(base: bytes, given: bytes) -> tuple[Found, bool]:
    """Where a named path is and where it goes, and whether it is inside `base`."""
    if not given or b"\0" in given:
        raise BywayError(f"cannot send '{shown(given)}': it is not a path", "`.` is this folder")
    joined = os.path.join(base, given)
    path = _resolve(joined)
    _refuse_node(path)
    spelt = os.path.normpath(joined)
    if b".." in given.split(b"/") or not is_within(spelt, base):
        # `..` after a symlink, or another way to the same folder: only the disk can tell.
        above, name = os.path.split(joined.rstrip(b"/"))
        spelt = os.path.normpath(os.path.join(os.path.realpath(above or b"/"), name))
    if path == base and not is_within(spelt, base):
        spelt = base
    is_inside = is_within(spelt, base)
    place = spelt[len(base) :].lstrip(b"/") if is_inside else os.path.basename(spelt)
    mode = os.stat(path).st_mode
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise BywayError(
            f"cannot send {shown(given)}: it is neither a file nor a folder",
            "save its content in a file, or pipe it in with --stdin",
        )
    if any(map(is_git, place.split(b"/"))):
        raise BywayError(
            f"cannot send {shown(given)}: .git is never sent", "send a `git bundle` instead"
        )
    if not place and not is_inside:
        raise BywayError("cannot send /: it has no name to go under", "name folders below it")
    return Found(place, path, stat.S_ISDIR(mode)), is_inside


def _refuse_node(path: bytes) -> None:
    """All of a node's folder is private, but for where its tasks work and `--setup` prepares."""
    node = next(filter(is_node_folder, upwards(path)), None)
    if node is not None and not path.startswith((node + b"/work/", node + b"/setups/")):
        where = "is" if path == node else "is in"
        raise BywayError(
            f"{shown(path)} {where} a node's folder, which holds its keys and is never sent",
            "copy what you need to another folder",
        )


def _refuse_home(path: bytes) -> None:
    home = os.path.expanduser(b"~")
    if os.path.isabs(home) and is_within(os.path.realpath(home), path):
        raise BywayError(
            f"{shown(path)} holds your whole home folder",
            "name only what the task needs, or add --force",
        )


def _expand(named: Found, base: bytes, keep: Collection[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The place and the path of what was named, and of all that it brings."""
    if named.place:
        yield named.place, named.path
    if named.is_folder:
        for found in walk(named, _rules_for(named, base), keep):
            yield found.place, found.path


def _rules_for(named: Found, base: bytes) -> Rules | None:
    rules = rules_around(named.path, base if is_within(named.path, base) else named.path)
    if not named.place:
        # A project in a folder that some outer repository ignores still has rules of its own.
        return Rules(named.path) if rules.covers(named.path) else rules
    # To ignore all that is in a folder, as a virtual environment does, is to ignore the folder.
    inside = [child.path for child in children(named)]
    return None if rules.covers(named.path) or len(rules.ignored(inside)) == len(inside) else rules


def _matches(top: Found, glob: str) -> Iterator[Found]:
    """Wildcards match a leading dot too, and a name such as `a[1].txt` also matches itself."""
    parts = [part for part in glob.split("/") if part not in ("", ".")]
    pending, seen = [(top, 0)], set()
    while pending:
        found, index = state = pending.pop()
        if state in seen:  # Or each further `**` would multiply the work.
            continue
        seen.add(state)
        if index == len(parts):
            if found.is_folder or not glob.endswith("/"):
                yield found
        elif found.is_folder and parts[index] == "**":
            pending.append((found, index + 1))
            pending += [(child, index) for child in children(found) if child.is_folder]
        elif found.is_folder:
            for child in children(found):
                name = os.fsdecode(os.path.basename(child.place))
                if name == parts[index] or fnmatchcase(name, parts[index]):
                    pending.append((child, index + 1))
