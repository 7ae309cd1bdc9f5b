import random
import subprocess
from pathlib import Path

import pytest

from byway.files.patch import write_patch
from byway.files.scan import scan_changes, scan_folder, scan_sent
from byway.protocol.errors import BywayError

TEXT = "".join(f"line {number}\n" for number in range(50))


@pytest.fixture
def patch(disk, blobs):
    """Makes `old` and `new` from two layouts, and gives the patch between them."""

    def between(old, new):
        before = scan_folder(str(disk.make("old", old)))
        blobs.store(before)
        changes = scan_changes(str(disk.make("new", new)), before.entries, blobs)
        write_patch(blobs.store(changes), blobs, str(disk.top / "patch"), str(disk.top / "old"))
        return (disk.top / "patch").read_bytes()

    return between


def as_git_sees(disk, name):
    """Git knows neither folders nor any mode but the owner's x."""
    return {
        place: (value[0], value[1] & 0o100) if isinstance(value, tuple) else value
        for place, value in disk.read(disk.top / name).items()
        if not isinstance(value, int)
    }


def assert_applies(disk):
    # No patch can remove an empty folder, so one may stand in the way of a new file.
    subprocess.run(["find", disk.top / "old", "-mindepth", "1", "-type", "d", "-empty", "-delete"])
    disk.git(disk.top / "old", "apply", "--allow-empty", "../patch")
    assert as_git_sees(disk, "old") == as_git_sees(disk, "new")


def test_every_kind_of_change_applies(disk, patch):
    old = {"gone": "x", "from": TEXT, "bin": b"\0\1", "run": "#!", "link": Path("a"), "same": "s"}
    new = {"new": "", "d/to": TEXT, "bin": b"\0\2", "run": ("#!", 0o755), "link": Path("b")}
    text = patch(old, new | {"same": "s"})
    for mark in (b"new file", b"deleted file", b"rename to d/to", b"GIT binary", b"new mode"):
        assert mark in text
    assert b"same" not in text
    assert_applies(disk)


@pytest.mark.parametrize("seed", range(60))
def test_a_patch_turns_any_folder_into_any_other(disk, patch, seed):
    dice = random.Random(seed)
    patch(*(disk.random_layout(dice, (0o644, 0o755), (0o755,)) for _ in range(2)))
    assert_applies(disk)


def test_no_change_gives_an_empty_file(patch):
    assert patch({"a": "1"}, {"a": "1", "empty": 0o755}) == b""


def test_settings_and_attributes_do_not_shape_the_patch(disk, patch, monkeypatch):
    settings = {".gitconfig": "[core]\nquotepath=no\n", ".config/git/attributes": "* binary\n"}
    disk.make("users/me", settings)
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(disk.make("objects", {})))
    text = patch({"é": "one\r\n"}, {"é": "two\r\n", ".gitattributes": "* text -diff\n"})
    assert b'+++ "b/\\303\\251"' in text and b"\n+two\r\n" in text
    assert disk.read(disk.top / "objects") == {}


def test_an_ignored_file_counts_only_if_it_was_sent(disk):
    layout = {".gitignore": "*.log", "sent.log": "1", "still.log": "1"}
    before = scan_sent(str(disk.make("old", layout)), [".", "sent.log", "still.log"])
    folder = disk.make("new", layout | {"sent.log": "2", "made.log": ""})
    changes = scan_changes(str(folder), before.entries, before)
    files = {entry.path: entry.content for entry in changes.entries if entry.kind == "file"}
    assert list(files) == [b"new/sent.log", b"old/sent.log"]
    assert [b"".join(pieces) for pieces in changes.contents(list(files.values()))] == [b"2", b"1"]


def test_a_missing_git_is_named(disk, patch, monkeypatch):
    monkeypatch.setenv("PATH", str(disk.top / "nothing"))
    with pytest.raises(BywayError, match="needs git"):
        patch({}, {"a": "1"})
    assert not (disk.top / "patch").exists()


def test_a_patch_applies_in_a_subfolder_of_a_repository(disk, patch):
    disk.git(disk.top, "init")
    assert b"a/old/f" in patch({"f": "one\n"}, {"f": "two\n"})
    assert_applies(disk)


@pytest.mark.parametrize("in_git", [True, False])
def test_rules_that_were_not_sent_keep_new_files_out(disk, blobs, in_git):
    here = disk.make("here", {".gitignore": "*.log\ncache/\n"})
    if in_git:
        disk.git(here, "init")
    wanted = {"sub/cache": "", "own/.gitignore": "!*.log", "own/b.log": ""}
    made = disk.make("made", wanted | {"sub/a.log": "", "sub/new/cache/c": ""})
    write_patch(blobs.store(scan_changes(str(made), [], blobs)), blobs, f"{here}/p", str(here))
    lines = (here / "p").read_text().splitlines()
    assert {line.partition(" b/")[2] for line in lines if line.startswith("diff")} == set(wanted)


def test_only_a_patch_is_overwritten(disk, patch):
    assert patch({}, {"a": "1"}) != patch({}, {"a": "2"})
    (disk.top / "patch").write_text("mine")
    with pytest.raises(BywayError, match="is not a patch"):
        patch({}, {})
    assert (disk.top / "patch").read_text() == "mine"
