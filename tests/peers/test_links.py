"""Traffic, calls and liveness between members."""

import time

import pytest
import trio

from byway.peers import link, mesh, roster
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.limits import FRAME_BYTES_MAX
from byway.protocol.queries import Chunk, Done, Failure, Find, ReadBlob
from byway.protocol.tasks import Data
from byway.protocol.traffic import Ack, Load

MIB = 1 << 20


@pytest.fixture
def quick_ticks(monkeypatch):
    monkeypatch.setattr(mesh, "TICK_SECONDS", 0.02)


async def test_traffic_arrives_in_order_both_ways(grove):
    ash, birch = await grove.pair()
    sent = [Ack("epochs", number) for number in range(5000)]
    for traffic in sent:
        ash.mesh.send(birch.id, traffic)
        birch.mesh.send(ash.id, traffic)
    await grove.until(lambda: len(ash.received) == len(birch.received) == len(sent))
    assert ash.received == birch.received == sent


async def test_a_report_gives_what_the_peer_said_of_itself(grove):
    ash, birch = await grove.pair()
    (report,) = birch.mesh.reports()
    assert (report.id, report.name, report.self, report.state) == (ash.id, "ash", False, "alive")
    assert (report.slots, report.labels, report.version) == (3, {"tree": "ash"}, "1.2.3")
    assert report.addresses == ash.mesh.addresses()


async def test_with_no_link_traffic_is_dropped_and_a_call_fails_at_once(grove):
    ash, birch = grove.cluster("ash", "birch")
    await ash.start()
    ash.mesh.send(birch.id, Load())
    with pytest.raises(Unreachable, match="cannot be reached"):
        await ash.mesh.call(birch.id, Find("a"))
    await birch.start(ash)
    await grove.converge(ash, birch)
    ash.mesh.send(birch.id, Load(free=1))
    await grove.until(lambda: birch.received)
    assert birch.received == [Load(free=1)]


@pytest.mark.parametrize("error", [BywayError, Unreachable])
async def test_an_error_in_a_handler_comes_back_as_a_failure(grove, error):
    ash, birch = await grove.pair()

    async def respond(query):
        raise error("no", "ask later")

    birch.respond = respond
    answer = await ash.mesh.call(birch.id, Find("a"))
    assert answer == Failure("no", "ask later", transient=error is Unreachable)


async def test_long_polls_stay_open_up_to_the_limit(grove):
    ash, birch = await grove.pair()
    release, held, answers = trio.Event(), [], {}

    async def respond(query):
        held.append(query)
        await release.wait()
        return Chunk(query.prefix.encode())

    async def call(prefix):
        answers[prefix] = await ash.mesh.call(birch.id, Find(prefix))

    birch.respond = respond
    async with trio.open_nursery() as nursery:
        for number in range(link.CALLS_MAX):
            nursery.start_soon(call, f"{number:x}")
        await grove.until(lambda: len(held) == link.CALLS_MAX)
        with pytest.raises(Unreachable, match="calls to birch are open"):
            await ash.mesh.call(birch.id, Find("a"))
        release.set()
    assert len(answers) == link.CALLS_MAX
    assert all(answer.content.decode() == prefix for prefix, answer in answers.items())


async def test_cancelling_a_call_cancels_its_handler(grove):
    ash, birch = await grove.pair()
    cancelled = trio.Event()

    async def respond(query):
        try:
            caller.cancel()
            await trio.sleep_forever()
        finally:
            cancelled.set()

    birch.respond = respond
    with trio.CancelScope() as caller:
        await ash.mesh.call(birch.id, Find("a"))
    await cancelled.wait()
    assert birch.events == [("up", "ash")]


async def test_an_open_call_fails_when_its_link_ends(grove):
    ash, birch = await grove.pair()

    async def respond(query):
        grove.nursery.start_soon(birch.stop)
        await trio.sleep_forever()

    birch.respond = respond
    with pytest.raises(Unreachable, match="the link to birch ended: it left"):
        await ash.mesh.call(birch.id, Find("a"))


async def test_bulk_answers_wait_for_a_slow_reader_and_traffic_overtakes_them(grove, monkeypatch):
    monkeypatch.setattr(link, "QUEUE_BYTES_MAX", 2 * MIB)
    ash, birch = await grove.pair()
    asked, answered = [], []

    async def respond(query):
        asked.append(query)
        return Chunk(bytes([query.offset]) * MIB)

    async def fetch(offset):
        chunk = await ash.mesh.call(birch.id, ReadBlob(Data(), offset))
        assert chunk.content == bytes([offset]) * MIB
        answered.append(len(ash.received))

    birch.respond = respond
    ash.reading = trio.Event()
    birch.mesh.send(ash.id, Load(free=1))
    async with trio.open_nursery() as nursery:
        for offset in range(64):
            nursery.start_soon(fetch, offset)
        await grove.until(lambda: len(asked) == 64)
        birch.mesh.send(ash.id, Load(free=2))
        ash.reading.set()
    assert answered.count(2) > 32
    assert ash.events == [("up", "birch")]


async def test_an_answer_too_large_for_a_frame_fails_only_its_call(grove):
    ash, birch = await grove.pair()

    async def respond(query):
        return Chunk(bytes(FRAME_BYTES_MAX))

    birch.respond = respond
    assert "over the limit" in (await ash.mesh.call(birch.id, Find("a"))).message
    assert ash.events == [("up", "birch")]


async def test_a_link_that_falls_too_far_behind_is_dropped_and_comes_back(grove, monkeypatch):
    monkeypatch.setattr(link, "QUEUE_BYTES_MAX", MIB)
    ash, birch = await grove.pair()
    for _ in range(20):
        ash.mesh.send(birch.id, Ack("e" * 100_000, 1))
    await grove.until(lambda: len(ash.events) == 3)
    assert ash.events == [("up", "birch"), ("down", birch.id), ("up", "birch")]


async def test_nodes_that_dial_each_other_at_once_keep_one_link(grove):
    nodes = grove.cluster("ash", "birch", "cedar", "elm")
    addresses = [f"127.0.0.1:{port}" for port in range(7601, 7605)]
    async with trio.open_nursery() as nursery:
        for port, node in enumerate(nodes, 7601):
            nursery.start_soon(lambda node=node, port=port: node.start(*addresses, port=port))
    await grove.converge(*nodes)
    for node in nodes:
        # A configured address is credited once its own dial has been settled, kept or not.
        await grove.until(lambda n=node: all(r.found_by == ["static"] for r in n.mesh.reports()))
    for node in nodes:
        others = [other for other in nodes if other is not node]
        assert sorted(node.events) == [("up", other.name) for other in others]
        for other in others:
            assert await node.mesh.call(other.id, Find("a")) == Done()


@pytest.mark.parametrize("restarted", ["lower id", "higher id"])
async def test_a_restarted_peer_replaces_its_stale_link(grove, monkeypatch, restarted):
    monkeypatch.setattr(link, "SILENT_TICKS_OVERDUE", 10**6)
    monkeypatch.setattr(link, "SILENT_TICKS_MAX", 10**6)
    nodes = grove.cluster("ash", "birch")
    crashed, survivor = sorted(nodes, key=lambda node: node.id, reverse=restarted == "higher id")
    async with crashed.by_hand(await survivor.start()):
        await survivor.sees(crashed)
        await crashed.start(survivor)
        await grove.until(lambda: len(survivor.events) == 2)
        assert await survivor.mesh.call(crashed.id, Find("a")) == Done()
    assert survivor.events == [("up", crashed.name)] * 2


async def test_a_silent_peer_becomes_suspect_and_then_dead(grove, quick_ticks):
    ash, birch = grove.cluster("ash", "birch")
    states = []
    async with birch.by_hand(await ash.start()):
        down = ash.peer_down
        ash.peer_down = lambda node_id: (down(node_id), states.append(ash.report(birch).state))
        await ash.sees(birch, "dead")
    assert states == ["suspect"]
    assert ash.events == [("up", "birch"), ("down", birch.id)]


async def test_a_stall_of_our_own_drops_no_link(grove, quick_ticks):
    ash, birch = await grove.pair()
    time.sleep(3 * link.SILENT_TICKS_MAX * mesh.TICK_SECONDS)  # Holds up the whole loop.
    await trio.sleep(roster.SUSPECT_TICKS * mesh.TICK_SECONDS)
    assert await ash.mesh.call(birch.id, Find("a")) == Done()
    assert ash.events == [("up", "birch")]


async def test_a_slow_listener_drops_no_link(grove, quick_ticks):
    ash, birch = await grove.pair()
    birch.reading = trio.Event()
    ash.mesh.send(birch.id, Load())
    await trio.sleep(3 * link.SILENT_TICKS_MAX * mesh.TICK_SECONDS)
    birch.reading.set()
    await grove.until(lambda: birch.received)
    assert (ash.events, birch.events) == ([("up", "birch")], [("up", "ash")])


async def test_a_node_that_stops_has_left_and_its_last_traffic_arrives(grove):
    ash, birch = await grove.pair()
    birch.mesh.send(ash.id, Load(free=7))
    await birch.stop()
    await ash.sees(birch, "left")
    assert ash.received == [Load(free=7)]
    assert not birch.alive
