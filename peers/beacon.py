"""The multicast beacon's datagram: "this member listens at this address". No I/O.

    "BYWAY" | version (1) | cluster (16) | signature (64) | msgpack {address, certificate}

The node signs all the rest, and its certificate comes along, so members share no secret. A
replayed beacon only repeats what was once true, so it needs no time or counter.
"""

from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from byway.peers import certificates
from byway.peers.certificates import fingerprint, key_id, key_of
from byway.peers.identity import Identity
from byway.peers.wire import Address
from byway.protocol.codec import Decoder, Plain, encode
from byway.protocol.errors import Malformed

BEACON_BYTES_MAX = 1200
BEACON_VERSION = 1

_MAGIC = b"BYWAY"
_SIGNATURE_BYTES = 64


class Beacon(NamedTuple):
    id: str
    address: str


class _Body(Plain):
    address: Address
    certificate: bytes


_decode = Decoder[_Body](_Body)


def beacon_header(authority: x509.Certificate) -> bytes:
    """How each beacon that this node can use starts."""
    return _MAGIC + bytes([BEACON_VERSION]) + bytes.fromhex(fingerprint(key_of(authority)))


def make_beacon(identity: Identity, address: str) -> bytes:
    assert identity.membership
    certificate, authority = identity.membership
    header = beacon_header(authority)
    body = encode(_Body(address, certificate.public_bytes(Encoding.DER)))
    return header + identity.key.sign(header + body) + body


def parse_beacon(datagram: bytes, authority: x509.Certificate) -> Beacon:
    """Raises Malformed unless a member of this authority's cluster made it."""
    header = beacon_header(authority)
    if not datagram.startswith(header) or len(datagram) > BEACON_BYTES_MAX:
        raise Malformed("not a beacon of this version and cluster")
    signed = datagram.removeprefix(header)
    signature, payload = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
    body = _decode(payload)
    certificate = certificates.parse_certificate(body.certificate)
    certificates.vouched_name(certificate, authority)
    key = key_of(certificate)
    if not certificates.signed_by(key, signature, header + payload):
        raise Malformed("a beacon with a wrong signature")
    return Beacon(key_id(key), body.address)
