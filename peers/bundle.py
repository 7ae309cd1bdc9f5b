"""This very install of Byway as one zip file, for a borrowed machine that has none.

Under `lib/` are Byway and all that it needs, and under `bin/` their compiled programs. For another
Python or processor only `lib/byway/` is of use, and `requirements.txt` names the rest.
"""

import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from importlib import metadata, resources
from typing import IO

import trio

from byway.files.home import Home
from byway.peers.channel import Channel
from byway.protocol.errors import BywayError
from byway.protocol.frames import frame
from byway.protocol.limits import CHUNK_BYTES

_NAME = re.compile(r"[A-Za-z0-9._-]+")
_OPTIONAL = re.compile(r";.*\bextra\s*==")


class Bundle:
    """Packed when it is first asked for, in a file that goes with the daemon."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._file: IO[bytes] | None = None
        self._packing = trio.Lock()

    async def send(self, channel: Channel) -> None:
        """In frames of bare bytes, the last of them empty."""
        async with self._packing:
            if self._file is None:
                self._file = await trio.to_thread.run_sync(self._pack, abandon_on_cancel=True)
        descriptor = self._file.fileno()
        for offset in range(0, os.fstat(descriptor).st_size, CHUNK_BYTES):
            await channel.write(frame(os.pread(descriptor, CHUNK_BYTES, offset)))
        await channel.write(frame(b""))

    def _pack(self) -> IO[bytes]:
        try:
            file = tempfile.TemporaryFile(dir=self._home.path)  # noqa: SIM115
            pack(file)
            file.flush()
        except (OSError, metadata.PackageNotFoundError) as error:
            raise BywayError(f"Byway cannot be packed for a borrowed machine: {error}") from None
        return file


def pack(file: IO[bytes]) -> None:
    needed = _requirements()
    with zipfile.ZipFile(
        file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as bundle:
        pins = "".join(f"{each.name}=={each.version}\n" for each in needed)
        bundle.writestr("requirements.txt", pins)
        files = dict([*_own_files(), *(pair for each in needed for pair in _files_of(each))])
        for name, path in sorted(files.items()):
            bundle.write(path, name)


def _requirements() -> list[metadata.Distribution]:
    """One that is not installed is for another platform."""
    found = {"byway": metadata.distribution("byway")}
    unread = list(found.values())
    while unread:
        for line in unread.pop().requires or ():
            if _OPTIONAL.search(line) or not (name := _NAME.match(line)):
                continue
            for distribution in metadata.distributions(name=name[0]):
                if distribution.name not in found:
                    found[distribution.name] = distribution
                    unread.append(distribution)
                break
    return list(found.values())[1:]


def _own_files() -> Iterator[tuple[str, str]]:
    """From the package itself, since an editable install lists none of them."""
    root = str(resources.files("byway"))
    for folder, _, names in os.walk(root, followlinks=True):
        for path in (os.path.join(folder, name) for name in names):
            if "__pycache__" not in path:
                yield f"lib/byway/{os.path.relpath(path, root)}", path


def _files_of(distribution: metadata.Distribution) -> Iterator[tuple[str, str]]:
    for entry in distribution.files or ():
        path = str(entry.locate())
        if "__pycache__" in entry.parts or not os.path.isfile(path):
            continue
        if entry.parts[0] != "..":
            yield f"lib/{entry}", path
        elif entry.parent.name == "bin" and not _is_script(path):
            yield f"bin/{entry.name}", path


def _is_script(path: str) -> bool:
    """Its first line would name this machine's interpreter."""
    with open(path, "rb") as file:
        return file.read(2) == b"#!"
