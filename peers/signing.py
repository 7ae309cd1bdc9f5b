"""A cluster's authority as a file, and admitting a node with it where no daemon runs.

Everything here travels as PEM, and each reader picks its own blocks out of the text. A node's key
never leaves its folder: it sends a signing request, and gets certificates back.
"""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding

from byway.files.home import Home, write_durably
from byway.peers import certificates
from byway.peers.certificates import fingerprint, key_of
from byway.peers.identity import (
    Identity,
    Membership,
    enrol,
    load_authority,
    load_identity,
    newcomer,
)
from byway.protocol.errors import BywayError, Malformed
from byway.protocol.ids import short

T = TypeVar("T")
_UNREADABLE = (ValueError, TypeError, KeyError, x509.InvalidVersion, UnsupportedAlgorithm)


class Pem(NamedTuple):
    text: bytes
    origin: str  # What to call it in an error.

    def blocks(self, label: str, load: Callable[[bytes], T]) -> list[T]:
        """Empty if any of them is damaged."""
        pattern = f"-----BEGIN {label}-----[A-Za-z0-9+/=\\s]*-----END {label}-----".encode()
        try:
            return [load(block) for block in re.findall(pattern, self.text)]
        except _UNREADABLE:
            return []

    def is_not(self, what: str, command: str) -> BywayError:
        hint = f"give what `byway authority {command}` wrote, whole"
        if self.text.startswith(b"$ANSIBLE_VAULT"):
            hint = "it is encrypted: pipe it in from `ansible-vault view`, and give - as the file"
        return BywayError(f"{self.origin} is not {what}", hint)


class Authority(NamedTuple):
    certificate: x509.Certificate
    key: Ed25519PrivateKey

    @property
    def cluster(self) -> str:
        return fingerprint(self.key.public_key())

    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM) + _key_pem(self.key)


def new_authority() -> Authority:
    key = Ed25519PrivateKey.generate()
    return Authority(certificates.certify_authority(key), key)


def parse_authority(pem: Pem) -> Authority:
    found = pem.blocks("CERTIFICATE", x509.load_pem_x509_certificate)
    keys = pem.blocks("PRIVATE KEY", lambda block: serialization.load_pem_private_key(block, None))
    match found, keys:
        case [certificate], [Ed25519PrivateKey() as key] if _is_root_for(certificate, key):
            return Authority(certificate, key)
    raise pem.is_not("an authority's certificate and key", "export")


def export_authority(home: Home) -> Authority:
    key, membership = load_authority(home), load_identity(home).membership
    assert membership
    return Authority(membership.authority, key)


def check_authority(authority: Authority, cluster: str) -> None:
    if authority.cluster != cluster:
        raise BywayError(
            f"that is the authority of cluster {short(authority.cluster)}, "
            f"and this node is in {short(cluster)}",
            "give this cluster's, from `byway authority export`",
        )


def import_authority(home: Home, authority: Authority) -> None:
    """A running daemon reads the key for each invitation, so it needs no telling."""
    cluster = load_identity(home).cluster
    if cluster is None:
        raise BywayError(
            "this node is not in a cluster",
            "admit it first, with `byway authority request`, `sign` and `accept`",
        )
    check_authority(authority, cluster)
    write_durably(home.authority_key, _key_pem(authority.key))


def make_request(home: Home, name: str | None) -> bytes:
    with newcomer(home, name) as me:
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, me.name)])
        request = x509.CertificateSigningRequestBuilder().subject_name(subject).sign(me.key, None)
    return request.public_bytes(Encoding.PEM)


def sign_request(authority: Authority, pem: Pem) -> tuple[str, bytes]:
    """The node's name, and its certificate followed by the authority's."""
    claims = pem.blocks("CERTIFICATE REQUEST", _claim)
    if len(claims) != 1:
        raise pem.is_not("one node's signing request", "request")
    key, name = claims[0]
    chain = certificates.certify_node(authority.key, key, name), authority.certificate
    return name, b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain)


def accept_certificate(home: Home, pem: Pem) -> Identity:
    try:
        certificate, authority = pem.blocks("CERTIFICATE", x509.load_pem_x509_certificate)
        name, key = certificates.vouched_name(certificate, authority), key_of(certificate)
        key_of(authority)
    except (ValueError, Malformed):
        raise pem.is_not("a node's certificate and its authority's", "sign") from None
    with newcomer(home, name) as me:
        if key != me.key.public_key():
            raise BywayError(
                f"{pem.origin} is for another node's key ({name})",
                "sign what `byway authority request` prints on this node",
            )
        return enrol(home, Membership(certificate, authority))


def _claim(block: bytes) -> tuple[Ed25519PublicKey, str]:
    """Nothing else that a request asks for is granted."""
    request = x509.load_pem_x509_csr(block)
    key = request.public_key()
    (name,) = request.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    if not (isinstance(key, Ed25519PublicKey) and request.is_signature_valid):
        raise ValueError("not signed by its own Ed25519 key")
    return key, str(name.value)


def _is_root_for(certificate: x509.Certificate, key: Ed25519PrivateKey) -> bool:
    try:
        certificates.vouched_name(certificate, certificate)
        return key_of(certificate) == key.public_key()
    except Malformed:
        return False


def _key_pem(key: Ed25519PrivateKey) -> bytes:
    plain = serialization.NoEncryption()
    return key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, plain)
