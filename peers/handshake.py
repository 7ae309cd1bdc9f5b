"""The hellos that open a link, held against the certificate that TLS has verified."""

import secrets
from typing import NamedTuple

from byway.peers import certificates
from byway.peers.certificates import key_id, key_of
from byway.peers.channel import Channel
from byway.peers.identity import Identity
from byway.peers.wire import Hello, check_protocol
from byway.protocol.codec import Decoder
from byway.protocol.errors import Malformed
from byway.protocol.limits import FRAME_BYTES_MAX
from byway.protocol.tasks import Member
from byway.protocol.versions import PROTOCOL, RELEASE

HANDSHAKE_SECONDS_MAX = 5.0  # From connecting to a live link, or to the end of a join.

_decode_hello = Decoder[Hello](Hello)


class Remote(NamedTuple):
    """The other end of a connection."""

    host: str
    dialled: str | None = None  # The numeric HOST:PORT, if it was we who connected.


def own_hello(me: Member, addresses: list[str]) -> Hello:
    return Hello(PROTOCOL, RELEASE, me, secrets.token_hex(8), addresses)


async def exchange_hellos(channel: Channel, shown: bytes, identity: Identity, own: Hello) -> Hello:
    """The other side's hello, which agrees with the certificate that it has `shown`."""
    assert identity.membership
    certificate = certificates.parse_certificate(shown)
    name = certificates.vouched_name(certificate, identity.membership.authority)
    channel.allow_frames(FRAME_BYTES_MAX)
    await channel.send(own)
    payload = await channel.receive()
    check_protocol(payload, name)
    hello = _decode_hello(payload)
    if hello.member.id != key_id(key_of(certificate)):
        raise Malformed(f"{name} gave an id that is not its key's")
    if hello.member.name != name:
        raise Malformed(f"{name} gave a name that is not its certificate's")
    if hello.member.id == identity.id and hello.life != own.life:
        raise Malformed("it has this node's own key; give each node its own folder and join")
    return hello
