"""Turns a tree of changes into a patch for `git apply`.

The files go straight into a scratch repository with no work tree, so no attribute, filter or
setting, whether the user's or the task's, can alter them.
"""

import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from byway.files.destination import Unwritable
from byway.files.ignore import IGNORE_FILE, Rules, rules_around, with_parents
from byway.files.scan import NEW, OLD
from byway.files.trees import Source, read_blobs, read_entries
from byway.protocol.errors import BywayError
from byway.protocol.tasks import Data
from byway.protocol.text import clip, printable
from byway.protocol.trees import Entry, Kind, parent_of

_START = b"diff --git "
_PLAIN_HEADER = re.compile(rb"diff --git a/(.* /.*) b/\1\n")


def write_patch(changes: Data, source: Source, path: str, folder: str) -> None:
    """`changes` is a tree from `scan_changes`, and the patch is for `git apply` in `folder`."""
    entries = [entry for entry in read_entries([changes], source) if entry.kind != Kind.FOLDER]
    entries = _less_ignored(entries, os.path.realpath(os.fsencode(folder)))
    try:
        with tempfile.TemporaryDirectory(prefix="byway-patch-") as scratch:
            made = _make_patch(entries, source, scratch, folder) if entries else os.devnull
            check_patch_file(path)
            with open(made, "rb") as patch:
                _write_whole(path, map(_unambiguous, patch))
    except OSError as error:
        raise _unwritable(path, error.strerror or str(error)) from error


def check_patch_file(path: str) -> None:
    """Only an earlier patch may be overwritten."""
    above = os.path.dirname(path) or "."
    if os.path.isdir(path):
        raise _unwritable(path, "it is a folder")
    if not (os.path.exists(path) or (os.path.isdir(above) and os.access(above, os.W_OK))):
        raise _unwritable(path, f"{printable(above)} is not a folder that you can write to")
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if file.read(len(_START)) not in (b"", _START):
                    raise _unwritable(path, "that file exists, and is not a patch")
    except OSError as error:
        raise _unwritable(path, error.strerror or str(error)) from error


def _unwritable(path: str, cause: str) -> Unwritable:
    return Unwritable(
        f"cannot write the patch {printable(path)}: {cause}",
        "name a new file in a folder that you can write to, on a disk with room",
    )


def _write_whole(path: str, lines: Iterable[bytes]) -> None:
    if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        with open(path, "wb") as file:  # Such as /dev/stdout, which must not be replaced.
            file.writelines(lines)
        return
    temporary = os.path.join(os.path.dirname(path), f".byway-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.writelines(lines)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _less_ignored(entries: list[Entry], top: bytes) -> list[Entry]:
    """Less the new files that are ignored here, by rules that the task may not have been sent."""
    paths = {entry.path for entry in entries}

    @cache
    def rules_hold(place: bytes) -> bool:
        """Not where the task changed them, nor past a symlink or in another repository."""
        if any(half + os.path.join(place, IGNORE_FILE) in paths for half in (OLD, NEW)):
            return False
        if not place:
            return True
        folder = os.path.join(top, place)
        foreign = os.path.islink(folder) or os.path.lexists(folder + b"/.git")
        return not foreign and rules_hold(parent_of(place))

    places = (path.removeprefix(NEW) for path in paths if path.startswith(NEW))
    added = {
        os.path.join(top, place): NEW + place
        for place in places
        if OLD + place not in paths and rules_hold(parent_of(place))
    }
    if not added:
        return entries
    if (rules := rules_around(top, top)).covers(top):
        rules = Rules(top)  # As for `--send .` in a folder that an outer repository ignores.
    ignored = {added[path] for path in rules.would_ignore(sorted(added))}
    return [entry for entry in entries if entry.path not in ignored]


def _prefix(folder: str) -> bytes:
    """`git apply` reads paths from the top of the repository, and skips those outside `folder`."""
    asked = subprocess.run(["git", "rev-parse", "--show-prefix"], cwd=folder, capture_output=True)
    return b"" if asked.returncode else asked.stdout.removesuffix(b"\n")


def _make_patch(entries: list[Entry], source: Source, scratch: str, folder: str) -> str:
    if shutil.which("git") is None:
        raise BywayError("a patch needs git, which is not on PATH", "install git, or use --fetch")
    _git(scratch, ["init", "--quiet", "--bare", "--template="])
    _git(scratch, ["fast-import", "--quiet", "--done"], _commits(entries, source, _prefix(folder)))
    renames = "--no-renames" if _symlink_becomes_folder(entries) else "--find-renames"
    options = ["-r", "--patch", "--binary", renames, "--output=patch"]
    _git(scratch, ["diff-tree", *options, "refs/heads/old", "refs/heads/new", "--"])
    return f"{scratch}/patch"


def _symlink_becomes_folder(entries: list[Entry]) -> bool:
    """`git apply` writes below such a symlink only if the patch deletes it, not if it moves it."""
    folders = with_parents(parent_of(entry.path) for entry in entries)
    links = (entry.path for entry in entries if entry.kind == Kind.SYMLINK)
    return any(NEW + link.removeprefix(OLD) in folders for link in links if link.startswith(OLD))


def _unambiguous(line: bytes) -> bytes:
    """Git cannot read its own header if a folder's name ends in a space, unless it is quoted."""
    if match := _PLAIN_HEADER.fullmatch(line):
        return b'diff --git "a/%s" "b/%s"\n' % (match[1], match[1])
    return line


def _commits(entries: list[Entry], source: Source, prefix: bytes) -> Iterator[bytes]:
    """One for each half, in the language of `git fast-import`."""
    for half in (OLD, NEW):
        yield b"commit refs/heads/%s\ncommitter byway <> 0 +0000\ndata 0\n" % half.rstrip(b"/")
        files = [entry for entry in entries if entry.path.startswith(half)]
        contents = read_blobs([entry.content for entry in files], source)
        for entry, pieces in zip(files, contents, strict=True):
            quoted = b"".join(b"\\%03o" % byte for byte in prefix + entry.path.removeprefix(half))
            size = entry.content.size or len(entry.target)
            yield b'M %o inline "%s"\ndata %d\n' % (_git_mode(entry), quoted, size)
            yield from (entry.target,) if entry.kind == Kind.SYMLINK else pieces
            yield b"\n"
    yield b"done\n"


def _git_mode(entry: Entry) -> int:
    if entry.kind == Kind.SYMLINK:
        return stat.S_IFLNK
    return stat.S_IFREG | (0o755 if entry.mode & stat.S_IXUSR else 0o644)


def _git(scratch: str, arguments: list[str], given: Iterable[bytes] = ()) -> None:
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": scratch,
        "GIT_DIR": f"{scratch}/repository",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
    }
    with tempfile.TemporaryFile(dir=scratch) as log:
        command = ["git", "-c", "core.protectNTFS=false", *arguments]
        git = subprocess.Popen(
            command, cwd=scratch, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log
        )
        assert git.stdin is not None
        with suppress(BrokenPipeError), git:  # If git gave up early, its log says why.
            git.stdin.writelines(given)
        if git.wait() != 0:
            log.seek(0)
            cause = clip(printable(log.readline().strip()), 200)
            raise BywayError(f"git could not make the patch: {cause}", "use --fetch instead")
