"""Revocations spread, last, and need the authority's signature."""

import os

import pytest

from byway.peers.identity import load_authority
from byway.peers.revocations import read_revocations, sign_revocation
from byway.peers.wire import Expulsions
from byway.protocol.errors import BywayError


def revocation(founder, node):
    return sign_revocation(load_authority(founder.home), node.id, node.name, "it was sold")


async def test_a_revoked_node_that_was_off_is_told_why_and_tells_one_that_has_not_heard(
    grove, caplog
):
    ash, birch, cedar = grove.cluster("ash", "birch", "cedar")
    (await ash.start()).mesh.learn([revocation(ash, birch)])
    await birch.start(ash)
    await grove.until(lambda: birch.events)
    assert "this node was revoked by the cluster's authority: it was sold" in caplog.messages
    await ash.stop()
    await cedar.start(birch)
    await grove.until(lambda: cedar.events)
    for node in ash, birch, cedar:
        assert node.events == [("revoked", birch.id)]
        assert list(read_revocations(node.home)) == [birch.id]


async def test_a_node_that_ignores_its_revocation_gets_no_link_after_a_restart(grove, caplog):
    ash, birch = grove.cluster("ash", "birch")
    (await ash.start()).mesh.learn([revocation(ash, birch)])
    await ash.stop()
    async with birch.by_hand(await ash.start()) as channel:
        told = await channel.receive()
        await grove.until(lambda: "refused a connection from 127.0.0.1: birch" in caplog.text)
    assert b"it was sold" in told and b"addresses" not in told
    assert not ash.alive


async def test_a_member_cannot_revoke_with_its_own_key(grove, caplog):
    ash, birch, cedar = grove.cluster("ash", "birch", "cedar")
    async with birch.by_hand(await ash.start()) as channel:
        await channel.send(Expulsions([sign_revocation(birch.identity.key, cedar.id, "cedar", "")]))
        await grove.until(lambda: "authority did not sign" in caplog.text)
    assert not ash.mesh.revocations.known


async def test_a_revocation_that_cannot_be_saved_holds_and_is_saved_later(grove):
    ash, birch = await grove.pair()
    os.mkdir(f"{ash.home.path}/revoked.json")
    ash.mesh.learn([revocation(ash, birch)])
    assert ash.mesh.revocations.unsaved and not ash.alive
    os.rmdir(f"{ash.home.path}/revoked.json")
    await grove.until(lambda: read_revocations(ash.home))


async def test_a_damaged_list_stops_the_node_rather_than_let_anyone_back(grove):
    (ash,) = grove.cluster("ash")
    with open(f"{ash.home.path}/revoked.json", "w") as file:
        file.write('[{"node": ')
    with pytest.raises(BywayError, match=r"cannot read .*revoked\.json"):
        await ash.start()
