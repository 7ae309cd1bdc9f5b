"""Framing and decoding: any bytes give messages or `Malformed`, in bounded memory."""

import random
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from byway.peers.wire import Call, Introductions, LinkFrame, Return
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import Malformed
from byway.protocol.frames import HEADER_BYTES, Deframer, frame
from byway.protocol.messages import Offer
from byway.protocol.queries import Chunk, Find
from byway.protocol.tasks import Spec, Task
from byway.protocol.traffic import Ack, Envelope, Load

seeded = settings(derandomize=True, deadline=None, database=None)
decode = Decoder(LinkFrame)

ID = "0123456789abcdef01234567"
OFFER = Offer(run=ID, task=ID, definition=Task(ID, ID, ID, Spec([b"ls"], env={"A": b"\xff"})))
SAMPLES = [
    Envelope("epochs", 1, "record", OFFER),
    Load(free=3, full=["lane"]),
    Call(7, Find("abc")),
    Return(7, Chunk(b"\0" * 40)),
    Introductions({ID: ["192.0.2.7:7477"]}),
]

values = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@seeded
@given(st.lists(st.binary(max_size=300)), st.lists(st.integers(0, 2000)))
def test_payloads_survive_any_cutting_of_the_stream(payloads, cuts):
    stream = b"".join(map(frame, payloads))
    deframer = Deframer()
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert [payload for piece in pieces for payload in deframer.feed(piece)] == payloads
    assert not deframer.mid_frame


@seeded
@given(st.binary(max_size=100), st.data())
def test_a_truncated_frame_gives_nothing(payload, data):
    whole = frame(payload)
    deframer = Deframer()
    assert deframer.feed(whole[: data.draw(st.integers(1, len(whole) - 1))]) == []
    assert deframer.mid_frame


@seeded
@given(st.integers(101, 2**32 - 1))
def test_an_oversized_frame_is_refused_by_its_header_alone(size):
    deframer = Deframer(100)
    assert deframer.feed(frame(bytes(100))) == [bytes(100)]
    with pytest.raises(Malformed, match="over the limit"):
        deframer.feed(size.to_bytes(HEADER_BYTES, "big"))


@pytest.mark.parametrize("message", SAMPLES)
def test_a_message_reads_back(message):
    assert decode(encode(message)) == message


@seeded
@given(values)
def test_an_unknown_field_is_skipped(value):
    assert decode(encode({"new": value, "kind": "ack", "epochs": "e", "number": 1})) == Ack("e", 1)


@seeded
@given(values)
def test_a_field_holds_only_what_its_type_allows(value):
    payload = encode({"kind": "ack", "epochs": "e", "number": value})
    if isinstance(value, int) and 0 <= value <= 1 << 62:
        assert decode(payload).number == value
    else:
        with pytest.raises(Malformed):
            decode(payload)


@pytest.mark.parametrize(
    "field",
    [b"\xa1x" + b"\x91" * 1_000_000, b"\xa4full\xdd\xff\xff\xff\xff", b"\xa4full\x91\xa1\xff"],
    ids=["nested without end", "a vast list promised", "not UTF-8"],
)
def test_a_hostile_shape_is_malformed(field):
    with pytest.raises(Malformed):
        decode(b"\x82\xa4kind\xa4load" + field)


def test_a_mutated_stream_gives_messages_or_malformed():
    dice = random.Random(1)
    stream = b"".join(frame(encode(message)) for message in SAMPLES)
    decoded = 0
    for _ in range(20_000):
        data = bytearray(stream)
        for _ in range(dice.randint(1, 4)):
            data[dice.randrange(len(data))] = dice.randrange(256)
        with suppress(Malformed):
            for payload in Deframer(1000).feed(data):
                assert isinstance(decode(payload), LinkFrame)
                decoded += 1
    assert 0 < decoded < 20_000 * len(SAMPLES)
