"""Invitations, from the token to the new member's first link."""

import os
import time
from pathlib import Path

import pytest
import trio
from msgspec.structs import replace

from byway.peers import invitations, joining
from byway.peers.channel import Channel, newcomer_context
from byway.peers.identity import load_identity
from byway.peers.invitations import invite, void_invitations
from byway.peers.joining import join
from byway.peers.tcp import connect
from byway.peers.tokens import format_token, parse_token
from byway.peers.wire import Application
from byway.protocol.errors import BywayError, Unreachable


async def inviting(grove, uses=1, expires=600):
    (ash,) = grove.cluster("ash")
    await ash.start()
    return ash, invite(ash.home, [ash.address], uses, expires)


def altered(token, **changes):
    return format_token(replace(parse_token(token), **changes))


async def refused(grove, token, saying, name="cedar"):
    with pytest.raises(BywayError, match=saying) as caught:
        await join(grove.home("refused"), token, name)
    assert caught.value.hint
    assert not grove.home("refused").in_cluster


async def test_a_newcomer_keeps_its_key_and_becomes_a_member(grove):
    ash, token = await inviting(grove)
    before = load_identity(grove.home("birch"))
    after = await join(grove.home("birch"), token, "birch")
    assert (after.id, after.name, after.cluster) == (before.id, "birch", ash.identity.cluster)
    assert not os.path.exists(grove.home("birch").authority_key)
    await grove.converge(ash, await grove.node("birch").start(ash))


async def test_a_token_stays_spent_across_a_restart(grove):
    ash, token = await inviting(grove)
    await join(grove.home("birch"), token, "birch")
    await ash.stop()
    await ash.start(port=ash.mesh.port)
    await refused(grove, token, "the token is spent")


async def test_a_race_for_a_token_admits_only_its_number(grove):
    _, token = await inviting(grove, uses=3)
    refusals = []

    async def attempt(name):
        try:
            await join(grove.home(name), token, name)
        except BywayError as error:
            refusals.append(error.message)

    async with trio.open_nursery() as nursery:
        for number in range(8):
            nursery.start_soon(attempt, f"node{number}")
    assert refusals == ["the token is spent: it has already been used 3 times"] * 5


async def test_a_join_whose_reply_was_lost_spends_one_use(grove):
    _, token = await inviting(grove)
    first = await join(grove.home("birch"), token, "birch")
    os.remove(grove.home("birch").certificate)
    assert (await join(grove.home("birch"), token, "birch")).id == first.id


async def test_an_expired_token_says_so(grove):
    _, token = await inviting(grove, expires=0.001)
    due = time.time() + 0.001
    await grove.until(lambda: time.time() > due)
    await refused(grove, token, "the token expired .* ago")


async def test_a_wrong_token_says_so(grove):
    _, token = await inviting(grove)
    await refused(grove, altered(token, secret=bytes(16)), "the token is wrong")


async def test_a_void_token_says_so(grove):
    ash, token = await inviting(grove)
    void_invitations(ash.home)
    await refused(grove, token, "the token is void")


@pytest.mark.parametrize(("there", "saying"), [("elm", "another cluster"), ("birch", "not make")])
async def test_the_secret_goes_only_to_the_inviter(grove, monkeypatch, there, saying):
    ash, _ = grove.cluster("ash", "birch")
    grove.cluster("elm")
    told = []
    monkeypatch.setattr(joining, "_decode_application", told.append)
    server = await grove.node(there).start()
    await refused(grove, invite(ash.home, [server.address], 1, 600), saying)
    assert told == []


async def test_any_one_address_of_a_token_is_enough(grove):
    ash, token = await inviting(grove)
    (elm,) = grove.cluster("elm")
    addresses = ["127.0.0.1:1", (await elm.start()).address, ash.address]
    assert (await join(grove.home("birch"), altered(token, addresses=addresses), "birch")).cluster


async def test_an_inviter_that_is_down_is_named(grove):
    ash, token = await inviting(grove)
    await ash.stop()
    await refused(grove, token, f"{ash.address}: Connection refused")


@pytest.mark.parametrize("name", ["ash", "birch", "BIRCH"])
async def test_a_taken_name_does_not_spend_the_token(grove, name):
    _, token = await inviting(grove, uses=2)
    await join(grove.home("birch"), token, "birch")
    await refused(grove, token, f"already called {name.lower()}", name)
    assert (await join(grove.home("cedar"), token, "cedar")).name == "cedar"


async def test_nobody_applies_with_anothers_key(grove):
    ash, token = await inviting(grove)
    key = load_identity(grove.home("birch")).key.public_key().public_bytes_raw()
    stream, _ = await connect(ash.address, 30)
    async with stream:
        channel = Channel(stream, newcomer_context())
        await channel.receive()
        await channel.send(Application(parse_token(token).secret, "birch", key, bytes(64)))
        with pytest.raises(Unreachable):
            await channel.receive()
    assert (await join(grove.home("cedar"), token, "cedar")).cluster


async def test_a_member_cannot_join_again(grove):
    _, token = await inviting(grove)
    (elm,) = grove.cluster("elm")
    with pytest.raises(BywayError, match="already in a cluster, as elm"):
        await join(elm.home, token)
    assert load_identity(elm.home).cluster == elm.identity.cluster


def test_secrets_are_kept_hashed_and_private(grove):
    (ash,) = grove.cluster("ash")
    secret = parse_token(invite(ash.home, ["127.0.0.1:1"], 1, 600)).secret
    book = Path(ash.home.invitations)
    assert secret.hex() not in book.read_text()
    assert book.stat().st_mode & 0o777 == 0o600


def test_only_the_authority_invites(grove):
    _, birch = grove.cluster("ash", "birch")
    with pytest.raises(BywayError, match="does not hold the cluster's authority"):
        invite(birch.home, ["127.0.0.1:1"], 1, 600)
    with pytest.raises(BywayError, match="not in a cluster"):
        invite(grove.home("private"), [], 1, 600)


def test_only_closed_invitations_make_room_for_new_ones(grove, monkeypatch):
    monkeypatch.setattr(invitations, "INVITATIONS_MAX", 1)
    (ash,) = grove.cluster("ash")
    invite(ash.home, ["127.0.0.1:1"], 1, 600)
    with pytest.raises(BywayError, match="tokens are open"):
        invite(ash.home, ["127.0.0.1:1"], 1, 600)
    void_invitations(ash.home)
    assert invite(ash.home, ["127.0.0.1:1"], 1, 600)
