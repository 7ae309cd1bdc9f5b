"""Who a node is: its key, and the certificates that make it a member.

A key is never replaced. The node's certificate is written last, so a folder is in a cluster
wholly or not at all.
"""

import fcntl
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from byway.files.home import Home, write_durably
from byway.peers import certificates
from byway.peers.certificates import fingerprint, key_id, key_of
from byway.protocol.errors import BywayError, Malformed

PEM_BYTES_MAX = 16 << 10  # No more of a key or a certificate is read.
_RESTORE = "restore it from a backup, or join again with a new BYWAY_HOME"


class Membership(NamedTuple):
    certificate: x509.Certificate
    authority: x509.Certificate


class Identity(NamedTuple):
    id: str
    name: str
    key: Ed25519PrivateKey
    membership: Membership | None = None

    @property
    def cluster(self) -> str | None:
        """The authority's fingerprint. None for a private node."""
        return fingerprint(key_of(self.membership.authority)) if self.membership else None


def load_identity(home: Home) -> Identity:
    home.prepare()
    if not home.in_cluster:
        key = _ensure_key(home.key)
        return Identity(key_id(key.public_key()), _host_name(), key)
    key = _read_key(home.key)
    certificate = _read_certificate(home.certificate)
    authority = _read_certificate(home.authority_certificate)
    try:
        name = certificates.vouched_name(certificate, authority)
        if key_of(certificate) != key.public_key():
            raise Malformed(f"a certificate for another key than {home.key}")
    except Malformed as error:
        raise BywayError(f"{home.certificate} is {error.message}", _RESTORE) from None
    return Identity(key_id(key.public_key()), name, key, Membership(certificate, authority))


def load_authority(home: Home) -> Ed25519PrivateKey:
    """The key that admits nodes to this folder's cluster."""
    cluster = load_identity(home).cluster
    if cluster is None:
        raise BywayError("this node is not in a cluster", "make one with `byway init`")
    if os.path.exists(home.authority_key):
        key = _read_key(home.authority_key)
        if fingerprint(key.public_key()) == cluster:
            return key
    raise BywayError(
        "this node does not hold the cluster's authority",
        "run `byway invite` on the node where `byway init` was run",
    )


def found_cluster(home: Home, name: str | None = None) -> Identity:
    """Make an authority, with this node as its first member."""
    with newcomer(home, name) as me:
        authority = _ensure_key(home.authority_key)
        certificate = certificates.certify_node(authority, me.key.public_key(), me.name)
        return enrol(home, Membership(certificate, certificates.certify_authority(authority)))


@contextmanager
def newcomer(home: Home, name: str | None) -> Iterator[Identity]:
    """A node that is in no cluster yet. Another init or join waits for this one to end."""
    home.prepare()
    with _locked(home.format):
        me = load_identity(home)
        if me.cluster:
            raise BywayError(
                f"{home.path} is already in a cluster, as {me.name}",
                "start it with `byway up`, or set BYWAY_HOME to a new folder for another node",
            )
        yield me if name is None else me._replace(name=certificates.check_name(name))


def enrol(home: Home, membership: Membership) -> Identity:
    pem = serialization.Encoding.PEM
    _write(home.authority_certificate, membership.authority.public_bytes(pem), 0o644)
    _write(home.certificate, membership.certificate.public_bytes(pem), 0o644)
    return load_identity(home)


def _host_name() -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", os.uname().nodename.partition(".")[0])
    return name.strip("_-")[: certificates.NAME_CHARS_MAX] or "node"


@contextmanager
def _locked(path: str) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _ensure_key(path: str) -> Ed25519PrivateKey:
    with _locked(os.path.dirname(path)):
        if not os.path.lexists(path):
            pem = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            _write(path, pem, 0o600)
    return _read_key(path)


def _read_key(path: str) -> Ed25519PrivateKey:
    pem = _read(path)
    if os.stat(path).st_mode & 0o077:
        raise BywayError(f"{path} is open to other users", f"run `chmod 600 {shlex.quote(path)}`")
    try:
        key = serialization.load_pem_private_key(pem, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise BywayError(f"{path} is not an Ed25519 key", _RESTORE)
    return key


def _read_certificate(path: str) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(_read(path))
    except (ValueError, x509.InvalidVersion):
        raise BywayError(f"{path} is not a certificate", _RESTORE) from None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(PEM_BYTES_MAX)
    except OSError as error:
        hint = "run as the user who owns it" if isinstance(error, PermissionError) else _RESTORE
        raise BywayError(f"cannot read {path}: {error.strerror}", hint) from None


def _write(path: str, content: bytes, mode: int) -> None:
    try:
        write_durably(path, content, mode)
    except OSError as error:
        raise BywayError(f"cannot write {path}: {error.strerror}", "fix that and retry") from None
