import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from byway.files.scan import scan_folder
from byway.files.staging import Inflow
from byway.files.trees import Corrupt, files_of, pages_of, read_entries, verified
from byway.protocol.errors import BywayError
from byway.protocol.tasks import NO_DATA, Data
from byway.protocol.trees import blob_of


def stored(disk):
    return {path.name: path.stat().st_size for path in (disk.top / "store/blobs").iterdir()}


@pytest.mark.parametrize("count", [3, 50])
def test_blobs_are_stored_once_and_read_only(disk, blobs, count):
    contents = [b"%d" % number for number in range(count)] * 2
    *names, empty = blobs.put_all([*contents, b""])
    assert empty == NO_DATA and len(stored(disk)) == count
    assert [b"".join(pieces) for pieces in blobs.contents(names)] == contents
    with pytest.raises(PermissionError):
        Path(blobs.path(names[0])).write_bytes(b"x")


def test_asking_after_a_blob_makes_it_recent(blobs):
    [here], absent = blobs.put_all([b"here"]), blob_of(b"absent")
    os.utime(blobs.path(here), (0, 0))
    assert blobs.lacking([absent, here, absent, NO_DATA]) == [absent]
    assert os.stat(blobs.path(here)).st_mtime > 0


def test_a_small_file_is_sealed_as_a_blob_on_request(disk, blobs):
    path = str(disk.make("spool", {"f": "small"}) / "f")
    assert blobs.seal(path) == Data(5, b"small")
    Path(blobs.path(blob_of(b"small"))).write_bytes(b"sm")
    assert blobs.seal(path, as_blob=True) == blob_of(b"small")
    assert blobs.read(blob_of(b"small"), 0) == b"small"


@pytest.mark.parametrize("start", [b"", b"ab"])
def test_a_file_that_flowed_in_is_sealed_as_all_that_it_holds(disk, blobs, start):
    path = str(disk.make("spool", {"f": start}) / "f")
    with closing(Inflow(path)) as inflow:
        inflow.add(b"cd")
        inflow.add(b"ef")
    assert blobs.seal(path, as_blob=True, known=inflow.content) == blob_of(start + b"cdef")


def test_staged_blobs_appear_at_the_commit_and_a_wrong_one_never(disk, blobs):
    good, bad, staging = blob_of(b"good"), blob_of(b"bad"), blobs.staging()
    with pytest.raises(Corrupt):
        blobs.stage(staging, [good, bad], [b"good", b"bud"])
    assert not blobs.has(good)
    staging.commit()
    assert stored(disk) == {good.blob: 4}


def test_a_root_is_refused_until_its_tree_is_complete(disk, blobs):
    snapshot = scan_folder(str(disk.make("src", {"a": "1", "d/b": "2"})))
    pages = [b"".join(page) for page in snapshot.contents(pages_of(snapshot.root))]
    files = [b"".join(file) for page in pages for file in snapshot.contents(files_of(page))]
    for content in pages + files:
        with pytest.raises(BywayError, match="missing"):
            blobs.put_root(snapshot.root)
        blobs.put_all([content, snapshot.root])
        assert not blobs.has(snapshot.tree)
    assert blobs.put_root(snapshot.root) == snapshot.tree and blobs.has(snapshot.tree)


def test_editing_a_stored_file_leaves_its_blob_alone(disk, blobs):
    folder = disk.make("src", {"a": b"x" * 10_000})
    blobs.store(scan_folder(str(folder)))
    (folder / "a").write_bytes(b"y")
    assert blobs.read(blob_of(b"x" * 10_000), 0) == b"x" * 10_000


@pytest.mark.parametrize("later", [b"two", b"on", b"one more", None])
def test_a_file_that_changed_since_the_scan_is_named_and_nothing_is_stored(disk, blobs, later):
    folder = disk.make("src", {"a": "fine", "busy": "one"})
    snapshot = scan_folder(str(folder))
    (folder / "busy").write_bytes(later) if later else (folder / "busy").unlink()
    with pytest.raises(BywayError, match="busy changed"):
        blobs.store(snapshot)
    assert stored(disk) == {}


def test_a_wrong_blob_is_never_given_whole():
    pieces = verified(blob_of(b"abcd"), [b"ab", b"cX"])
    assert next(pieces) == b"ab"
    with pytest.raises(Corrupt):
        next(pieces)


def test_threads_store_the_same_tree_at_once(disk, blobs):
    snapshot = scan_folder(str(disk.make("src", {f"f{n}": str(n) for n in range(100)})))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(blobs.store, [snapshot] * 4)) == {snapshot.tree}
    assert read_entries([snapshot.tree], blobs) == snapshot.entries
    assert len(stored(disk)) == len(snapshot.blobs) + 1


def test_one_edit_in_5000_files_adds_under_a_hundredth_of_the_bytes(disk, blobs):
    dice = random.Random(1)
    layout = {f"d{number % 50}/f{number}.py": dice.randbytes(200) for number in range(5000)}
    folder = disk.make("src", layout)
    blobs.store(scan_folder(str(folder)))
    before = stored(disk)
    (folder / "d7/f1207.py").write_bytes(dice.randbytes(200))
    blobs.store(scan_folder(str(folder)))
    new = [size for name, size in stored(disk).items() if name not in before]
    assert len(new) == 3  # The file, its page and the root.
    assert sum(new) < 5000 * 200 / 100
