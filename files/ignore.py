"""What git ignores. Git is asked where it can be, and is never allowed to write.

Elsewhere, as in a task's folder, which has no `.git`, the `.gitignore` files are applied here.
Paths are absolute, with no symlink above their last name.
"""

import codecs
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from byway.files.trees import read_file
from byway.protocol.errors import BywayError
from byway.protocol.text import printable
from byway.protocol.trees import parent_of, shown

IGNORE_FILE = b".gitignore"


def is_node_folder(folder: bytes) -> bool:
    """By its content, since a machine may have the folders of several nodes."""
    return os.path.lexists(folder + b"/node.key") and os.path.lexists(folder + b"/format")


def is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def upwards(path: bytes) -> Iterator[bytes]:
    """The path, then each folder above it."""
    yield path
    while path != b"/":
        yield (path := os.path.dirname(path))


def with_parents(paths: Iterable[bytes]) -> set[bytes]:
    """Relative paths, and the folders that lead to them."""
    found: set[bytes] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = parent_of(path)
    return found


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool

    def matches(self, relative: str, path: bytes, is_folder: bool | None) -> bool:
        match = self.regex.search(relative)
        # pathspec also matches what is below a matching folder, and marks that with a group.
        # Git does not: `!src` must not bring back `src/a.o`.
        if match is None or match.lastgroup:
            return False
        if self.folders_only and is_folder is None:
            return os.path.isdir(path) and not os.path.islink(path)
        return not self.folders_only or bool(is_folder)


def _parse(content: bytes) -> list[_Pattern]:
    """The strongest first. Like git, this passes over what it cannot understand."""
    if not content:
        return []
    from pathspec import GitIgnoreSpec  # Slow to import, and seldom needed.

    patterns = []
    for raw in content.removeprefix(codecs.BOM_UTF8).splitlines():
        line = os.fsdecode(raw)
        folders_only = line.rstrip(" ").endswith("/")
        try:
            spec = GitIgnoreSpec.from_lines([line.rstrip(" ")[:-1] if folders_only else line])
        except (ValueError, re.error):
            continue
        for parsed in spec.patterns:
            if parsed.regex is not None and parsed.include is not None:
                regex = re.compile(parsed.regex.pattern, re.DOTALL)
                patterns.append(_Pattern(regex, parsed.include, folders_only))
    return patterns[::-1]


class Rules:
    """The `.gitignore` files in `top` and below it."""

    def __init__(self, top: bytes) -> None:
        self._top = top
        self._chains: dict[bytes, list[tuple[bytes, list[_Pattern]]]] = {}

    def ignored(self, paths: list[bytes]) -> set[bytes]:
        """Those to leave out, of paths whose folders are not left out."""
        return {path for path in paths if self._matches(path)}

    def would_ignore(self, files: list[bytes]) -> set[bytes]:
        """Those to leave out, of files that need not be on disk, any more than their folders."""
        return {
            file
            for file in files
            if any(self._matches(path, is_folder=path != file) for path in upwards(file))
        }

    def _read(self, path: bytes) -> bytes:
        try:
            return b"".join(read_file(path))
        except OSError:  # Git passes over it too.
            return b""

    def covers(self, folder: bytes) -> bool:
        """Whether a pattern ignores this folder, or one above it."""
        return any(self._matches(path) for path in upwards(folder))

    def of_repository(self, top: bytes) -> "Rules":
        """Those for a folder below that has a `.git` of its own."""
        return rules_of_repository(top)

    def _matches(self, path: bytes, *, is_folder: bool | None = None) -> bool:
        for folder, patterns in self._chain(os.path.dirname(path)):
            relative = os.fsdecode(path[len(folder) :].lstrip(b"/"))
            for pattern in patterns:
                if pattern.matches(relative, path, is_folder):
                    return pattern.ignores
        return False

    def _chain(self, folder: bytes) -> list[tuple[bytes, list[_Pattern]]]:
        """The folders from this one up to the top that have patterns, with those."""
        if folder not in self._chains:
            chain: list[tuple[bytes, list[_Pattern]]] = []
            for step in reversed(list(upwards(folder))):
                if step in self._chains:
                    chain = self._chains[step]
                    continue
                if is_within(step, self._top):
                    patterns = _parse(self._read(os.path.join(step, IGNORE_FILE)))
                    chain = [(step, patterns), *chain] if patterns else chain
                self._chains[step] = chain
        return self._chains[folder]


class RulesWithoutGit(Rules):
    def of_repository(self, top: bytes) -> Rules:
        return RulesWithoutGit(top)


class _Repository(Rules):
    """Git's own answer, which takes in tracked files and the user's other lists of patterns."""

    def __init__(self, top: bytes) -> None:
        super().__init__(top)
        if self._git("rev-parse", "--show-toplevel") != top + b"\n":
            raise BywayError(f"{shown(top)} is not the top of a work tree")
        tracked = with_parents(self._git("ls-files", "-z").split(b"\0"))
        self._tracked = {os.path.join(top, path) for path in tracked}

    def ignored(self, paths: list[bytes]) -> set[bytes]:
        return self._matching([path for path in paths if path not in self._tracked])

    def would_ignore(self, files: list[bytes]) -> set[bytes]:
        return self.ignored(files)

    def covers(self, folder: bytes) -> bool:
        return folder != self._top and bool(self._matching([folder]))

    def _matching(self, paths: list[bytes]) -> set[bytes]:
        if not paths:
            return set()
        # With the index, git would search all of it for each path.
        answer = self._git("check-ignore", "--no-index", "-z", "--stdin", given=b"\0".join(paths))
        return set(answer.split(b"\0")[:-1])

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        # In a hook, GIT_DIR and its like name a repository that need not be this one.
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
        }
        env["GIT_CEILING_DIRECTORIES"] = os.fsdecode(os.path.dirname(self._top))
        env["GIT_FLUSH"] = "0"
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *arguments]
        try:
            done = subprocess.run(command, cwd=self._top, env=env, input=given, capture_output=True)
        except OSError as error:
            raise BywayError(f"cannot run git: {error.strerror}") from None
        if done.returncode not in (0, 1):  # 1 says that nothing matched.
            raise BywayError(
                f"git cannot say what it ignores in {shown(self._top)}: "
                + printable(done.stderr.strip()),
                "see whether `git status` works there",
            )
        return done.stdout


class RecordedRules(Rules):
    """As they once were, from the content of each `.gitignore` by its path."""

    def __init__(self, top: bytes, contents: Mapping[bytes, bytes]) -> None:
        super().__init__(top)
        self._contents = contents

    def _read(self, path: bytes) -> bytes:
        return self._contents.get(path, b"")


def rules_of_repository(top: bytes) -> Rules:
    try:
        return _Repository(top)
    except BywayError:  # There is no git, or it does not accept this `.git`.
        return Rules(top)


def rules_around(folder: bytes, top: bytes) -> Rules:
    """Those of the work tree that the folder is in, or else the files from `top` down."""
    for above in upwards(folder):
        if is_node_folder(above):  # A repository around a node has no say in its tasks' folders.
            break
        if os.path.lexists(os.path.join(above, b".git")):
            return rules_of_repository(above)
    return Rules(top)
