"""Certificates: making them, and reading what they vouch for. No I/O.

They are valid at all times, since clocks on a LAN are often wrong.
"""

import hashlib
import re
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from byway.protocol.errors import BywayError, Malformed
from byway.protocol.ids import node_id
from byway.protocol.text import clip

NAME_CHARS_MAX = 63
FINGERPRINT_BYTES = 16

_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
# cryptography parses lazily, and has no one error for a certificate that makes no sense.
_UNREADABLE = (ValueError, TypeError, KeyError, x509.InvalidVersion, UnsupportedAlgorithm)


def check_name(name: str) -> str:
    if len(name) > NAME_CHARS_MAX or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise BywayError(
            f"{clip(name, 80)!r} cannot be a node's name",
            f"use up to {NAME_CHARS_MAX} of a-z, A-Z, 0-9, '.', '_' and '-', "
            "starting with a letter or a digit",
        )
    return name


def key_id(key: Ed25519PublicKey) -> str:
    return node_id(key.public_bytes_raw())


def fingerprint(authority: Ed25519PublicKey) -> str:
    """What names a cluster."""
    return hashlib.sha256(authority.public_bytes_raw()).digest()[:FINGERPRINT_BYTES].hex()


def certify_authority(authority: Ed25519PrivateKey) -> x509.Certificate:
    key = authority.public_key()
    return _certify(authority, key, _authority_name(key), may_sign=True)


def certify_node(
    authority: Ed25519PrivateKey, key: Ed25519PublicKey, name: str
) -> x509.Certificate:
    return _certify(authority, key, _common_name(check_name(name)), may_sign=False)


def parse_certificate(der: bytes) -> x509.Certificate:
    try:
        return x509.load_der_x509_certificate(der)
    except _UNREADABLE:
        raise Malformed("a certificate that cannot be read") from None


def key_of(certificate: x509.Certificate) -> Ed25519PublicKey:
    try:
        key = certificate.public_key()
    except _UNREADABLE:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise Malformed("a certificate without an Ed25519 key")
    return key


def vouched_name(certificate: x509.Certificate, authority: x509.Certificate) -> str:
    """The name that this authority gave to the certificate's key."""
    try:
        certificate.verify_directly_issued_by(authority)
        (name,) = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    except (InvalidSignature, *_UNREADABLE):
        raise Malformed("a certificate that is not from this cluster") from None
    return str(name.value)


def signed_by(key: Ed25519PublicKey, signature: bytes, content: bytes) -> bool:
    try:
        key.verify(signature, content)
    except InvalidSignature:
        return False
    return True


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _authority_name(authority: Ed25519PublicKey) -> x509.Name:
    return _common_name(f"Byway cluster {fingerprint(authority)}")  # No node's name has a space.


def _certify(
    authority: Ed25519PrivateKey, key: Ed25519PublicKey, subject: x509.Name, may_sign: bool
) -> x509.Certificate:
    issuer = authority.public_key()
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=may_sign,
        crl_sign=may_sign,
        encipher_only=False,
        decipher_only=False,
    )
    # Strict verification wants the usage and both key identifiers.
    return (
        x509.CertificateBuilder()
        .issuer_name(_authority_name(issuer))
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(_ALWAYS[0])
        .not_valid_after(_ALWAYS[1])
        .add_extension(x509.BasicConstraints(may_sign, 0 if may_sign else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer), critical=False)
        .sign(authority, None)
    )
