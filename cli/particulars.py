"""What a held task would run, in words for whoever is to approve it.

Files and long input are read from the task's owner. What it cannot give is shown as a hash.
"""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from byway.cli.terminal import remark
from byway.client.bulk import RemoteBlobs
from byway.client.calls import call
from byway.client.session import Session
from byway.files.home import Home
from byway.files.trees import read_entries, verified
from byway.protocol.errors import BywayError
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.operating import Peers, Roster
from byway.protocol.tasks import Data, Task
from byway.protocol.text import clip, format_size, plural
from byway.protocol.trees import Kind, shown

T = TypeVar("T")
FILES_NAMED_MAX = 10
START_CHARS_MAX = 400  # Of input that is too long to travel with its task.


class _Impatient(Session):
    """One owner that goes away must not hold up the list."""

    def persist(self, action: Callable[[], T]) -> T:
        return action()


class Particulars:
    def __init__(self, home: Home) -> None:
        self._session = _Impatient(home, remark)
        self._names = {peer.id: peer.name for peer in call(home, Peers(), Roster).peers}
        self._listed: dict[tuple[Data, ...], str] = {}  # A batch's items share their files.

    def of(self, task: Task) -> Iterator[tuple[str, str]]:
        """All that decides what would run. What is cut short says so."""
        spec, source = task.spec, RemoteBlobs(self._session, task.owner)
        yield spec.tool or spec.kind, spec.command
        for name, value in spec.env.items():
            yield "env", f"{name}={shlex.quote(os.fsdecode(value))}"
        if function := spec.function:
            python = os.fsdecode(function.python) or "the node's Python"
            code = self._files([function.code], source)
            yield "code", f"{function.name} of {function.module}, with {python}; {code}"
        if function and spec.stdin.size:
            yield "arguments", _arguments(spec.stdin, source)
        elif spec.stdin.size:
            yield "stdin", _stdin(spec.stdin, source)
        labels = (f"{key}={value}" for key, value in spec.where.items())
        others = {
            "setup": os.fsdecode(spec.setup),
            "secrets": " ".join(spec.secrets),
            "cwd": os.fsdecode(spec.cwd),
            "files": spec.files and self._files(spec.files, source),
            "on": " ".join([self._names.get(spec.on, spec.on), *labels]).strip(),
            "sandbox": spec.sandbox and ("yes, with the network" if spec.network else "yes"),
            "retries": spec.retries,
        }
        yield from ((heading, str(value)) for heading, value in others.items() if value)

    def _files(self, trees: list[Data], source: RemoteBlobs) -> str:
        if (key := tuple(trees)) not in self._listed:
            self._listed[key] = _listing(trees, source)
        return self._listed[key]


def _listing(trees: list[Data], source: RemoteBlobs) -> str:
    try:
        files = [entry for entry in read_entries(trees, source) if entry.kind != Kind.FOLDER]
    except BywayError:
        return " ".join(f"tree {tree.blob[:12]}" for tree in trees)
    if not files:
        return "none"
    size = format_size(sum(entry.content.size for entry in files))
    names = ", ".join(shown(entry.path) for entry in files[:FILES_NAMED_MAX])
    more = f" and {len(files) - FILES_NAMED_MAX:,} more" if len(files) > FILES_NAMED_MAX else ""
    return f"{plural(len(files), 'file')}, {size}: {names}{more}"


def _stdin(data: Data, source: RemoteBlobs) -> str:
    def spell(content: bytes) -> str:
        return repr(content.decode(errors="surrogateescape"))

    if data.inline:
        return f"{format_size(data.size)}: {spell(data.inline)}"
    return _start(data, source, spell)


def _arguments(data: Data, source: RemoteBlobs) -> str:
    from byway.library.values import spell_arguments

    if data.inline:
        return spell_arguments(data.inline) or "none"
    if data.size > CHUNK_BYTES:  # They can only be read whole.
        return _hashed(data)
    return _start(data, source, spell_arguments)


def _start(data: Data, source: RemoteBlobs, spell: Callable[[bytes], str]) -> str:
    with suppress(BywayError):
        if first := next(verified(data, source.pieces(data))):
            return f"{format_size(data.size)}, which starts {clip(spell(first), START_CHARS_MAX)}"
    return _hashed(data)


def _hashed(data: Data) -> str:
    return f"{format_size(data.size)}: sha256 {data.blob}"
