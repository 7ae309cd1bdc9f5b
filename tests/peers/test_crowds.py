"""What a node does differently in a large cluster, so that its costs do not grow with the size."""

import socket
from collections import Counter

import pytest
import trio

from byway.peers import link, mdns, meetings, mesh, multicast
from byway.peers.beacon import beacon_header
from byway.peers.handshake import own_hello
from byway.peers.hints import CROWD_DIALS_MAX, NEWCOMER_SECONDS, PATIENCE_SECONDS, Hints
from byway.peers.pulse import Pulse, pace
from byway.peers.wire import Heartbeat, Introductions
from byway.protocol.crowds import stretch

STRETCH = stretch(99)


@pytest.fixture
def crowded(monkeypatch):
    monkeypatch.setattr(mesh, "stretch", lambda peers: STRETCH)


class FakeLink(list):
    __hash__ = object.__hash__
    send = list.append

    def tick(self, own_pace):
        self.append(None)


@pytest.mark.parametrize("peers", [9, 29, 99])
def test_heartbeats_are_few_at_any_size_and_come_when_they_were_promised(peers):
    pulse, links, ticks = Pulse(), [FakeLink() for _ in range(peers)], pace(stretch(peers))
    for each in links:
        pulse.greet(each, stretch(peers))
    sent = sum(len(pulse.tick(links, stretch(peers))) for _ in range(2 * ticks))
    assert sent == 2 * peers <= 9 * 2 * ticks
    for each in links:
        silences = "".join("|" if event else "." for event in each).split("|")
        assert max(map(len, silences)) == ticks == each[0].ticks


async def test_a_peer_may_be_silent_for_as_long_as_it_said_but_not_for_ever(grove, monkeypatch):
    monkeypatch.setattr(mesh, "TICK_SECONDS", 3600)
    ash, birch = grove.cluster("ash", "birch")
    async with birch.by_hand(await ash.start()) as channel:
        await channel.send(Heartbeat(ticks=21))
        await channel.send(Introductions({birch.id: []}))
        await ash.sees(birch)
        held = ash.mesh._links[birch.id]
        await grove.until(lambda: held.reaches)
        ticks = 0
        while not held.ended:
            held.tick(own_pace=1)
            ticks += 1
    assert ticks == link.SILENT_TICKS_MAX + 30


async def test_introductions_carry_only_news(grove, monkeypatch):
    monkeypatch.setattr(mesh, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(link, "SILENT_TICKS_MAX", 10**6)
    ash, birch, cedar = grove.cluster("ash", "birch", "cedar")
    await birch.start(await ash.start())
    await grove.converge(ash, birch)
    held, told = ash.mesh._links[birch.id], Counter()
    send = held.send

    def note(message):
        told.update([*message.nodes] if isinstance(message, Introductions) else ["other"])
        send(message)

    held.send = note
    reaches = birch.mesh._links[ash.id].reaches
    await cedar.start(ash)
    await grove.until(lambda: cedar.id in reaches and cedar.id in held.reaches)
    assert set(told) <= {cedar.id, "other"}
    await cedar.stop()
    await grove.until(lambda: reaches == {ash.id, birch.id})
    told.clear()
    await grove.until(lambda: told["other"] > 50)
    assert set(told) == {"other"}


def hints_of_a_crowd(nodes, now):
    hints = Hints([])
    hints.stretch = STRETCH
    hints.take_due(bool, 0)
    for node in nodes:
        for source in "multicast", "peer", "mdns":
            hints.add(source, node, f"{node}:4", now)
            hints.add(source, node, f"{node}:6", now)
    return hints


def test_a_newcomer_dials_each_node_once_and_a_few_at_a_time():
    unlinked = {f"node{number}" for number in range(99)}
    hints, now = hints_of_a_crowd(unlinked, 0), 0
    while unlinked:
        due = hints.take_due(unlinked.__contains__, now)
        assert 0 < len(due) <= CROWD_DIALS_MAX
        now += 1
        assert not hints.take_due(unlinked.__contains__, now)
        for address in due:
            unlinked.remove(node := address.partition(":")[0])
            hints.dialled(address, node, now)


def test_a_member_leaves_the_dialling_to_a_newcomer_at_first_and_then_tries_each_address():
    hints = hints_of_a_crowd(["new"], NEWCOMER_SECONDS)
    earliest, latest = (NEWCOMER_SECONDS + STRETCH * seconds for seconds in PATIENCE_SECONDS)
    assert hints.take_due(bool, NEWCOMER_SECONDS) == hints.take_due(bool, earliest - 0.01) == []
    for address in "new:4", "new:6":
        assert hints.take_due(bool, latest) == [address]
        hints.dialled(address, None, latest)
    assert hints.take_due(bool, latest + 1) == []


def test_a_member_soon_dials_a_peer_whose_link_has_ended():
    hints = hints_of_a_crowd([], 0)
    hints.remember("old", ["old:4"], 60)
    assert hints.take_due(bool, 60) + hints.take_due(bool, 60 + STRETCH / 2) == ["old:4"]


async def test_a_slow_member_of_a_crowd_may_finish_its_handshake(grove, crowded, monkeypatch):
    monkeypatch.setattr(meetings, "HANDSHAKE_SECONDS_MAX", 1.0)
    ash, birch = sorted(grove.cluster("ash", "birch"), key=lambda node: node.id)
    async with birch.by_hand(await ash.start(), hello=False) as channel:
        await trio.sleep(1.1)
        await channel.send(own_hello(birch.member, []))
        await ash.sees(birch)


async def test_a_roll_call_brings_a_beacon_that_is_not_due(grove, crowded, monkeypatch):
    monkeypatch.setattr(multicast, "BEACON_SECONDS", 0.25)  # Stretched, that is 90 s.
    ash, birch = grove.cluster("ash", "birch")
    await ash.start(discovery=["multicast"])
    await birch.start(ash, discovery=["multicast"])
    await grove.converge(ash, birch)
    roll_call = beacon_header(ash.identity.membership.authority)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
        udp.sendto(roll_call, multicast.GROUP)
    await grove.until(lambda: "multicast" in birch.report(ash).found_by)


async def test_in_a_crowd_mdns_asks_nothing_and_an_announcement_is_enough(
    grove, crowded, monkeypatch
):
    asked = []
    monkeypatch.setattr(mdns, "MEMBER_ASKS_AT_SECONDS", (0.0,))
    monkeypatch.setattr(mdns, "_question", lambda: asked.append("a question"))
    ash, birch = grove.cluster("ash", "birch")
    for node in ash, birch:
        await node.start(discovery=["mdns"])
    await grove.converge(ash, birch)
    assert not asked
