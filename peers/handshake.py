"""The hellos that open a link, held against the certificate that TLS has verified."""

import secrets
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from byway.peers import certificates
from byway.peers.addresses import ip_of, is_link_local, usable
from byway.peers.certificates import key_id, key_of
from byway.peers.channel import Channel
from byway.peers.identity import Identity
from byway.peers.revocations import Revocations
from byway.peers.tunnels import is_tunnel
from byway.peers.wire import (
    ADDRESSES_MAX,
    Hello,
    Opening,
    OtherProtocol,
    check_protocol,
    decode_opening,
)
from byway.protocol.codec import Decoder
from byway.protocol.errors import Malformed
from byway.protocol.limits import FRAME_BYTES_MAX
from byway.protocol.operating import Revocation
from byway.protocol.tasks import Member
from byway.protocol.versions import PROTOCOL, PROTOCOL_OLDEST, RELEASE

HANDSHAKE_SECONDS_MAX = 5.0  # From connecting to a live link, or to the end of a join.

_decode_hello = Decoder[Hello](Hello)


class Remote(NamedTuple):
    """The other end of a connection."""

    host: str  # Its IP address, or else the tunnel that leads to it.
    local: str = ""  # The IP address of this end.
    dialled: str | None = None  # The numeric HOST:PORT, if it was we who connected.

    @property
    def is_tunnel(self) -> bool:
        return is_tunnel(self.host)

    def addresses(self, told: list[str], own: list[str]) -> list[str]:
        """Where the node listens, with what is known to work first."""
        found = [*filter(None, [self.dialled]), *usable(told, self.host)]
        found = [address for address in dict.fromkeys(found) if address not in own]
        found.sort(key=lambda address: ip_of(address) != self.host)
        return sorted(found[:ADDRESSES_MAX], key=lambda address: is_link_local(ip_of(address)))


class Mismatch(OtherProtocol):
    """With a node that has proved who it is."""

    def __init__(self, error: OtherProtocol, member: Member) -> None:
        super().__init__(error.message, error.hint)
        self.member = member


def own_hello(me: Member, addresses: list[str]) -> Hello:
    life = secrets.token_hex(8)
    return Hello(me, life, addresses, protocol=PROTOCOL, oldest=PROTOCOL_OLDEST, release=RELEASE)


async def exchange_hellos(
    channel: Channel,
    shown: bytes,
    identity: Identity,
    own: Hello,
    revocations: Revocations,
    learn: Callable[[list[Revocation]], object],
) -> Hello:
    """The other side's hello, which agrees with the certificate that it has `shown`.

    Its `protocol` is the one that both will speak. Revocations are given to `learn` even if there
    can be no link.
    """
    assert identity.membership
    certificate = certificates.parse_certificate(shown)
    name = certificates.vouched_name(certificate, identity.membership.authority)
    node_id = key_id(key_of(certificate))
    channel.allow_frames(FRAME_BYTES_MAX)
    if (revocation := revocations.known.get(node_id)) and (verdict := revocations.verdict(node_id)):
        # It is told why, and nothing else.
        await channel.send(Opening(protocol=PROTOCOL, release=RELEASE, revocations=[revocation]))
        await channel.receive()  # To close with its hello unread would reset the connection.
        raise verdict
    await channel.send(replace(own, time=time.time(), revocations=list(revocations.known.values())))
    payload = await channel.receive()
    opening = decode_opening(payload)
    learn(opening.revocations)
    if verdict := revocations.verdict(node_id):
        raise verdict
    try:
        agreed = check_protocol(opening, name)
    except OtherProtocol as error:
        raise Mismatch(error, Member(node_id, name, epoch="", version=opening.release)) from None
    hello = _decode_hello(payload)
    hello.protocol, hello.ahead = agreed, hello.time - time.time()
    if hello.member.id != node_id:
        raise Malformed(f"{name} gave an id that is not its key's")
    if hello.member.name != name:
        raise Malformed(f"{name} gave a name that is not its certificate's")
    if node_id == identity.id and hello.life != own.life and not (hello.probe or own.probe):
        raise Malformed("it has this node's own key; give each node its own folder and join")
    return hello
