"""The authority's book of invitations, and of the names that it has given out.

A use is durable before its certificate leaves this node. Only hashes of secrets are kept, and
only this node's clock decides what has expired.
"""

import hashlib
import secrets
import threading
import time
from collections.abc import Mapping

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from byway.files.home import Home, write_durably
from byway.peers.certificates import certify_node, check_name, fingerprint, key_id
from byway.peers.identity import load_authority, load_identity
from byway.peers.revocations import read_revocations
from byway.peers.tokens import SECRET_BYTES, Token, format_token, parse_token
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX
from byway.protocol.codec import Plain
from byway.protocol.errors import BywayError
from byway.protocol.text import format_duration

INVITATIONS_MAX = 1000  # Closed ones are forgotten to make room. If all are open, `invite` fails.
USES_MAX = NODES_MAX

_ASK_AGAIN = "get a new one with `byway invite`"
_lock = threading.Lock()  # Only the daemon writes the book, but from several threads.


class _Invitation(Plain):
    uses: int
    expires: float
    used_by: list[str] = []
    void: bool = False

    def is_open(self, now: float) -> bool:
        return not self.void and now < self.expires and len(self.used_by) < self.uses


class _Book(Plain):
    invitations: dict[str, _Invitation] = {}  # By the hash of the secret, oldest first.
    names: dict[str, str] = {}  # By node id.


def invite(home: Home, addresses: list[str], uses: int, expires: float) -> str:
    """A token that admits `uses` nodes within `expires` seconds."""
    cluster = fingerprint(load_authority(home).public_key())
    if not 1 <= uses <= USES_MAX:
        raise BywayError(f"a token cannot have {uses} uses", f"give from 1 to {USES_MAX}")
    if expires <= 0:
        raise BywayError("the token would expire at once", "give a duration such as 15m")
    if not addresses:
        raise BywayError("this node has no network address", "connect it to the network")
    secret = secrets.token_bytes(SECRET_BYTES)
    with _lock:
        book = _read(home)
        now = time.time()
        if len(book.invitations) >= INVITATIONS_MAX:
            closed = [key for key, each in book.invitations.items() if not each.is_open(now)]
            if not closed:
                raise BywayError(f"{INVITATIONS_MAX} tokens are open", "use one, or let it expire")
            del book.invitations[closed[0]]
        book.invitations[_hash(secret)] = _Invitation(uses, now + expires)
        _write(home, book)
    inviter = bytes.fromhex(load_identity(home).id)
    return format_token(Token(bytes.fromhex(cluster), inviter, secret, addresses[:ADDRESSES_MAX]))


def void_invitations(home: Home) -> None:
    """For a restored folder, which cannot know what has been spent since its backup."""
    with _lock:
        book = _read(home)
        for invitation in book.invitations.values():
            invitation.void = True
        if book.invitations:
            _write(home, book)


def key_of_token(token: str) -> str:
    """What the book knows it by."""
    return _hash(parse_token(token).secret)


def admitted(home: Home) -> dict[str, str]:
    """By the key of each invitation that has been used, the first node that did."""
    return {key: each.used_by[0] for key, each in _read(home).invitations.items() if each.used_by}


def withdraw(home: Home, key: str) -> str:
    """Leave it no use. Gives the first node that it admitted, if any."""
    with _lock:
        book = _read(home)
        if not (invitation := book.invitations.get(key)):
            return ""
        invitation.uses = 0
        _write(home, book)
    return invitation.used_by[0] if invitation.used_by else ""


def check_open(home: Home, secret: bytes) -> None:
    invitation = _read(home).invitations.get(_hash(secret))
    if not (invitation and invitation.is_open(time.time())):
        raise BywayError("it has no open invitation")


def names_given(home: Home) -> dict[str, str]:
    """By node id."""
    return _read(home).names


def redeem(
    home: Home, secret: bytes, key: Ed25519PublicKey, name: str, known: Mapping[str, str]
) -> x509.Certificate:
    """Certify a newcomer. `known` gives names by id, for members that the book may lack."""
    node = key_id(key)
    with _lock:
        book = _read(home)
        invitation = book.invitations.get(_hash(secret))
        if invitation is None:
            raise BywayError("the token is wrong: the cluster has no such invitation", _ASK_AGAIN)
        _check_usable(invitation, node)
        check_name(name)
        revoked = read_revocations(home)
        if node in revoked:
            raise BywayError("this key has been revoked", "join with a new BYWAY_HOME")
        for holder, taken in {**book.names, **known}.items():
            if holder != node and holder not in revoked and taken.lower() == name.lower():
                raise BywayError(
                    f"another node of the cluster is already called {taken}",
                    "join with `--name NAME`; the token has not been spent",
                )
        certificate = certify_node(load_authority(home), key, name)
        if node not in invitation.used_by:
            invitation.used_by.append(node)
        book.names[node] = name
        _write(home, book)
    return certificate


def _check_usable(invitation: _Invitation, node: str) -> None:
    if invitation.void:
        raise BywayError("the token is void: its node was restored from a backup", _ASK_AGAIN)
    if not invitation.uses:
        raise BywayError("the token was for a job that has been given up", _ASK_AGAIN)
    # A node whose reply was lost comes again with the same key.
    if node not in invitation.used_by and len(invitation.used_by) >= invitation.uses:
        times = "once" if invitation.uses == 1 else f"{invitation.uses} times"
        raise BywayError(f"the token is spent: it has already been used {times}", _ASK_AGAIN)
    if (late := time.time() - invitation.expires) >= 0:
        raise BywayError(f"the token expired {format_duration(late)} ago", _ASK_AGAIN)


def _hash(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def _read(home: Home) -> _Book:
    try:
        with open(home.invitations, "rb") as file:
            return msgspec.json.decode(file.read(), type=_Book)
    except FileNotFoundError:
        return _Book()
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BywayError(
            f"the inviting node cannot read {home.invitations}: {error}",
            "remove that file there, which voids all tokens",
        ) from None


def _write(home: Home, book: _Book) -> None:
    try:
        write_durably(home.invitations, msgspec.json.encode(book) + b"\n")
    except OSError as error:
        raise BywayError(
            f"the inviting node cannot write {home.invitations}: {error.strerror}",
            "fix that and retry",
        ) from None
