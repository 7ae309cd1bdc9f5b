import os
import random
import time
import tracemalloc
from pathlib import Path

import pytest

from byway.files.scan import scan_folder
from byway.files.trees import Corrupt, differences, read_entries
from byway.files.unpack import deliver, restore, unpack
from byway.protocol.errors import BywayError
from byway.protocol.trees import Entry, Kind, blob_of

LONG_AGO, NOT_YET = 0.0, 1e11


@pytest.fixture
def tree(disk, blobs):
    """The entries of a layout, with its files in `blobs`."""

    def store(layout):
        folder = disk.make(os.urandom(4).hex(), layout)
        return read_entries([blobs.store(scan_folder(str(folder)))], blobs)

    return store


@pytest.mark.parametrize("seed", range(20))
def test_modes_symlinks_empty_folders_and_odd_names_survive(disk, blobs, tree, seed):
    layout = disk.random_layout(random.Random(seed))
    unpack(tree(layout), blobs, str(disk.top / "copy"))
    assert disk.read(disk.top / "copy") == layout


def test_a_large_file_is_never_in_memory(disk, blobs):
    folder = disk.make("src", {"large": ""})
    os.truncate(folder / "large", 32 << 20)
    tracemalloc.start()
    try:
        entries = read_entries([blobs.store(scan_folder(str(folder)))], blobs)
        unpack(entries, blobs, str(disk.top / "copy"))
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert (disk.top / "copy/large").stat().st_size == 32 << 20


def test_a_corrupt_blob_is_noticed_and_replaces_nothing(disk, blobs, tree):
    entries = tree({"a": "good"})
    os.chmod(blobs.path(blob_of(b"good")), 0o600)
    Path(blobs.path(blob_of(b"good"))).write_bytes(b"evil")
    with pytest.raises(Corrupt):
        unpack(entries, blobs, str(disk.top / "copy"))
    out = disk.make("out", {"a": "mine"})
    with pytest.raises(Corrupt):
        deliver(entries, blobs, str(out), sent=[], sent_at=NOT_YET)
    assert disk.read(out) == {"a": (b"mine", 0o644)}


def test_a_later_layer_wins_and_drops_what_was_below_a_folder(disk, blobs):
    layouts = [{"d/e/f": "1", "d.x": "1", "g/h": "1"}, {"d": Path(".."), "g/i": "2"}, {"d/j": "3"}]
    layers = [blobs.store(scan_folder(str(disk.make(f"l{n}", x)))) for n, x in enumerate(layouts)]
    two, three = read_entries(layers[:2], blobs), read_entries(layers, blobs)
    assert [entry.path for entry in two] == [b"d", b"d.x", b"g", b"g/h", b"g/i"]
    assert [(c.kind, c.path) for c in differences(two, three)] == [
        ("changed", b"d"),
        ("added", b"d/j"),
    ]
    assert differences(three, two)[1].kind == "removed"


@pytest.mark.parametrize(
    "write",
    [
        unpack,
        lambda *arguments: deliver(*arguments, sent=[], sent_at=NOT_YET),
        lambda *arguments: restore(*arguments, []),
        lambda entries, source, folder: restore([], source, folder, entries),
    ],
)
def test_a_hostile_manifest_writes_nothing(disk, blobs, write):
    out = disk.make("area/out", {})
    link = Entry(b"a", Kind.SYMLINK, target=b"..")
    for entries in [
        [Entry(b"../escaped", Kind.FILE)],
        [Entry(bytes(disk.top / "area/escaped"), Kind.FILE)],
        [link, Entry(b"a/escaped", Kind.FILE)],
        [link, Entry(b"a", Kind.FOLDER), Entry(b"a/escaped", Kind.FILE)],
        [Entry(b".git", Kind.FOLDER, 0o755)],
    ]:
        with pytest.raises(BywayError, match="cannot hold"):
            write(entries, blobs, str(out))
    assert list(disk.read(disk.top / "area")) == ["out"]


def test_delivery_spares_only_what_changed_after_it_was_sent(disk, blobs, tree):
    out = disk.make("out", {"same": "sent", "edited": "sent", "other": "mine"})
    sent, sent_at = scan_folder(str(out)).entries, time.time()
    disk.make("out", {"edited": "mine", "made": "mine", "agreed": "new"})
    entries = tree(dict.fromkeys(["same", "edited", "made", "agreed", "d/fresh"], "new"))
    assert deliver(entries, blobs, str(out), sent=sent, sent_at=sent_at) == [b"edited", b"made"]
    texts = {name: (out / name).read_text() for name in disk.read(out) if name != "d"}
    assert texts == {
        **dict.fromkeys(["same", "agreed", "d/fresh"], "new"),
        **dict.fromkeys(["edited", "made", "other"], "mine"),
    }


def test_delivery_replaces_an_older_result_even_in_a_read_only_folder(disk, blobs, tree):
    out = disk.top / "new/out"
    for content in (b"first", b"second"):
        layout = {"d": 0o555, "d/f": (content, 0o444)}
        assert deliver(tree(layout), blobs, str(out), sent=[], sent_at=NOT_YET) == []
        assert disk.read(out) == layout


def test_delivery_never_goes_through_a_symlink_or_over_another_kind(disk, blobs, tree):
    disk.make("area/elsewhere", {"f": "mine"})
    links = {"d": Path("../elsewhere"), "f": Path("../elsewhere/f")}
    out = disk.make("area/out", links | {"folder/x": "mine", "file": "mine"})
    before = disk.read(disk.top / "area")
    entries = tree(dict.fromkeys(["d/f", "f", "folder", "file/x"], "new"))
    conflicts = deliver(entries, blobs, str(out), sent=[], sent_at=NOT_YET)
    assert conflicts == [b"d", b"f", b"file", b"folder"]
    assert disk.read(disk.top / "area") == before


def test_a_file_saved_during_the_download_is_a_conflict(disk, blobs, tree):
    out = disk.make("out", {"a": "old"})

    class Slow:
        def contents(self, wanted):
            (out / "a").write_text("just saved")
            return blobs.contents(wanted)

    assert deliver(tree({"a": "new"}), Slow(), str(out), sent=[], sent_at=NOT_YET) == [b"a"]
    assert disk.read(out) == {"a": (b"just saved", 0o644)}


def test_a_folder_that_cannot_be_written_is_named(disk, blobs, tree):
    out = disk.make("", {"out": 0o555}) / "out"
    with pytest.raises(BywayError, match=r"cannot write .*out/a: Permission denied"):
        deliver(tree({"a": "new"}), blobs, str(out), sent=[], sent_at=LONG_AGO)


@pytest.mark.parametrize("seed", range(30))
def test_restoring_turns_any_folder_into_any_other_and_back(disk, blobs, tree, seed):
    dice = random.Random(seed)
    first, second = disk.random_layout(dice), disk.random_layout(dice)
    folder = disk.make("work", first)
    for layout in (second, first):
        assert restore(tree(layout), blobs, str(folder), scan_folder(str(folder)).entries) == []
        assert disk.read(folder) == layout


def test_restoring_leaves_git_and_ignored_files_alone(disk, blobs, tree):
    private = {".git/HEAD": "", "d/a.log": "mine", "e/b.log": "mine", "c.log": "mine"}
    folder = disk.make("work", private | {".gitignore": "*.log", "d/later": ""})
    entries = tree({"c.log": "then", "e": "a file then", "f": "then"})
    left = restore(entries, blobs, str(folder), scan_folder(str(folder)).entries)
    assert left == [b"c.log", b"e"]
    assert set(disk.read(folder)) == {*private, ".git", "d", "e", "f"}
    assert {place: (folder / place).read_text() for place in private} == private


def test_restoring_does_not_follow_a_symlink_that_replaced_a_folder(disk, blobs, tree):
    elsewhere = disk.make("elsewhere", {"a": "mine", "b": "mine"})
    folder, before = disk.make("work", {"d": elsewhere}), disk.read(elsewhere)
    left = restore(tree({"d/a": "then"}), blobs, str(folder), tree({"d/a": "", "d/b": ""}))
    assert left == [b"d"] and disk.read(elsewhere) == before


def test_restoring_leaves_what_was_edited_after_the_scan(disk, blobs, tree):
    folder = disk.make("work", dict.fromkeys(["edited", "d/extra", "plain", "gone"], "v2"))
    saved = scan_folder(str(folder)).entries
    disk.make("work", {"edited": "v3", "d/extra": "v3"})
    left = restore(tree({"edited": "v1", "plain": "v1"}), blobs, str(folder), saved)
    assert left == [b"d/extra", b"edited"]
    texts = {name: (folder / name).read_text() for name in disk.read(folder) if name != "d"}
    assert texts == {"edited": "v3", "d/extra": "v3", "plain": "v1"}
