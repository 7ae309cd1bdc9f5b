"""Content-addressed blobs: immutable files, named by their SHA-256, durable once they are there.

A tree's root is stored last, so to have the root is to have the tree. Whatever is stored or asked
after gets a new mtime, which tells `gc` that somebody is about to use it. Threads share nothing
but the folder, where each name appears atomically, and a lock between a claim and a removal.
"""

import errno
import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress

from byway.files.home import Home, remove, sync
from byway.files.staging import BLOB_MODE, Staging, temporary_in
from byway.files.trees import Corrupt, Snapshot, entries_under, pages_of, read_file, verified
from byway.protocol.limits import CHUNK_BYTES, INLINE_BYTES_MAX
from byway.protocol.tasks import NO_DATA, Data
from byway.protocol.text import format_size
from byway.protocol.trees import blob_of

TREE_SUFFIX = ".tree"

_claims = threading.Lock()


class NoRoom(OSError):
    """Seen beforehand, so nothing was copied."""


def size_of(path: str) -> int:
    """0 for a file that is not there."""
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def read_piece(path: str, offset: int, size: int = CHUNK_BYTES) -> bytes:
    """Empty for a file that is not there."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return b""
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


class Blobs:
    def __init__(self, home: Home) -> None:
        self._folder = home.blobs

    def path(self, data: Data) -> str:
        return f"{self._folder}/{data.blob}{TREE_SUFFIX if data.tree else ''}"

    def has(self, data: Data) -> bool:
        """Asking claims it: a yes stays true for long enough to name the blob in a record."""
        try:
            if data.blob:
                with _claims:
                    os.utime(self.path(data))
        except FileNotFoundError:
            return False
        return self._is_whole(data)

    def discard(self, name: str, unclaimed_since: float) -> bool:
        """Remove this file, unless it has been stored or asked after since then."""
        path = f"{self._folder}/{name}"
        try:
            with open(path, "rb") as file, _claims:  # The slow part is the close, after the lock.
                if os.fstat(file.fileno()).st_mtime > unclaimed_since:
                    return False
                os.unlink(path)
        except FileNotFoundError:
            return False
        return True

    def lacking(self, blobs: Iterable[Data]) -> list[Data]:
        """Those that are not here, each once."""
        return [data for data in dict.fromkeys(blobs) if not self.has(data)]

    def read(self, data: Data, offset: int, size: int = CHUNK_BYTES) -> bytes:
        if not data.blob:
            return data.inline[offset : offset + size]
        if not self._is_whole(data):
            raise self._missing(data)
        return read_piece(self.path(data), offset, min(size, data.size))

    def contents(self, blobs: list[Data]) -> Iterator[Iterable[bytes]]:
        return (self._pieces(data) if data.blob else (data.inline,) for data in blobs)

    def seal(self, path: str, *, as_blob: bool = False, known: Data | None = None) -> Data:
        """The content of a file that will not change again. A large one is linked, not copied.

        `known` is what its writer hashed on the way in.
        """
        size = size_of(path)
        if not size:
            return NO_DATA
        if size <= INLINE_BYTES_MAX and not as_blob:
            return Data(size, read_piece(path, 0, size))
        with open(path, "rb") as file:
            if known and known.size == size:
                data = known
            else:
                data = Data(size, blob=hashlib.file_digest(file, "sha256").hexdigest())
            if not self.has(data):
                os.fchmod(file.fileno(), BLOB_MODE)
                os.utime(file.fileno())
                os.fsync(file.fileno())
                self._link(path, data)
        sync(self._folder)
        return data

    def put_all(self, contents: Iterable[bytes]) -> list[Data]:
        """Store many small blobs at the price of one flush."""
        blobs: list[Data] = []

        def new_ones() -> Iterator[tuple[Data, Iterable[bytes]]]:
            for content in contents:
                blobs.append(data := blob_of(content))
                if not self.has(data):
                    yield data, (content,)

        self._put(new_ones())
        return blobs

    def staging(self) -> Staging:
        return Staging(self._folder)

    def stage(self, staging: Staging, blobs: list[Data], contents: list[bytes]) -> None:
        """Add these to the next commit, if they are what they should be."""
        for data, content in zip(blobs, contents, strict=True):
            staging.add(self.path(data), verified(data, (content,)))

    def put_root(self, root: bytes) -> Data:
        """Declare a tree complete. Refused unless it is valid and all its blobs are here."""
        missing = self.lacking(pages_of(root)) or self.lacking(
            entry.content for entry in entries_under(root, self)
        )
        if missing:
            raise self._missing(missing[0])
        sync(self._folder)  # Another thread may have named a blob and not yet flushed the name.
        tree = blob_of(root, tree=True)
        if not self.has(tree):
            self._put([(tree, (root,))])
        return tree

    def store(self, snapshot: Snapshot) -> Data:
        """Copy in what is lacking. A link would let a task change the blob afterwards."""
        lacking = self.lacking(snapshot.blobs)
        self._put(zip(lacking, snapshot.contents(lacking), strict=True))
        return self.put_root(snapshot.root)

    def take(self, snapshot: Snapshot, *, abandoned: bool) -> Data:
        """As `store`, but never fills the disk in vain. If room is short, and nothing will write to
        the files again, they are linked. They keep their modes, so that this can be repeated."""
        if abandoned and 2 * self._needed(self.lacking(snapshot.blobs)) > self._free():
            for data in self.lacking(snapshot.blobs):
                if (path := snapshot.path_of(data)) and os.lstat(path).st_nlink == 1:
                    with suppress(OSError):  # Such as another user's file, which is then copied.
                        os.utime(path)
                        sync(os.fsdecode(path))
                        self._link(os.fsdecode(path), data)
        self.check_room(self.lacking(snapshot.blobs))
        return self.store(snapshot)

    def check_room(self, blobs: list[Data], spare: int = 0) -> None:
        if (needed := self._needed(blobs)) > (free := max(0, self._free() - spare)):
            sizes = f"they need {format_size(needed)}, and {format_size(free)} is free"
            raise NoRoom(errno.ENOSPC, sizes)

    def _needed(self, blobs: list[Data]) -> int:
        block = os.statvfs(self._folder).f_frsize
        return sum(data.size + -data.size % block for data in blobs)

    def _free(self) -> int:
        disk = os.statvfs(self._folder)
        return disk.f_bavail * disk.f_frsize

    def _missing(self, data: Data) -> Corrupt:
        return Corrupt(data, f"is missing from {self._folder}")

    def _is_whole(self, data: Data) -> bool:
        return not data.blob or size_of(self.path(data)) == data.size

    def _pieces(self, data: Data) -> Iterator[bytes]:
        try:
            yield from read_file(self.path(data))
        except FileNotFoundError:
            raise self._missing(data) from None

    def _link(self, path: str, data: Data) -> None:
        """By way of a rename, which also replaces a blob that has been cut short."""
        temporary = temporary_in(self._folder)
        os.link(path, temporary)
        try:
            os.replace(temporary, self.path(data))
        finally:
            remove(temporary)

    def _put(self, blobs: Iterable[tuple[Data, Iterable[bytes]]]) -> None:
        staging = self.staging()
        try:
            for data, pieces in blobs:
                staging.add(self.path(data), pieces)
            staging.commit()
        finally:
            staging.abandon()
