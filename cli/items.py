"""A batch's list, as people and their tools write it."""

import codecs
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from byway.protocol.errors import BywayError
from byway.protocol.limits import ITEM_BYTES_MAX
from byway.protocol.text import clip, printable

FOLDER_BYTES_MAX = 120
_PLAIN_PUNCTUATION = "-_.+=@,: "
_QUOTED = re.compile(rb"\"[^\"]*\"|'[^']*'")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def split_items(pieces: Iterable[bytes], *, null: bool) -> Iterator[list[bytes]]:
    """The items that each piece completes, so that none waits for the end of the input.

    A line is one item, exactly as written: nothing is unquoted, trimmed or split. Any kind of
    line end will do, a byte-order mark is dropped, and so are blank lines.
    """
    ending = re.compile(b"\0" if null else b"[\r\n]")
    rest, count = b"", 0
    for piece in chain(pieces if null else _without_mark(pieces), [b"\0" if null else b"\n"]):
        *lines, rest = ending.split(rest + piece)
        items = [line for line in lines if (line if null else line.strip())]
        for index, item in enumerate([*items, rest]):
            if problem := _problem(item, count + index + 1):
                if index:
                    yield items[:index]
                raise problem
        count += len(items)
        if items:
            yield items


def questioned(
    groups: Iterable[list[bytes]], remark: Callable[[str, str], None]
) -> Iterator[list[bytes]]:
    """The same items, with a remark on the first that is padded or quoted.

    That is usually a slip, but a name can be so, and to tidy it might act on the wrong file.
    """
    count, remarked = 0, False
    for items in groups:
        for number, item in enumerate(() if remarked else items, count + 1):
            if remarked := item != item.strip() or bool(_QUOTED.fullmatch(item)):
                what = "quotes" if item == item.strip() else "spaces"
                remark(
                    f"item {number} keeps the {what} around it: [{clip(printable(item), 100)}]",
                    "a line is used exactly as written; if that is not meant, mend the list",
                )
                break
        count += len(items)
        yield items


def _problem(item: bytes, number: int) -> BywayError | None:
    if b"\0" in item:
        hint = "for NUL-separated items, add -0; if the list is UTF-16, save it as UTF-8"
        return BywayError(f"item {number} holds a NUL byte", hint)
    if len(item) > ITEM_BYTES_MAX:
        hint = "give one item to a line, or with -0 end each with a NUL"
        return BywayError(f"item {number} is longer than the limit of {ITEM_BYTES_MAX} bytes", hint)
    return None


def _without_mark(pieces: Iterable[bytes]) -> Iterator[bytes]:
    remaining, head = iter(pieces), b""
    while any(mark.startswith(head) for mark in (codecs.BOM_UTF8, *_UTF16_MARKS)):
        if not (piece := next(remaining, b"")):
            break
        head += piece
    if not head.startswith(_UTF16_MARKS):
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from remaining
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(chain([head], remaining), "utf-16"))
    except UnicodeError:
        raise BywayError("the list starts as UTF-16 but is not", "save it as UTF-8") from None


def folder_for(item: bytes, copy: int, out: str) -> str:
    """A name for an item's fetched files: itself where that is safe, and never another item's."""
    name = "".join(map(_escaped, item.decode(errors="surrogateescape")))
    if name.startswith("."):
        name = "%2E" + name[1:]
    if len(name.encode()) > FOLDER_BYTES_MAX:
        start = name.encode()[: FOLDER_BYTES_MAX - 18].decode(errors="ignore")
        name = f"{start}~~{hashlib.sha256(item).hexdigest()[:16]}"
    name = os.fsdecode(name.encode())  # The same bytes on disk, whatever the locale.
    if copy > 1:
        name += f"~{copy}"
    path = os.path.join(out, name)
    # The item is often the name of an input file, which may lie in that very folder.
    taken = os.path.islink(path) or (os.path.lexists(path) and not os.path.isdir(path))
    return f"{name}~out" if taken else name


def _escaped(char: str) -> str:
    if char in _PLAIN_PUNCTUATION or char.isalnum() or (char.isprintable() and not char.isascii()):
        return char
    return "".join(f"%{byte:02X}" for byte in char.encode(errors="surrogateescape"))
