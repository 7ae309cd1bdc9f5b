"""The nodes that the authority has expelled, kept in `revoked.json`.

The list only grows, and each entry carries the authority's signature, so any member may pass one
on and the order does not matter.
"""

import logging

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from byway.files.home import Home, write_durably
from byway.peers.certificates import key_of, signed_by
from byway.peers.identity import Identity
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError, Malformed
from byway.protocol.ids import short
from byway.protocol.operating import Revocation

REVOCATIONS_MAX = 4096  # All must fit one frame. At the limit, `revoke` refuses.

log = logging.getLogger(__name__)


class Revoked(BywayError):
    """One end of a connection is no longer a member."""


def sign_revocation(authority: Ed25519PrivateKey, node: str, name: str, why: str) -> Revocation:
    return Revocation(node, name, why, authority.sign(_statement(node, name, why)))


def _statement(node: str, name: str, why: str) -> bytes:
    return encode(["revoke", node, name, why])


def _path(home: Home) -> str:
    return f"{home.path}/revoked.json"


def read_revocations(home: Home) -> dict[str, Revocation]:
    try:
        with open(_path(home), "rb") as file:
            saved = msgspec.json.decode(file.read(), type=list[Revocation])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        # To go on without it would let those nodes back in.
        raise BywayError(
            f"cannot read {_path(home)}: {error}",
            "copy it from another member, or remove it if one of them is up to tell this one again",
        ) from None
    return {revocation.node: revocation for revocation in saved}


class Revocations:
    def __init__(self, home: Home, identity: Identity) -> None:
        assert identity.membership
        self.known = read_revocations(home)
        self.unsaved = ""  # Why the file lacks some of them, while it does.
        self._path = _path(home)
        self._own_id = identity.id
        self._authority = key_of(identity.membership.authority)

    def add(self, revocations: list[Revocation]) -> list[Revocation]:
        """Gives those that were news. They hold from now on, even if they cannot be saved yet."""
        if news := self.note(revocations):
            self.save()
        return news

    def note(self, revocations: list[Revocation]) -> list[Revocation]:
        """Like `add`, but in memory only."""
        news = {each.node: each for each in revocations if each.node not in self.known}
        for each in news.values():
            statement = _statement(each.node, each.name, each.why)
            if not signed_by(self._authority, each.signature, statement):
                raise Malformed("a revocation that this cluster's authority did not sign")
        self.known |= news
        return list(news.values())

    def save(self) -> None:
        try:
            write_durably(self._path, msgspec.json.encode(list(self.known.values())) + b"\n")
            self.unsaved = ""
        except OSError as error:
            problem = f"cannot write {self._path}: {error.strerror}"
            if not self.unsaved:
                log.error("%s; trying until it works", problem)
            self.unsaved = problem

    def verdict(self, node_id: str) -> Revoked | None:
        """Why this node and that one can have no link, if either has been revoked."""
        if revocation := self.known.get(self._own_id):
            who, hint = "this node", "to come back, join again with a new BYWAY_HOME"
        elif revocation := self.known.get(node_id):
            who, hint = f"{revocation.name or 'node'} ({short(node_id)})", ""
        else:
            return None
        why = f": {revocation.why}" if revocation.why else ""
        return Revoked(f"{who} was revoked by the cluster's authority{why}", hint)
