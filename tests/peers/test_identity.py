"""Keys and certificates in a node's folder."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from byway.files.home import Home
from byway.peers.certificates import check_name
from byway.peers.identity import found_cluster, load_identity
from byway.protocol.errors import BywayError
from byway.protocol.ids import node_id


@pytest.fixture
def home(tmp_path):
    return Home(str(tmp_path / "home"))


def contents(home):
    return {path.name: path.read_bytes() for path in Path(home.path).iterdir()}


def test_a_private_node_gets_a_private_key_that_init_keeps(home):
    private = load_identity(home)
    assert private.cluster is None and check_name(private.name)
    assert private.id == node_id(private.key.public_key().public_bytes_raw())
    member = found_cluster(home, "ash")
    assert (member.id, member.name) == (private.id, "ash") and member.cluster
    assert {os.stat(key).st_mode & 0o777 for key in (home.key, home.authority_key)} == {0o600}


def test_a_race_to_make_the_key_makes_one(home):
    home.prepare()
    with ThreadPoolExecutor(8) as pool:
        assert len({identity.id for identity in pool.map(load_identity, [home] * 8)}) == 1


def test_a_second_init_changes_nothing(home):
    found_cluster(home, "ash")
    before = contents(home)
    with pytest.raises(BywayError, match="already in a cluster, as ash"):
        found_cluster(home, "birch")
    assert contents(home) == before


def test_an_interrupted_init_is_finished_with_the_same_authority(home):
    cluster = found_cluster(home, "ash").cluster
    os.remove(home.certificate)
    assert found_cluster(home, "ash").cluster == cluster


@pytest.mark.parametrize("name", ["", "two words", "-x", "a/b", "a\n", "\x1b[2J", "é", "x" * 64])
def test_a_bad_name_makes_no_cluster(home, name):
    with pytest.raises(BywayError, match="cannot be a node's name"):
        found_cluster(home, name)
    assert not os.path.exists(home.authority_key)


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620])
def test_a_key_that_others_can_reach_is_refused(home, mode):
    load_identity(home)
    os.chmod(home.key, mode)
    with pytest.raises(BywayError, match="open to other users") as caught:
        load_identity(home)
    assert "chmod 600" in caught.value.hint


@pytest.mark.parametrize("part", ["key", "certificate", "authority_certificate"])
@pytest.mark.parametrize("damage", ["truncated", "another cluster's"])
def test_a_damaged_file_is_named_and_never_replaced(home, tmp_path, part, damage):
    other = Home(str(tmp_path / "other"))
    found_cluster(home, "ash")
    found_cluster(other, "ash")
    if damage == "truncated":
        os.truncate(getattr(home, part), 50)
    else:
        shutil.copy(getattr(other, part), getattr(home, part))
    before = contents(home)
    with pytest.raises(BywayError, match=home.path):
        load_identity(home)
    assert contents(home) == before


def test_a_members_missing_key_is_not_made_anew(home):
    found_cluster(home, "ash")
    os.remove(home.key)
    with pytest.raises(BywayError, match=r"cannot read .*node\.key"):
        load_identity(home)
