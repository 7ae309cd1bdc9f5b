"""The user's own code that a function needs: its module, and the local ones that it imports.

It is read once in each process, so later edits on disk never reach a run that has begun.
"""

from __future__ import annotations

import ast
import functools
import importlib.machinery
import importlib.util
import itertools
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from byway.library.classes import SCRIPT_MODULE
from byway.library.errors import Unsendable

if TYPE_CHECKING:
    from byway.client.connection import Map
    from byway.client.session import Session
    from byway.protocol.tasks import Data

CODE_BYTES_MAX = 64 << 20
CODE_FILES_MAX = 10_000


class Code:
    """What needs no sending: installed modules, or those that this task itself arrived with."""

    def __init__(self, tree: Map | None = None) -> None:
        self.tree = tree or {}

    def has(self, module: str) -> bool:
        return bool(self.tree) or not _place_of(module)

    def send(self, session: Session) -> None:
        pass


class LocalCode(Code):
    def __init__(self, module: str) -> None:
        from byway.files.trees import Snapshot
        from byway.protocol.trees import Entry, Kind, blob_of, parent_of

        self._places, files = _closure(module)
        entries = {
            path: Entry(path, Kind.FILE, mode, blob_of(content))
            for path, (mode, content) in files.items()
        }
        self._contents = {entries[path].content: content for path, (_, content) in files.items()}
        for path in files:
            while path := parent_of(path):
                entries[path] = Entry(path, Kind.FOLDER, 0o755)
        self._snapshot = Snapshot(entries.values(), {}, self)
        tree = self._snapshot.tree
        super().__init__({"size": tree.size, "blob": tree.blob, "tree": True})

    def contents(self, blobs: list[Data]) -> Iterator[Iterable[bytes]]:
        from byway.protocol.limits import CHUNK_BYTES

        for content in map(self._contents.__getitem__, blobs):
            yield (content[at : at + CHUNK_BYTES] for at in range(0, len(content), CHUNK_BYTES))

    def has(self, module: str) -> bool:
        return _place_of(module) in (None, *self._places)

    def send(self, session: Session) -> None:
        from byway.client.bulk import send_tree

        send_tree(session, self._snapshot)


arrived_with: tuple[str, Code] | None = None  # In a task: the folder of its code, and that code.


def locate(function: Callable[..., Any]) -> tuple[str, Code]:
    """The name under which an executor finds the function's module, and the code to send."""
    module, name = function.__module__, function.__qualname__
    if "<" in name:
        raise Unsendable(f"{name} cannot be delegated: define it with `def` at the top of a module")
    if module in ("__main__", SCRIPT_MODULE):
        spec = getattr(sys.modules[module], "__spec__", None)
        if module == "__main__" and spec and spec.name != "__main__":  # Started with `python -m`.
            return spec.name, _code_of(spec.name.partition(".")[0])
        if not (place := _place_of(module)):
            raise Unsendable(f"{name} cannot be delegated: it is not in a file; put it in a module")
        return place[0], _code_of(module)
    return module, _code_of(module.partition(".")[0])


@functools.cache
def _code_of(module: str) -> Code:
    if not (place := _place_of(module)):
        return Code()
    if arrived_with and place[1].startswith(arrived_with[0] + os.sep):
        return arrived_with[1]
    return LocalCode(module)


@functools.cache
def _place_of(module: str) -> tuple[str, str] | None:
    """For a local module: its name in a tree, and its file or its top package's folder."""
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if top == "__main__" and spec and spec.name != top:
        return _place_of(spec.name)
    if top in ("__main__", SCRIPT_MODULE):
        if not os.path.isfile(path := getattr(sys.modules.get(top), "__file__", None) or ""):
            return None
        return os.path.basename(path).removesuffix(".py") + ".py", os.path.abspath(path)
    try:
        spec = spec or importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if top == "byway" or spec is None:
        return None
    paths = list(spec.submodule_search_locations or []) or [
        spec.origin if spec.has_location else ""
    ]
    if not paths[0] or not os.path.exists(paths[0]) or _is_installed(os.path.realpath(paths[0])):
        return None
    name = top if spec.submodule_search_locations else os.path.basename(paths[0])
    return name, os.path.abspath(paths[0])


def _is_installed(path: str) -> bool:
    paths = sysconfig.get_paths()
    homes = [paths["stdlib"], paths["platstdlib"], *site.getsitepackages()]
    inside = any(path.startswith(os.path.realpath(home) + os.sep) for home in homes)
    return inside or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def _closure(module: str) -> tuple[set[tuple[str, str]], dict[bytes, tuple[int, bytes]]]:
    """The places that were visited, and each file's mode and content by its path in the tree."""
    places: set[tuple[str, str]] = set()
    files: dict[bytes, tuple[int, bytes]] = {}
    wanted, room = [module], CODE_BYTES_MAX
    while wanted:
        if not (place := _place_of(module := wanted.pop())):
            continue
        whole = () if place in places else _files_at(*place)
        places.add(place)
        for name, path in itertools.chain(whole, _named(module, *place)):
            if name in files:
                continue
            room -= os.path.getsize(path)
            if room < 0 or len(files) >= CODE_FILES_MAX:
                raise Unsendable(
                    f"with {place[1]}, the code is over the limit of {CODE_BYTES_MAX >> 20} MiB "
                    f"or {CODE_FILES_MAX:,} files; list its data in .gitignore"
                )
            with open(path, "rb") as file:
                content = file.read()
            is_source = name.endswith(b".py")
            files[name] = (0o755 if os.access(path, os.X_OK) and not is_source else 0o644), content
            wanted += _imports(name, content) if is_source else []
    return places, files


def _files_at(name: str, path: str) -> Iterator[tuple[bytes, bytes]]:
    """A package goes whole, with its data, less what git ignores."""
    if not os.path.isdir(path):
        yield os.fsencode(name), os.fsencode(path)
        return
    from byway.files.scan import paths_below

    for place, found in paths_below(path):
        if os.path.isfile(found) and b"__pycache__" not in place.split(b"/"):
            yield os.fsencode(name) + b"/" + place, found


def _named(module: str, top: str, package: str) -> Iterator[tuple[bytes, bytes]]:
    """The files that importing it runs. Git may ignore those, as it does a generated one."""
    parts = module.split(".")[1:]
    suffixes = [".py", "/__init__.py", *importlib.machinery.EXTENSION_SUFFIXES]
    for depth in range(len(parts) + 1):
        stem = "".join(f"/{part}" for part in parts[:depth])
        for suffix in suffixes if depth else ["/__init__.py"]:
            if os.path.isfile(path := package + stem + suffix):
                yield os.fsencode(top + stem + suffix), os.fsencode(path)


def _imports(name: bytes, source: bytes) -> Iterator[str]:
    """What may be modules, by their full names. Those inside functions too."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return  # If it is ever imported, the executor will say what is wrong with it.
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = os.fsdecode(name).split("/")[: -node.level] if node.level else []
            if base := ".".join([*above, *filter(None, [node.module])]):
                yield from (f"{base}.{alias.name}" for alias in node.names)
