"""Beacons and tokens: what is made is read back, and nothing else is taken for it."""

import random
import textwrap
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from byway.peers.beacon import beacon_header, make_beacon, parse_beacon
from byway.peers.certificates import certify_authority, certify_node, key_id
from byway.peers.identity import Identity, Membership
from byway.peers.tokens import PREFIX, Token, format_token, parse_token
from byway.protocol.errors import BywayError, Malformed

seeded = settings(derandomize=True, deadline=None, database=None)


def member(seed, authority_seed):
    key, authority = (
        Ed25519PrivateKey.from_private_bytes(bytes([each]) * 32) for each in (seed, authority_seed)
    )
    certificate = certify_node(authority, key.public_key(), "x" * 63)
    membership = Membership(certificate, certify_authority(authority))
    return Identity(key_id(key.public_key()), "x" * 63, key, membership)


ASH, STRANGER = member(1, 100), member(2, 200)
AUTHORITY = ASH.membership.authority
TOKEN = Token(b"c" * 16, b"i" * 12, b"s" * 16, ["192.0.2.7:7477"])

addresses = st.builds("{}:{}".format, st.ip_addresses(v=4), st.integers(1, 65535))
tokens = st.builds(
    Token, *[st.binary(max_size=16)] * 3, st.lists(addresses, min_size=1, max_size=8)
)


def mutate(original, dice):
    data = bytearray(original)
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(data) + 1)
        cut = dice.choice([0, 1, 1, 1, 1, dice.randrange(20)])
        data[at : at + cut] = dice.randbytes(dice.choice([0, 1, 1, 1, 1, cut]))
    return bytes(data)


@seeded
@given(addresses)
def test_a_beacon_gives_its_signers_id_and_address(address):
    assert parse_beacon(make_beacon(ASH, address), AUTHORITY) == (ASH.id, address)


@seeded
@given(st.sampled_from([b"", beacon_header(AUTHORITY)]), st.binary(max_size=1500))
def test_arbitrary_bytes_are_no_beacon(start, rest):
    with pytest.raises(Malformed):
        parse_beacon(start + rest, AUTHORITY)


@pytest.mark.parametrize(
    "sender",
    [
        STRANGER,
        STRANGER._replace(membership=ASH.membership),
        STRANGER._replace(membership=STRANGER.membership._replace(authority=AUTHORITY)),
    ],
    ids=["its own cluster", "a member's certificate", "our cluster's name"],
)
def test_a_stranger_cannot_make_a_beacon(sender):
    with pytest.raises(Malformed):
        parse_beacon(make_beacon(sender, "192.0.2.7:7477"), AUTHORITY)


@pytest.mark.filterwarnings("ignore:Parsed a serial number")  # Python prints it only once.
def test_no_mutation_of_a_beacon_is_accepted():
    dice = random.Random(2)
    genuine = make_beacon(ASH, "192.0.2.7:7477")
    for _ in range(10_000):
        if (datagram := mutate(genuine, dice)) != genuine:
            with pytest.raises(Malformed):
                parse_beacon(datagram, AUTHORITY)


@seeded
@given(tokens)
def test_a_token_is_one_plain_word_that_reads_back(token):
    text = format_token(token)
    assert text.isalnum() and parse_token(text) == token


@pytest.mark.parametrize(
    "carry",
    [" {}\r\n".format, '"{}"'.format, "`{}`.".format, "\ufeff{}".format, str.upper, textwrap.fill],
)
def test_a_token_survives_being_pasted(carry):
    assert parse_token(carry(format_token(TOKEN))) == TOKEN


def test_a_token_cut_anywhere_is_mangled():
    text = format_token(TOKEN)
    for end in range(len(PREFIX), len(text)):
        with pytest.raises(BywayError, match="mangled"):
            parse_token(text[:end])


@seeded
@given(st.sampled_from(["", PREFIX]), st.text())
def test_arbitrary_text_is_no_token(start, rest):
    with pytest.raises(BywayError):
        parse_token(start + rest)


def test_no_mutation_of_a_token_reads_as_another():
    dice = random.Random(3)
    genuine = format_token(TOKEN).encode()
    read = []
    for _ in range(10_000):
        with suppress(BywayError):
            read.append(parse_token(mutate(genuine, dice).decode(errors="surrogateescape")))
    assert read and all(token == TOKEN for token in read)
