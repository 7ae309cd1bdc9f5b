"""The format of a tree of files: a root that lists pages, which list a flat, sorted manifest.

A page ends where a hash of the path says so, so a small edit changes one page and the root. There
are no times in it, so equal content has equal hashes. Whatever is decoded has been checked: no
path in it can lead out of the folder that it is written to.
"""

import enum
import hashlib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.tasks import NO_DATA, Count, Data
from byway.protocol.text import clip, printable
from byway.protocol.versions import RELEASE

TREE_FORMAT = 1

# A tree that is over any of these is refused, both where it is made and where it is read.
ENTRIES_MAX = 1_000_000
PATH_DEPTH_MAX = 256
PATH_BYTES_MAX = 4095  # Also for a symlink's target.
NAME_BYTES_MAX = 255
PAGE_ENTRIES_MAX = 256
PAGES_MAX = 100_000
MANIFEST_BYTES_MAX = 4_100_000  # The root or one page, so that either fits in a frame.

PAGE_ENTRIES_MEAN = 32
MODE_BITS = 0o777
FEWER_FILES_HINT = "name fewer paths, or list what is not needed in .gitignore"


class Kind(enum.StrEnum):
    FILE = "file"
    FOLDER = "folder"
    SYMLINK = "symlink"


class Entry(Struct, frozen=True, gc=False):
    path: bytes
    kind: Kind
    mode: int = 0  # A symlink has none.
    content: Data = NO_DATA  # A blob, however small, unless the file is empty.
    target: bytes = b""


_Digest = Annotated[bytes, Meta(min_length=32, max_length=32)]
_Pages = Annotated[list[tuple[Annotated[int, Meta(ge=1)], _Digest]], Meta(max_length=PAGES_MAX)]
_Row = tuple[bytes, Kind, int, Count, bytes, bytes]


class _Versioned(Struct, array_like=True):
    format: int


_decode_format: Decoder[_Versioned] = Decoder(_Versioned)
_decode_root: Decoder[tuple[int, _Pages]] = Decoder(tuple[int, _Pages])
_decode_rows: Decoder[list[_Row]] = Decoder(
    Annotated[list[_Row], Meta(min_length=1, max_length=PAGE_ENTRIES_MAX)]
)


def blob_of(content: bytes, *, tree: bool = False) -> Data:
    if not content:
        return NO_DATA
    return Data(len(content), blob=hashlib.sha256(content).hexdigest(), tree=tree)


def parent_of(path: bytes) -> bytes:
    """Empty at the top."""
    return path.rpartition(b"/")[0]


def is_git(name: bytes) -> bool:
    """In any case, since some file systems fold it."""
    return name.lower() == b".git"


def shown(path: bytes) -> str:
    return clip(printable(path), 200)


def encode_tree(entries: Iterable[Entry]) -> tuple[bytes, list[bytes]]:
    """The root and its pages."""
    pages: list[bytes] = []
    rows: list[_Row] = []
    for entry in checked(entries):
        digest = bytes.fromhex(entry.content.blob)
        rows.append((entry.path, entry.kind, entry.mode, entry.content.size, digest, entry.target))
        ends_page = hashlib.sha256(entry.path).digest()[0] % PAGE_ENTRIES_MEAN == 0
        if ends_page or len(rows) == PAGE_ENTRIES_MAX:
            pages.append(encode(rows))
            rows = []
    if rows:
        pages.append(encode(rows))
    if len(pages) > PAGES_MAX:
        raise BywayError(f"the files are over the limit of {PAGES_MAX:,} pages", FEWER_FILES_HINT)
    listed = [(len(page), hashlib.sha256(page).digest()) for page in pages]
    return encode((TREE_FORMAT, listed)), pages


def decode_root(root: bytes) -> list[Data]:
    if (found := _decode(_decode_format, root).format) != TREE_FORMAT:
        raise BywayError(
            f"a tree of files has format {found}, and Byway {RELEASE} reads {TREE_FORMAT}",
            "run the same release on every node",
        )
    pages = [Data(size, blob=digest.hex()) for size, digest in _decode(_decode_root, root)[1]]
    for page in pages:
        check_manifest_size(page.size)
    return pages


def decode_page(page: bytes) -> list[Entry]:
    """Each entry is sound by itself. `checked` says whether all pages together make a tree."""
    entries = [
        Entry(path, kind, mode, Data(size, blob=digest.hex()), target)
        for path, kind, mode, size, digest, target in _decode(_decode_rows, page)
    ]
    for entry in entries:
        _refuse(entry, _flaw(entry))
    return entries


def check_manifest_size(size: int) -> None:
    if size > MANIFEST_BYTES_MAX:
        raise BywayError(f"a list of files is over the limit of {MANIFEST_BYTES_MAX:,} bytes")


def check_count(count: int) -> None:
    if count > ENTRIES_MAX:
        raise BywayError(f"the files are over the limit of {ENTRIES_MAX:,}", FEWER_FILES_HINT)


def checked(entries: Iterable[Entry], *, decoded: bool = False) -> Iterator[Entry]:
    """The same entries, for as long as they make a valid tree.

    With `decoded`, they come from `decode_page`, and only how they fit together is left to check.
    """
    folders, previous = {b""}, b""
    for count, entry in enumerate(entries, 1):
        check_count(count)
        if not decoded:
            _refuse(entry, _flaw(entry))
        if entry.path <= previous:
            _refuse(entry, "it is listed twice or out of order")
        if parent_of(entry.path) not in folders:
            _refuse(entry, "what is above it is not a listed folder")
        if entry.kind == Kind.FOLDER:
            folders.add(entry.path)
        previous = entry.path
        yield entry


def _decode(decoder: Decoder[Any], payload: bytes) -> Any:
    check_manifest_size(len(payload))
    try:
        return decoder(payload)
    except BywayError as error:  # Not `Malformed`: the link that brought it is not to blame.
        raise BywayError(f"a list of files cannot be read: {printable(error.message)}") from None


def _refuse(entry: Entry, flaw: str) -> None:
    if flaw:
        raise BywayError(f"a tree of files cannot hold '{shown(entry.path)}': {flaw}")


def _flaw(entry: Entry) -> str:
    if max(len(entry.path), len(entry.target)) > PATH_BYTES_MAX:
        return f"its path or target is over the limit of {PATH_BYTES_MAX} bytes"
    if b"\0" in entry.path or b"\0" in entry.target:
        return "it has a NUL byte"
    names = entry.path.split(b"/")
    if len(names) > PATH_DEPTH_MAX:
        return f"it is over the limit of {PATH_DEPTH_MAX} levels"
    for name in names:
        if name in (b"", b".", b".."):
            return "it is not a plain relative path"
        if is_git(name):
            return ".git is never sent"
        if len(name) > NAME_BYTES_MAX:
            return f"a name is over the limit of {NAME_BYTES_MAX} bytes"
    is_link, content = entry.kind == Kind.SYMLINK, entry.content
    if not 0 <= entry.mode <= (0 if is_link else MODE_BITS):
        return f"its mode is {entry.mode:o}"
    if bool(entry.target) != is_link:
        return "a symlink has a target, and nothing else does"
    is_blob = content.size > 0 and len(content.blob) == 64 and not (content.inline or content.tree)
    if content != NO_DATA and not (is_blob and entry.kind == Kind.FILE):
        return "its content is not a file's blob"
    return ""
