"""Content-addressed blobs: immutable files, named by their SHA-256, durable once they are there."""

import hashlib
import os

from byway.files.home import Home, sync
from byway.protocol.errors import BywayError
from byway.protocol.limits import CHUNK_BYTES, INLINE_BYTES_MAX
from byway.protocol.tasks import NO_DATA, Data


def size_of(path: str) -> int:
    """0 for a file that is not there."""
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def read_piece(path: str, offset: int, size: int = CHUNK_BYTES) -> bytes:
    """Empty for a file that is not there."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)
    except FileNotFoundError:
        return b""


class Blobs:
    def __init__(self, home: Home) -> None:
        self._folder = home.blobs

    def path(self, data: Data) -> str:
        return f"{self._folder}/{data.blob}"

    def has(self, data: Data) -> bool:
        return not data.blob or size_of(self.path(data)) == data.size

    def read(self, data: Data, offset: int, size: int = CHUNK_BYTES) -> bytes:
        if not data.blob:
            return data.inline[offset : offset + size]
        if not self.has(data):
            raise BywayError(f"the blob {data.blob[:12]} is missing from {self._folder}")
        return read_piece(self.path(data), offset, size)

    def seal(self, path: str) -> Data:
        """The content of a file that will not change again. A large one is linked, not copied."""
        size = size_of(path)
        if size <= INLINE_BYTES_MAX:
            return Data(size, read_piece(path, 0, size)) if size else NO_DATA
        with open(path, "rb") as file:
            data = Data(size, blob=hashlib.file_digest(file, "sha256").hexdigest())
            os.fsync(file.fileno())
        try:
            os.link(path, self.path(data))
        except FileExistsError:
            pass
        sync(self._folder)
        return data
