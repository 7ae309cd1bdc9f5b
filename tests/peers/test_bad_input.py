"""Whatever is wrong with a connection costs that connection only."""

import shutil
import ssl

import msgspec
import pytest

from byway.peers import complaints, door, meetings
from byway.peers.channel import Channel, member_context, newcomer_context
from byway.peers.handshake import own_hello
from byway.peers.tcp import connect
from byway.peers.wire import Call, Choice, Credentials
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.frames import frame
from byway.protocol.queries import Done, Find
from byway.protocol.traffic import Load
from byway.protocol.versions import PROTOCOL, RELEASE


async def closed(channel):
    """What was still sent before the other side closed."""
    payloads = []
    with pytest.raises(BywayError):
        while True:
            payloads += await channel.read()
    return payloads


async def dial(node):
    stream, _ = await connect(node.address, 30)
    return stream


async def undisturbed(ash, birch):
    assert await birch.mesh.call(ash.id, Find("a")) == Done()
    assert birch.events == [("up", "ash")]


async def test_a_strangers_certificate_is_refused(grove, caplog):
    ash, birch = await grove.pair()
    (stranger,) = grove.cluster("stranger")
    context = member_context(stranger.home, server=False)
    context.verify_mode = ssl.CERT_NONE
    async with await dial(ash) as stream:
        channel = Channel(stream, context)
        await channel.secure()
        assert await closed(channel) == []
    await grove.until(lambda: "a certificate that is not from this cluster" in caplog.text)
    await undisturbed(ash, birch)


async def test_a_stranger_is_not_trusted_for_being_configured(grove, caplog):
    (ash,), (stranger,) = grove.cluster("ash"), grove.cluster("stranger")
    await ash.start(await stranger.start())
    await grove.until(lambda: "not from this cluster" in caplog.text)
    assert ash.mesh.reports() == stranger.mesh.reports() == []


async def test_older_tls_is_refused(grove, caplog):
    ash, birch = grove.cluster("ash", "birch")
    context = member_context(birch.home, server=False)
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_2
    async with await dial(await ash.start()) as stream:
        with pytest.raises(BywayError):
            await Channel(stream, context).secure()
    await grove.until(lambda: "TLS 1.3 failed (unsupported protocol)" in caplog.text)


async def test_without_a_certificate_one_can_only_join(grove):
    ash, birch = grove.cluster("ash", "birch")
    async with await dial(await ash.start()) as stream:
        channel = Channel(stream, newcomer_context())
        await channel.secure()
        hello, call = own_hello(birch.member, []), Call(1, Find("a"))
        await channel.write(b"".join(frame(encode(each)) for each in (hello, Choice(True), call)))
        (only,) = await closed(channel)
    assert Decoder(Credentials)(only).protocol == PROTOCOL
    assert ash.events == []


@pytest.mark.parametrize("field", ["id", "name"])
async def test_a_hello_must_agree_with_its_certificate(grove, caplog, field):
    ash, birch, cedar = grove.cluster("ash", "birch", "cedar")
    claimed = msgspec.structs.replace(birch.member, **{field: getattr(cedar, field)})
    async with birch.by_hand(await ash.start(), member=claimed) as channel:
        await closed(channel)
    await grove.until(lambda: f" {field} that is not its" in caplog.text)
    assert ash.events == []


async def test_another_protocol_is_logged_with_both_versions(grove, caplog):
    ash, birch = grove.cluster("ash", "birch")
    async with birch.by_hand(await ash.start(), hello=False) as channel:
        await channel.write(frame(encode({"protocol": 99, "release": "9.0", "member": "reshaped"})))
        await closed(channel)
    await grove.until(lambda: "birch speaks protocol 99 (Byway 9.0)" in caplog.text)
    await grove.until(lambda: f"this node speaks protocol {PROTOCOL} " in caplog.text)


async def test_a_node_that_cannot_be_linked_is_listed_with_both_versions(grove):
    ash, birch = grove.cluster("ash", "birch")
    async with birch.by_hand(await ash.start(), oldest=8, protocol=9, release="9.0"):
        await grove.until(lambda: ash.report(birch))
    report = ash.report(birch)
    assert (report.state, report.version) == ("dead", "9.0")
    assert "protocols 8 to 9 (Byway 9.0)" in report.problem
    assert report.problem.endswith(f"(Byway {RELEASE}); upgrade Byway on this node")
    await birch.start(ash)
    await ash.sees(birch)
    assert not ash.report(birch).problem


async def test_a_newer_node_that_still_speaks_our_protocol_is_linked(grove):
    ash, birch = grove.cluster("ash", "birch")
    async with birch.by_hand(await ash.start(), oldest=PROTOCOL, protocol=PROTOCOL + 5):
        await ash.sees(birch)


async def test_an_unknown_frame_query_or_answer_costs_no_link(grove):
    ash, birch = grove.cluster("ash", "birch")

    async def next_of(kind):
        while True:
            message = msgspec.msgpack.decode(await channel.receive())
            if message.get("kind") == kind:
                return message

    async def answer_oddly():
        number = (await next_of("call"))["number"]
        await channel.send({"kind": "return", "number": number, "answer": {"kind": "omen"}})

    async with birch.by_hand(await ash.start()) as channel:
        await channel.send({"kind": "gossip", "number": "of another shape"})
        await channel.send({"kind": "call", "number": 7, "query": {"kind": "foretell"}})
        returned = await next_of("return")
        assert returned["number"] == 7
        assert "'foretell' from birch (Byway 1.2.3)" in returned["answer"]["message"]
        assert RELEASE in returned["answer"]["message"]
        grove.nursery.start_soon(answer_oddly)
        assert "'omen'" in (await ash.mesh.call(birch.id, Find("a"))).message
        assert ash.events == [("up", "birch")]


async def test_unknown_fields_are_tolerated(grove):
    ash, birch = grove.cluster("ash", "birch")
    member = msgspec.to_builtins(birch.member) | {"gpus": 2}
    async with birch.by_hand(await ash.start(), member=member) as channel:
        await channel.write(frame(encode({"kind": "load", "free": 2, "mood": ["fine"]})))
        await grove.until(lambda: ash.received)
    assert ash.received == [Load(free=2)]


async def test_a_copied_key_is_named_and_makes_no_peer(grove, caplog):
    (ash,) = grove.cluster("ash")
    shutil.copytree(ash.home.path, grove.home("copy").path)
    await grove.node("copy").start(await ash.start())
    await grove.until(lambda: "it has this node's own key" in caplog.text)
    assert ash.mesh.reports() == []


@pytest.mark.parametrize(
    ("junk", "logged"),
    [
        (b"\xff\xff\xff\xff", "over the limit"),
        (frame(b""), "malformed"),
        (frame(b"\xc1"), "malformed"),
        (frame(encode({"kind": "ack", "epochs": "", "number": -1})), "malformed"),
        (frame(encode({"kind": "envelope", "message": {"kind": "\x1b[2J\n"}})), "malformed"),
        (frame(b"\x82\xa4kind\xa4load\xa1x" + b"\x91" * 200_000), "malformed"),
        (frame(encode(Call(1, Find("a")))) * 2, "repeats an open one"),
    ],
    ids=["oversized", "empty", "not msgpack", "out of range", "escapes", "nested", "call twice"],
)
async def test_a_bad_frame_ends_its_link(grove, caplog, junk, logged):
    ash, birch, cedar = grove.cluster("ash", "birch", "cedar")
    await birch.start(await ash.start())
    await grove.converge(ash, birch)
    async with cedar.by_hand(ash) as channel:
        await channel.write(junk)
        await closed(channel)
    assert ash.events[1:] == [("up", "cedar"), ("down", cedar.id)]
    (line,) = caplog.messages
    assert line.startswith("dropped the link to cedar") and logged in line and line.isprintable()
    await undisturbed(ash, birch)


async def test_a_truncated_frame_delivers_nothing(grove):
    ash, birch = grove.cluster("ash", "birch")
    async with birch.by_hand(await ash.start()) as channel:
        await ash.sees(birch)
        await channel.write(frame(encode(Load(free=1)))[:-1])
    await ash.sees(birch, "suspect")
    assert ash.received == []


async def test_a_stranger_gets_no_room_for_a_large_frame(grove, caplog):
    (ash,) = grove.cluster("ash")
    async with await dial(await ash.start()) as stream:
        channel = Channel(stream, newcomer_context())
        await channel.write((1 << 20).to_bytes(4, "big"))
        await closed(channel)
    await grove.until(lambda: "over the limit of 4096" in caplog.text)


async def test_a_silent_connection_is_closed(grove, monkeypatch):
    monkeypatch.setattr(meetings, "HANDSHAKE_SECONDS_MAX", 0.1)
    (ash,) = grove.cluster("ash")
    async with await dial(await ash.start()) as stream:
        assert await stream.receive_some() == b""


async def test_silent_connections_are_bounded_and_keep_no_member_out(grove, monkeypatch):
    monkeypatch.setattr(meetings, "HANDSHAKE_SECONDS_MAX", 3600)
    ash, birch = grove.cluster("ash", "birch")
    await ash.start()
    silent = [await dial(ash) for _ in range(door.HANDSHAKES_MAX + 50)]
    for stream in silent[:50]:
        assert await stream.receive_some() == b""
    await birch.start(ash)
    await grove.converge(ash, birch)
    for stream in silent:
        await stream.aclose()


async def test_junk_on_the_port_is_logged_once(grove, caplog):
    ash, birch = await grove.pair()
    for number in range(100):
        async with await dial(ash) as stream:
            await stream.send_all(b"GET /%d HTTP/1.1\r\n\r\n" % number)
            await Channel(stream, newcomer_context()).drain()
    assert len(caplog.messages) == 1
    await undisturbed(ash, birch)


def test_a_flood_on_one_topic_is_cut_short_and_hides_no_other(caplog):
    now = 0.0
    log = complaints.Complaints(lambda: now)
    for number in range(1000):
        log.say("junk", f"junk {number} " + "x" * 10_000)
    log.say("version", "an old node")
    assert len(caplog.messages) == complaints.LINES_MAX + 1
    assert max(map(len, caplog.messages)) < 500
    now += complaints.WINDOW_SECONDS
    log.say("junk", "more junk")
    assert caplog.messages[-2:] == ["an old node", "more junk"]
