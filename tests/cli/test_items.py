"""A batch's list as people and their tools write it, and the folders that its items get."""

import codecs
import os
import random

import pytest

from byway.cli.items import FOLDER_BYTES_MAX, folder_for, questioned, split_items
from byway.protocol.errors import BywayError
from byway.protocol.limits import ITEM_BYTES_MAX

NAMES = ["a.wav", "my song.wav", 'café "live".wav', "it's/🎵.wav", "a.wav"]
TEXT = "".join(f"{name}\n" for name in NAMES)
WINDOWS = TEXT.replace("\n", "\r\n")
SAVED = {
    "plain": TEXT.encode(),
    "crlf": WINDOWS.encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "mixed": TEXT.replace("\n", "\r\n", 2).encode(),
    "no-final-newline": TEXT.rstrip().encode(),
    "blank-lines": ("\n" + TEXT.replace("\n", "\n\n \t\n")).encode(),
    "bom": WINDOWS.encode("utf-8-sig"),
    "utf-16-le": codecs.BOM_UTF16_LE + WINDOWS.encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + WINDOWS.encode("utf-16-be"),
}


def read(content, *, null=False, step=4096):
    pieces = (content[start : start + step] for start in range(0, len(content), step))
    return [item for items in split_items(pieces, null=null) for item in items]


def remarks(*groups):
    made = []
    assert list(questioned(groups, lambda message, hint: made.append(message))) == list(groups)
    return made


@pytest.mark.parametrize("form", SAVED)
def test_a_list_gives_the_same_items_however_it_was_saved_and_however_it_arrives(form):
    for step in 1, 2, 3, 4096:
        assert read(SAVED[form], step=step) == [name.encode() for name in NAMES]


@pytest.mark.parametrize("content", [b"", b"\r\n \n", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_a_list_may_be_empty(content):
    assert read(content) == []


@pytest.mark.parametrize(
    "item",
    [b" a ", b"a\tb", b'"a b"', b"it's", b"a\\ b\\", b"# a", b"caf\xe9", b"\xef", b"\xff", b"\x85"],
)
def test_a_line_is_never_trimmed_unquoted_or_decoded(item):
    assert read(item, step=1) == read(item + b"\r\n") == [item]


def test_with_null_only_a_nul_ends_an_item():
    items = [b"\xff\xfe", b"two\r\nlines", b" ", b"\n", b"last"]
    for ending in b"", b"\0", b"\0\0":
        assert read(b"\0".join(items) + ending, null=True, step=3) == items


@pytest.mark.parametrize("first", [b"a\n", b"a\r", "a\n".encode("utf-16")])
def test_an_item_does_not_wait_for_the_next(first):
    pieces = iter([first, b"unread"])
    assert next(split_items(pieces, null=False)) == [b"a"]
    assert list(pieces) == [b"unread"]


@pytest.mark.parametrize(
    ("content", "cause", "step"),
    [
        (b"a\0b\0", "item 1 holds a NUL", "-0"),
        (TEXT.encode("utf-16-le"), "item 1 holds a NUL", "UTF-8"),
        (TEXT.encode("utf-16")[:-1], "UTF-16", "UTF-8"),
        (b"a\n\n" + b"b" * (ITEM_BYTES_MAX + 1), "item 2 is longer", "one item to a line"),
    ],
    ids=["nul", "unmarked-utf-16", "cut-utf-16", "long"],
)
def test_a_bad_list_is_refused_with_the_cause_and_the_next_step(content, cause, step):
    with pytest.raises(BywayError, match=cause) as caught:
        read(content)
    assert step in caught.value.hint


def test_the_items_before_a_bad_one_are_given():
    groups = split_items([b"a\nb\nc\0\nd\n"], null=False)
    assert next(groups) == [b"a", b"b"]
    with pytest.raises(BywayError, match="item 3"):
        next(groups)


def test_a_line_that_never_ends_is_not_read_to_its_end():
    with pytest.raises(BywayError, match="longer"):
        next(split_items(iter(lambda: b"x" * 4096, None), null=False))


def test_only_the_first_padded_or_quoted_item_gets_a_remark():
    assert remarks([name.encode() for name in NAMES], [b'"a","b"']) == []
    assert remarks([b"a"], [b"b", b"c ", b" d"], [b"e "], [b"f "]) == [
        "item 3 keeps the spaces around it: [c ]"
    ]
    assert remarks([b'"a b"']) == ['item 1 keeps the quotes around it: ["a b"]']
    assert "\x1b" not in remarks([b"\x1b[2J "])[0]


@pytest.mark.parametrize(
    ("item", "name"),
    [
        (b"my song.wav", "my song.wav"),
        ("café 曲".encode(), "café 曲"),
        (b"caf\xe9", "caf%E9"),
        (b"a/b", "a%2Fb"),
        (b"..", "%2E."),
        (b".git", "%2Egit"),
        (b"a\n\x1b", "a%0A%1B"),
    ],
)
def test_a_folder_is_named_after_its_item(tmp_path, item, name):
    assert folder_for(item, 1, str(tmp_path)) == name


def test_no_two_items_share_a_folder_and_each_can_be_made(tmp_path):
    dice = random.Random(0)
    parts = [b"a", b".", b"/", b"~2", b"%2F", b"\xc3", b"\xa9", "曲".encode() * 45]
    items = {b"".join(dice.choices(parts, k=dice.randint(1, 4))) for _ in range(1000)}
    for item in items:
        for copy in 1, 2:
            name = folder_for(item, copy, str(tmp_path))
            assert len(os.fsencode(name)) <= FOLDER_BYTES_MAX + len("~2")
            (tmp_path / name).mkdir()
    assert len(os.listdir(tmp_path)) == 2 * len(items)


def test_a_folder_avoids_the_input_file_that_it_is_named_after(tmp_path):
    (tmp_path / "a.wav").touch()
    (tmp_path / "link").symlink_to(".")
    assert folder_for(b"a.wav", 1, str(tmp_path)) == "a.wav~out"
    assert folder_for(b"link", 1, str(tmp_path)) == "link~out"
