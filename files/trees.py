"""Trees of files as they are read: from any source of blobs, and never without checking hashes."""

import hashlib
import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, Protocol

from msgspec import Struct

from byway.protocol.errors import BywayError
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.tasks import NO_DATA, Data
from byway.protocol.trees import (
    Entry,
    Kind,
    blob_of,
    check_count,
    check_manifest_size,
    checked,
    decode_page,
    decode_root,
    encode_tree,
    parent_of,
    shown,
)

_BUSY_HINT = "try again once nothing is writing to it, or list it in .gitignore"


class Source(Protocol):
    def contents(self, blobs: list[Data]) -> Iterator[Iterable[bytes]]:
        """Each blob's pieces, in order. A reader finishes one blob before it asks for the next."""


class Corrupt(BywayError):
    """A source did not give the blob that was asked for."""

    def __init__(self, data: Data, fault: str = "does not match its hash") -> None:
        super().__init__(
            f"the blob {data.blob[:12]} {fault}",
            "check the disk of the node that keeps it, then send the files again",
        )
        self.data = data


class Change(Struct, frozen=True):
    kind: Literal["added", "changed", "removed"]
    path: bytes
    before: Entry | None
    after: Entry | None


def verified(data: Data, pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same pieces. The last comes only if the hash is right, so a bad blob is never whole."""
    digest, size = hashlib.sha256(), 0
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
        if size > data.size or (size == data.size and digest.hexdigest() != data.blob):
            raise Corrupt(data)
        yield piece
    if size != data.size:
        raise Corrupt(data)


def sized(data: Data, pieces: Iterable[bytes]) -> Iterator[bytes]:
    """As `verified`, but only as to their size."""
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) > data.size:
            break
        yield piece
    if size != data.size:
        raise Corrupt(data)


def read_blobs(blobs: list[Data], source: Source) -> Iterator[Iterable[bytes]]:
    """As `source.contents`, but verified. The source is not asked for empty files."""
    wanted = [data for data in blobs if data.blob]
    contents = source.contents(wanted) if wanted else iter(())
    for data in blobs:
        yield verified(data, next(contents, ())) if data.blob else (data.inline,)


def check_blobs(blobs: list[Data], source: Source) -> None:
    """Read them only to learn whether one is `Corrupt`."""
    for pieces in read_blobs(blobs, source):
        for _ in pieces:
            pass


def read_file(path: str | bytes, folder: int | None = None) -> Iterator[bytes]:
    """A regular file's pieces, even if a symlink or a fifo has taken its place since we looked."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is no longer a regular file")
        # A buffer of a whole chunk would cost more than reading a small file does.
        size = min(max(status.st_size, status.st_blksize), CHUNK_BYTES)
        while piece := os.read(descriptor, size):
            yield piece
    finally:
        os.close(descriptor)


def write_pieces(descriptor: int, pieces: Iterable[bytes]) -> None:
    for piece in pieces:
        while piece:
            piece = piece[os.write(descriptor, piece) :]


def measure(pieces: Iterable[bytes]) -> Data:
    digest, size = hashlib.sha256(), 0
    for piece in pieces:
        digest.update(piece)
        size += len(piece)
    return Data(size, blob=digest.hexdigest()) if size else NO_DATA


class Snapshot:
    """A tree that was just scanned. As a source, it reads the files from where they were found,
    and verifies them itself."""

    def __init__(
        self, entries: Iterable[Entry], places: Mapping[str, bytes], rest: Source | None = None
    ) -> None:
        """`places` has a file for each hash, except for those that `rest` holds."""
        self.entries = sorted(entries, key=lambda entry: entry.path)
        self.root, pages = encode_tree(self.entries)
        self.tree = blob_of(self.root, tree=True)
        self._manifest = {blob_of(page): page for page in pages}
        files = (entry.content for entry in self.entries if entry.content.blob)
        self.blobs = list(dict.fromkeys([*self._manifest, *files]))
        self._manifest[self.tree] = self.root
        self._places = places
        self._rest = rest

    def contents(self, blobs: list[Data]) -> Iterator[Iterable[bytes]]:
        for is_here, group in itertools.groupby(blobs, self._holds):
            if is_here:
                yield from map(self.pieces, group)
            elif self._rest is not None:
                yield from read_blobs(list(group), self._rest)
            else:
                raise BywayError(f"the blob {next(group).blob[:12]} is not among these files")

    def path_of(self, data: Data) -> bytes | None:
        """Where that content was found on disk."""
        return self._places.get(data.blob)

    def _holds(self, data: Data) -> bool:
        return not data.blob or data in self._manifest or data.blob in self._places

    def pieces(
        self, data: Data, check: Callable[[Data, Iterable[bytes]], Iterator[bytes]] = verified
    ) -> Iterator[bytes]:
        if not data.blob or data in self._manifest:
            yield self._manifest.get(data, data.inline)
            return
        path = self._places[data.blob]
        try:
            yield from check(data, read_file(path))
        except (Corrupt, FileNotFoundError):
            raise self.changed(data) from None
        except OSError as error:
            raise BywayError(f"cannot read {shown(path)}: {error.strerror}", _BUSY_HINT) from None

    def changed(self, data: Data) -> BywayError:
        path = shown(self._places[data.blob])
        return BywayError(f"{path} changed while it was being read", _BUSY_HINT)


def pages_of(root: bytes) -> list[Data]:
    return decode_root(root)


def files_of(page: bytes) -> list[Data]:
    """The blobs that a page names."""
    return [entry.content for entry in decode_page(page) if entry.content.blob]


def entries_under(root: bytes, source: Source) -> Iterator[Entry]:
    pages = read_blobs(pages_of(root), source)
    return checked((entry for page in pages for entry in decode_page(b"".join(page))), decoded=True)


def read_entries(layers: list[Data], source: Source) -> list[Entry]:
    """One valid tree out of several. Where they disagree, the later layer wins."""
    layers = [layer for layer in layers if layer != NO_DATA]
    for layer in layers:
        check_manifest_size(layer.size)
    merged: list[Entry] = []
    for root in [b"".join(pieces) for pieces in read_blobs(layers, source)]:
        entries = list(entries_under(root, source))
        merged = _overlay(merged, entries) if merged else entries
    return merged


def _overlay(lower: list[Entry], upper: list[Entry]) -> list[Entry]:
    by_path = {entry.path: entry for entry in (*lower, *upper)}
    folders, merged = {b""}, []
    for path, entry in sorted(by_path.items()):
        if parent_of(path) in folders:
            merged.append(entry)
            if entry.kind == Kind.FOLDER:
                folders.add(path)
    check_count(len(merged))
    return merged


def differences(before: Iterable[Entry], after: Iterable[Entry]) -> list[Change]:
    """By path, folders included. A new mode or kind is a change too."""
    old, new = ({entry.path: entry for entry in entries} for entries in (before, after))
    return [
        Change(
            "added" if path not in old else "changed" if path in new else "removed",
            path,
            old.get(path),
            new.get(path),
        )
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    ]
