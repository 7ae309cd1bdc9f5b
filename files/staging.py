"""Files on their way to being blobs. None gets a blob's name before its bytes are durable."""

import hashlib
import os
from collections.abc import Iterable

from byway.files.home import remove, sync
from byway.files.trees import write_pieces
from byway.protocol.parcels import expect_chunks
from byway.protocol.tasks import Data

BLOB_MODE = 0o400
FSYNCS_MAX = 8  # For more files than this, one flush of the whole file system is quicker.
WRITE_BACK_BYTES = 16 << 20


def temporary_in(folder: str) -> str:
    return f"{folder}/{os.urandom(12).hex()}.tmp"


def sync_file_system(folder: str) -> None:
    import ctypes  # Slow to import, and seldom needed.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
    finally:
        os.close(descriptor)


class Staging:
    """New files of one folder, which share a flush. One thread may use it at a time."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._waiting: dict[str, str] = {}  # Whole temporary files, by the path that each is for.

    def add(self, path: str, pieces: Iterable[bytes]) -> None:
        if path in self._waiting:
            return
        temporary = temporary_in(self._folder)
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, BLOB_MODE)
        try:
            write_pieces(descriptor, pieces)
        except BaseException:
            remove(temporary)
            raise
        finally:
            os.close(descriptor)
        self._waiting[path] = temporary

    def commit(self) -> None:
        """If this fails, the files that have no name yet are removed."""
        waiting = self._waiting
        try:
            if len(waiting) > FSYNCS_MAX:
                sync_file_system(self._folder)
            else:
                for temporary in waiting.values():
                    sync(temporary)
            for path in list(waiting):
                os.replace(waiting[path], path)
                del waiting[path]
            sync(self._folder)
        finally:
            self.abandon()

    def abandon(self) -> None:
        while self._waiting:
            remove(self._waiting.popitem()[1])


class Inflow:
    """A file that grows as pieces arrive. They are hashed and sent to the disk meanwhile, so that
    little is left to do after the last."""

    def __init__(self, path: str) -> None:
        expect_chunks()
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        self.size = self._written_back = os.lseek(self._descriptor, 0, os.SEEK_END)
        self._digest = None if self.size else hashlib.sha256()

    def close(self) -> None:
        os.close(self._descriptor)

    def add(self, piece: bytes) -> None:
        write_pieces(self._descriptor, (piece,))
        self.size += len(piece)
        if self._digest:
            self._digest.update(piece)
        if (dirty := self.size - self._written_back) >= WRITE_BACK_BYTES:
            # Linux starts to write dirty pages out on this advice, and keeps them cached.
            os.posix_fadvise(self._descriptor, self._written_back, dirty, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size

    @property
    def content(self) -> Data | None:
        """None if the file had a start already, which then has to be read."""
        return Data(self.size, blob=self._digest.hexdigest()) if self._digest else None
