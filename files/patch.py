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

from byway.files.ignore import with_parents
from byway.files.scan import NEW, OLD
from byway.files.trees import Source, read_blobs, read_entries
from byway.protocol.errors import BywayError
from byway.protocol.tasks import Data
from byway.protocol.text import clip, printable
from byway.protocol.trees import Entry, Kind, parent_of

_PLAIN_HEADER = re.compile(rb"diff --git a/(.* /.*) b/\1\n")


def write_patch(changes: Data, source: Source, path: str) -> None:
    """`changes` is a tree from `scan_changes`. The file is not opened until the patch is whole."""
    entries = [entry for entry in read_entries([changes], source) if entry.kind != Kind.FOLDER]
    try:
        with tempfile.TemporaryDirectory(prefix="byway-patch-") as scratch:
            made = _make_patch(entries, source, scratch) if entries else os.devnull
            with open(made, "rb") as patch, open(path, "wb") as file:
                file.writelines(map(_unambiguous, patch))
    except OSError as error:
        raise BywayError(
            f"cannot write the patch {printable(path)}: {error.strerror or error}",
            "name a file in a folder that you can write to, on a disk with room",
        ) from error


def _make_patch(entries: list[Entry], source: Source, scratch: str) -> str:
    if shutil.which("git") is None:
        raise BywayError("a patch needs git, which is not on PATH", "install git, or use --fetch")
    _git(scratch, ["init", "--quiet", "--bare", "--template="])
    _git(scratch, ["fast-import", "--quiet", "--done"], _commits(entries, source))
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


def _commits(entries: list[Entry], source: Source) -> Iterator[bytes]:
    """One for each half, in the language of `git fast-import`."""
    for half in (OLD, NEW):
        yield b"commit refs/heads/%s\ncommitter byway <> 0 +0000\ndata 0\n" % half.rstrip(b"/")
        files = [entry for entry in entries if entry.path.startswith(half)]
        contents = read_blobs([entry.content for entry in files], source)
        for entry, pieces in zip(files, contents, strict=True):
            quoted = b"".join(b"\\%03o" % byte for byte in entry.path.removeprefix(half))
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
