import random

import pytest

from byway.protocol import trees
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.limits import FRAME_BYTES_MAX
from byway.protocol.trees import (
    Entry,
    Kind,
    blob_of,
    checked,
    decode_page,
    decode_root,
    encode_tree,
)

DIGEST = bytes(32)


def file(path):
    return Entry(path, Kind.FILE, 0o644, blob_of(path))


def test_a_tree_decodes_to_what_was_encoded():
    entries = [Entry(b"d", Kind.FOLDER, 0o500), Entry(b"d/\xff\n", Kind.SYMLINK, target=b"/x")]
    entries += [file(b"f%04d" % number) for number in range(3000)]
    root, pages = encode_tree(entries)
    assert decode_root(root) == [blob_of(page) for page in pages]
    assert [entry for page in pages for entry in decode_page(page)] == entries
    assert 20 < len(entries) / len(pages) < 45


def test_adding_a_file_changes_one_page_or_splits_it():
    entries = [file(b"f%04d" % number) for number in range(0, 1000, 2)]
    before = set(encode_tree(entries)[1])
    for number in range(1, 1000, 14):
        more = sorted([*entries, file(b"f%04d" % number)], key=lambda entry: entry.path)
        after = set(encode_tree(more)[1])
        assert len(before - after) <= 1 and len(after - before) <= 2


def test_the_largest_root_and_page_fit_in_a_frame():
    path = b"x" * trees.PATH_BYTES_MAX
    page = encode([(path, "symlink", 0, 0, b"", path)] * trees.PAGE_ENTRIES_MAX)
    root = encode((1, [(len(page), DIGEST)] * trees.PAGES_MAX))
    assert max(len(page), len(root)) <= trees.MANIFEST_BYTES_MAX < FRAME_BYTES_MAX - 4096


@pytest.mark.parametrize(
    "path",
    [
        *(b"", b"/etc/x", b"..", b"../x", b"a/../../x", b".", b"a/./b", b"a//b", b"a/", b"a\0"),
        *(b".git", b"a/.git/config", b".GiT", b"x" * 256, b"a/" * 256 + b"a"),
        (b"x" * 200 + b"/") * 21 + b"x",
    ],
    ids=lambda path: repr(path[:20]),
)
def test_a_path_that_is_not_plain_and_relative_is_refused(path):
    with pytest.raises(BywayError, match="cannot hold"):
        decode_page(encode([(path, "file", 0o644, 0, b"", b"")]))


@pytest.mark.parametrize(
    "row",
    [
        ("file", 0o4755, 0, b"", b""),
        ("file", -1, 0, b"", b""),
        ("file", 0o644, 5, b"", b""),
        ("file", 0o644, 0, DIGEST, b""),
        ("file", 0o644, 5, b"short", b""),
        ("file", 0o644, 0, b"", b"target"),
        ("folder", 0o755, 5, DIGEST, b""),
        ("symlink", 0, 0, b"", b""),
        ("symlink", 0, 0, b"", b"a\0"),
        ("fifo", 0o644, 0, b"", b""),
    ],
)
def test_an_entry_that_contradicts_itself_is_refused(row):
    with pytest.raises(BywayError):
        decode_page(encode([(b"a", *row)]))


@pytest.mark.parametrize(
    "entries",
    [
        [file(b"b"), file(b"a")],
        [file(b"a"), file(b"a")],
        [file(b"a/b")],
        [file(b"a"), file(b"a/b")],
        [Entry(b"a", Kind.SYMLINK, target=b".."), file(b"a/b")],
    ],
)
def test_entries_that_make_no_tree_are_refused(entries):
    with pytest.raises(BywayError, match="cannot hold"):
        list(checked(entries))


def test_too_many_entries_are_refused(monkeypatch):
    monkeypatch.setattr(trees, "ENTRIES_MAX", 2)
    with pytest.raises(BywayError, match="over the limit of 2"):
        encode_tree([file(b"a"), file(b"b"), file(b"c")])


def test_a_later_format_is_named():
    with pytest.raises(BywayError, match="has format 2"):
        decode_root(encode((2, {"something": "new"}, 7)))


def test_damaged_bytes_are_refused_or_still_valid():
    dice = random.Random(1)
    root, pages = encode_tree([file(b"f%02d" % number) for number in range(40)])
    refused = 0
    for decode, payload in [(decode_root, root), (decode_page, pages[0])] * 1000:
        damaged = bytearray(payload)
        damaged[dice.randrange(len(damaged))] = dice.randrange(256)
        try:
            decode(bytes(damaged))
        except BywayError:
            refused += 1
    assert refused > 100
