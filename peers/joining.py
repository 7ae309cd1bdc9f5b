"""Both sides of `byway join`.

The newcomer has no certificate, so it shows none. It gives up its secret only to the very node
that the token names, once that has shown a certificate from the authority that the token pins.
"""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import trio
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding

from byway.files.home import Home
from byway.peers import certificates
from byway.peers.certificates import fingerprint, key_id, key_of, parse_certificate
from byway.peers.channel import Channel, newcomer_context
from byway.peers.identity import Identity, Membership, enrol, newcomer
from byway.peers.invitations import check_open, redeem
from byway.peers.roster import remember_inviter
from byway.peers.tcp import connect
from byway.peers.tokens import Token, parse_token
from byway.peers.wire import (
    Admission,
    Application,
    Credentials,
    Decision,
    Wish,
    check_protocol,
    decode_opening,
    is_numeric,
)
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.queries import Failure
from byway.protocol.tasks import Member
from byway.protocol.versions import PROTOCOL, PROTOCOL_OLDEST, RELEASE

CONNECT_SECONDS_MAX = 5.0
REPLY_SECONDS_MAX = 10.0

log = logging.getLogger(__name__)

_decode_credentials = Decoder[Credentials](Credentials)
_decode_application = Decoder[Application](Application)
_decode_wish = Decoder[Wish](Wish)
_decode_decision = Decoder[Decision](Decision)


class _Reached(NamedTuple):
    channel: Channel
    authority: x509.Certificate
    inviter: Member
    address: str


async def join(home: Home, text: str, name: str | None = None) -> Identity:
    token = parse_token(text)
    with newcomer(home, name) as me:
        channel, authority, inviter, address = await _reach_inviter(token)
        try:
            certificate = await _apply(channel, token, me)
        finally:
            await channel.close()
        named = certificates.vouched_name(certificate, authority)
        if named != me.name or key_of(certificate) != me.key.public_key():
            raise Malformed("the inviting node sent another node's certificate")
        # Where multicast is dropped, this is how the newcomer finds the cluster. The address
        # that answered first may be a link-local one that it will not always have a way to.
        addresses = [
            each for each in dict.fromkeys([address, *token.addresses]) if is_numeric(each)
        ]
        remember_inviter(home, token.cluster.hex(), inviter, addresses)
        return enrol(home, Membership(certificate, authority))


async def receive_newcomer(
    channel: Channel, home: Home, identity: Identity, known: Mapping[str, str]
) -> bool:
    """All that a connection without a certificate can do. A refusal is sent, and then raised.

    True if it is to be sent the bundle.
    """
    assert identity.membership
    authority = identity.membership.authority.public_bytes(Encoding.DER)
    await channel.send(
        Credentials(authority, protocol=PROTOCOL, oldest=PROTOCOL_OLDEST, release=RELEASE)
    )
    payload = await channel.receive()
    if secret := _decode_wish(payload).bundle:
        await trio.to_thread.run_sync(check_open, home, secret)
        return True
    application = _decode_application(payload)
    secret, name = application.secret, application.name
    key = Ed25519PublicKey.from_public_bytes(application.key)
    if not certificates.signed_by(key, application.signature, _claim(secret, name)):
        raise Malformed("an application with a wrong signature")
    try:
        certificate = await trio.to_thread.run_sync(redeem, home, secret, key, name, known)
    except BywayError as error:
        await channel.send(Failure(error.message, error.hint))
        raise
    log.info("%s (%s) joined the cluster", name, key_id(key))
    await channel.send(Admission(certificate.public_bytes(Encoding.DER)))
    return False


def _claim(secret: bytes, name: str) -> bytes:
    return encode(["join", secret, name])


async def _reach_inviter(token: Token) -> _Reached:
    """Tries all the addresses at once, since some may be on networks that this host is not."""
    reached: list[_Reached] = []
    failures: dict[str, BywayError] = {}

    async def attempt(address: str) -> None:
        try:
            reached.append(await _reach(address, token))
            nursery.cancel_scope.cancel()
        except BywayError as error:
            failures[address] = error

    async with trio.open_nursery() as nursery:
        for address in token.addresses:
            nursery.start_soon(attempt, address)
    for spare in reached[1:]:
        await spare.channel.close()
    if reached:
        return reached[0]
    causes = "; ".join(f"{address}: {failures[address]}" for address in token.addresses)
    hints = [error.hint for error in failures.values() if error.hint]
    hints.append("check that its daemon is running, and that no firewall blocks that port")
    raise Unreachable(f"cannot reach the node that made the token ({causes})", hints[0])


async def _reach(address: str, token: Token) -> _Reached:
    stream, reached = await connect(address, CONNECT_SECONDS_MAX)
    channel = Channel(stream, newcomer_context())
    try:
        with trio.move_on_after(REPLY_SECONDS_MAX):
            certificate = parse_certificate(await channel.secure() or b"")
            payload = await channel.receive()
            check_protocol(decode_opening(payload), "the inviter")
            authority = parse_certificate(_decode_credentials(payload).authority)
            inviter = _check_inviter(certificate, authority, token)
            return _Reached(channel, authority, inviter, reached)
        raise Unreachable("no answer")
    except BaseException:
        await channel.close()
        raise


def _check_inviter(
    certificate: x509.Certificate, authority: x509.Certificate, token: Token
) -> Member:
    hint = "get a new token with `byway invite`"
    if fingerprint(key_of(authority)) != token.cluster.hex():
        raise BywayError("the token is for another cluster than the one there", hint)
    name = certificates.vouched_name(certificate, authority)
    if key_id(key_of(certificate)) != token.inviter.hex():
        raise BywayError(f"{name} is there, and did not make the token", hint)
    return Member(token.inviter.hex(), name, epoch="")


async def _apply(channel: Channel, token: Token, me: Identity) -> x509.Certificate:
    key = me.key.public_key().public_bytes_raw()
    signature = me.key.sign(_claim(token.secret, me.name))
    try:
        with trio.fail_after(REPLY_SECONDS_MAX):
            await channel.send(Application(token.secret, me.name, key, signature))
            decision = _decode_decision(await channel.receive())
    except (Unreachable, trio.TooSlowError):
        raise Unreachable(
            "the inviting node did not reply", "run this again; that spends no further use"
        ) from None
    if isinstance(decision, Failure):
        raise BywayError(decision.message, decision.hint)
    return parse_certificate(decision.certificate)
