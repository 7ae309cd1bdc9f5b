"""What crosses a node's TCP port, inside TLS.

A member and a member: each sends a Hello, the one with the lower id sends a Choice, and then
either sends any LinkFrame. A newcomer and a member: Credentials, an Application, and a Decision.
A newcomer may send a Wish instead, and gets the bundle.
A probe and a member: each sends a Hello, and the member an Echo.
"""

import re
from typing import Annotated

from msgspec import Meta

from byway.protocol.codec import Decoder, Plain, Tagged
from byway.protocol.errors import Malformed
from byway.protocol.operating import Revocation
from byway.protocol.queries import Answer, Failure, Query
from byway.protocol.tasks import Count, Id, Member, Text
from byway.protocol.text import clip
from byway.protocol.traffic import Traffic
from byway.protocol.versions import PROTOCOL, PROTOCOL_OLDEST, RELEASE, agree

ADDRESSES_MAX = 8  # For each node. Further ones are not told to others.
NODES_MAX = 1024  # Beyond this, the nodes that have been gone longest are forgotten.

_ADDRESS = r"^([0-9]{1,3}(\.[0-9]{1,3}){3}|\[[0-9a-f:.]{2,45}\]):[0-9]{1,5}\Z"
Address = Annotated[str, Meta(pattern=_ADDRESS)]
Addresses = Annotated[list[Address], Meta(max_length=ADDRESSES_MAX)]


def is_numeric(address: str) -> bool:
    return bool(re.match(_ADDRESS, address))


class Opening(Plain, kw_only=True):
    """The part of a first frame that every release can read."""

    protocol: int  # The newest that the sender speaks,
    oldest: int | None = None  # and the oldest, if that is another.
    release: Text
    revocations: list[Revocation] = []


class Hello(Opening):
    member: Member
    life: Text  # New at each start, which tells a restarted node from a second connection.
    addresses: Addresses
    discovery: list[Text] = []  # How the sender announces itself.
    time: float = 0.0  # On the sender's wall clock.
    ahead: float = 0.0  # Of the receiver's, which works this out.
    tunnelled: bool = False
    probe: bool = False  # The sender wants an Echo, and no link.


class Echo(Plain):
    """How it went when the sender dialled back."""

    address: Text = ""  # Empty if there was none to dial.
    problem: Text = ""


class Choice(Plain):
    keep: bool  # False if the pair has a live link already.


class Heartbeat(Tagged):
    ticks: Annotated[int, Meta(ge=1, le=NODES_MAX)] = 1  # Until the next one.


class Goodbye(Tagged):
    """The sender is stopping on purpose."""


class Introductions(Tagged):
    """News of the sender and the nodes that it has live links to. A link's first has them all."""

    nodes: Annotated[dict[Id, Addresses], Meta(max_length=NODES_MAX)]
    names: Annotated[dict[Id, Text], Meta(max_length=NODES_MAX)] = {}
    gone: Annotated[list[Id], Meta(max_length=NODES_MAX)] = []  # It has no link to these any more.


class Expulsions(Tagged):
    """Revocations that the sender has learnt of since its Hello."""

    revocations: list[Revocation]


class Call(Tagged):
    number: Count
    query: Query


class Forward(Tagged):
    """A Call for the receiver to pass on over its own link to `node`, and no further."""

    number: Count
    query: Query
    node: Id


class Return(Tagged):
    number: Count
    answer: Answer


class Hangup(Tagged):
    """The caller no longer wants this call's answer."""

    number: Count


LinkFrame = (
    Traffic | Heartbeat | Goodbye | Introductions | Expulsions | Call | Forward | Return | Hangup
)


class Credentials(Opening):
    authority: bytes  # Its certificate, in DER.


class Wish(Plain):
    """In place of an Application, from a machine that has no Byway to apply with."""

    bundle: bytes = b""  # The secret of an open invitation, which this does not spend.


class Application(Plain):
    secret: bytes
    name: Text
    key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    signature: bytes  # By that key, so that nobody applies in another's stead.


class Admission(Tagged):
    certificate: bytes


Decision = Admission | Failure

decode_opening = Decoder[Opening](Opening)


class OtherProtocol(Malformed):
    """The other side runs a release that this one cannot work with."""


def check_protocol(opening: Opening, who: str) -> int:
    """The protocol that both sides will speak."""
    oldest = opening.protocol if opening.oldest is None else opening.oldest
    if (agreed := agree(oldest, opening.protocol)) is None:
        older = "this node" if oldest > PROTOCOL else who
        raise OtherProtocol(
            f"{who} speaks {_spoken(oldest, opening.protocol, opening.release)}, "
            f"and this node speaks {_spoken(PROTOCOL_OLDEST, PROTOCOL, RELEASE)}",
            f"upgrade Byway on {older}",
        )
    return agreed


def _spoken(oldest: int, newest: int, release: str) -> str:
    numbers = f"protocol {newest}" if oldest == newest else f"protocols {oldest} to {newest}"
    return f"{numbers} (Byway {clip(release, 32)})"
