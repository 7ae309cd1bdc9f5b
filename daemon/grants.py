"""What a sandboxed attempt has been given, and so may name: its children, and blobs.

Ids and hashes are no secrets, so knowing one proves nothing. The list is in a file, since an
attempt outlives its daemon. It is not flushed: a power cut ends the attempt too.
"""

import os
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import astuple

from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.tasks import Data, Spec

GRANTS_MAX = 2_000_000  # For one attempt. It is refused whatever would add more.


def blobs_in(message: object) -> Iterator[Data]:
    """However deep they lie, so that a field added later is not overlooked."""
    if isinstance(message, Data):
        if message.blob:
            yield message
    elif isinstance(message, Struct):
        yield from blobs_in(astuple(message))
    elif isinstance(message, dict | list | tuple):
        for part in message.values() if isinstance(message, dict) else message:
            yield from blobs_in(part)


def _name(thing: Data | str) -> str:
    """To have the bytes of a tree's root is not to have the tree."""
    return thing if isinstance(thing, str) else f"{thing.blob}/{thing.size}/{thing.tree:d}"


class Grants:
    def __init__(self, path: str, spec: Spec) -> None:
        self._path = path
        self._names = set(map(_name, blobs_in(spec)))
        if os.path.exists(path):
            with open(path) as file:
                self._names.update(file.read().split())

    def __contains__(self, thing: Data | str) -> bool:
        return _name(thing) in self._names

    def add(self, things: Iterable[Data | str]) -> None:
        if not (fresh := set(map(_name, things)) - self._names):
            return
        if len(self._names) + len(fresh) > GRANTS_MAX:
            raise BywayError(
                f"a sandboxed attempt may handle {GRANTS_MAX} tasks and files at most",
                "spread the work over its children",
            )
        try:
            with open(self._path, "a") as file:
                file.writelines(f"\n{name}" for name in fresh)  # A full disk may have cut the last.
        except OSError as error:
            problem = f"the node cannot write to its disk: {error.strerror}"
            raise Unreachable(problem, "make room there") from None
        self._names |= fresh
