"""The daemon's part of `byway revoke`: find the node that is meant, sign, and spread the word."""

from byway.files.home import Home
from byway.peers.identity import load_authority
from byway.peers.invitations import names_given
from byway.peers.mesh import Mesh
from byway.peers.revocations import REVOCATIONS_MAX, sign_revocation
from byway.protocol.errors import BywayError, Malformed
from byway.protocol.ids import ID_CHARS, is_called, short
from byway.protocol.operating import Expelled, Identified, Revoke
from byway.protocol.tasks import Member
from byway.protocol.text import clip


def identify(home: Home, mesh: Mesh, text: str) -> Identified:
    """A name stands for the member that has it now, if any, and otherwise for its last bearer."""
    revoked = {node: each.name for node, each in mesh.revocations.known.items()}
    names = names_given(home) | revoked | mesh.names()
    found = [node for node, name in names.items() if is_called(Member(node, name, ""), text)]
    found = [node for node in found if node not in revoked] or found[-1:]
    if not found and len(text) == ID_CHARS and not text.strip("0123456789abcdef"):
        found = [text]
    if not found:
        raise BywayError(
            f"no node is called {clip(text, 80)!r}",
            "see `byway peers`; for one that this node has never heard of, give its whole id",
        )
    if len(found) > 1:
        ids = ", ".join(map(short, found))
        raise BywayError(f"{len(found)} nodes are called {text!r}", f"give one of their ids: {ids}")
    return Identified(found[0], names.get(found[0], ""), mesh.identity.cluster or "")


def revoke(home: Home, mesh: Mesh, request: Revoke) -> Expelled:
    revocation, revocations = request.revocation, mesh.revocations
    node, known = revocation.node, revocation.node in revocations.known
    if verdict := revocations.verdict(""):
        raise verdict
    if node == mesh.identity.id:
        raise BywayError(
            "a node cannot revoke itself",
            "run this on another member, with `--authority FILE` from `byway authority export`",
        )
    if len(revocations.known) >= REVOCATIONS_MAX and not known:
        raise BywayError(f"{REVOCATIONS_MAX} nodes have been revoked", "make a new cluster")
    if not revocation.signature:
        try:
            authority = load_authority(home)
        except BywayError as error:
            hint = "run this where the authority is, or give it with `--authority FILE`"
            raise BywayError(error.message, hint) from None
        revocation = sign_revocation(authority, node, revocation.name, revocation.why)
    try:
        mesh.learn([revocation])
    except Malformed as error:
        raise BywayError(f"that is {error.message}", "give this cluster's authority") from None
    if revocations.unsaved:
        raise BywayError(
            f"the node is revoked, but not durably: {revocations.unsaved}",
            "fix that, and the daemon saves it by itself",
        )
    away = [report.name for report in mesh.reports() if report.state != "alive"]
    return Expelled(already=known, away=away)
