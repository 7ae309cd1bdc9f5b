from msgspec.structs import replace

from byway.protocol import ids
from byway.protocol.tasks import Data, Spec

SPEC = Spec([b"make", b"all"], env={"A": b"1", "B": b"2"}, where={"os": "linux"})


def test_ids_never_change_since_replay_finds_work_by_them():
    assert ids.work_digest(SPEC) == "d8a0c20bf2eeb8436191b971"
    assert ids.child_id("a" * 24, "key") == "6d914cf62ddbf6a8a04047a5"
    assert ids.keyed_root_id("a" * 24, "key") == "5496d80f28f86479309d17be"
    assert ids.resumed_id("a" * 24) == "e1158d157cf24766fae36245"


def test_the_digest_covers_the_work_and_nothing_else():
    same = replace(SPEC, env={"B": b"2", "A": b"1"}, name="x", retries=3, timeout=1.0)
    assert ids.work_digest(same) == ids.work_digest(SPEC)
    changes = [
        {},
        {"argv": [b"make all"]},
        {"env": {"A": b"1"}},
        {"cwd": b"/"},
        {"stdin": Data(1, b"x")},
        {"on": "ash"},
        {"where": {}},
        {"slots": 2},
    ]
    assert len({ids.work_digest(replace(SPEC, **change)) for change in changes}) == len(changes)
