"""The requests of the local socket that look after a node and its cluster, with their answers."""

from typing import Annotated, Literal

from msgspec import Meta

from byway.protocol.codec import Plain, Tagged
from byway.protocol.tasks import Count, Id, Seconds, Text

WHY_REVOKED_CHARS_MAX = 160


class Invite(Tagged):
    """Answered by an Invitation."""

    uses: Count
    expires: Seconds


class Invitation(Tagged):
    token: str


class Identify(Tagged):
    """Which node has this name, or an id that starts so? Answered by Identified."""

    text: str


class Identified(Tagged):
    node: Id
    name: Text  # Empty if it is not known.
    cluster: str


class Revocation(Plain):
    node: Id
    name: Annotated[str, Meta(max_length=63)]
    why: Annotated[str, Meta(max_length=WHY_REVOKED_CHARS_MAX)]
    signature: Annotated[bytes, Meta(max_length=64)]  # The authority's, over the rest.


class Revoke(Tagged):
    """With no signature, the daemon signs it if it can. Answered by Expelled."""

    revocation: Revocation


class Expelled(Tagged):
    already: bool
    away: list[str]  # The members that this node could not tell itself.


class Peers(Tagged):
    """Answered by a Roster, once at least this many nodes are alive."""

    alive: Count = 0


class PeerReport(Plain, omit_defaults=False):
    id: str
    name: str
    self: bool
    state: Literal["alive", "suspect", "dead", "left"]
    addresses: list[str]
    found_by: list[str]
    slots: int
    free: int
    labels: dict[str, str]
    version: str
    gpus: int = 0
    memory: int = 0  # Bytes that `--memory` may reserve.
    models: list[str] = []
    through: list[str] = []  # With no link from here: the live nodes that have one.
    problem: str = ""  # Why there can be no link, if that is known.
    drained: bool = False


class Roster(Tagged):
    peers: list[PeerReport]  # This node first, then the others by name.


class Status(Tagged):
    """Answered by a NodeReport."""


class NodeReport(Tagged, omit_defaults=False):
    id: str
    name: str
    version: str
    pid: int
    home: str
    cluster: str | None  # None for a private daemon.
    port: int | None
    started: str
    slots: int
    free: int
    running: int
    queued: int
    peers_alive: int
    disk: Literal["ok", "low", "full"]
    drained: bool = False


class Drain(Tagged):
    """Answered by a NodeReport: if told to `wait`, only when no attempt is left here."""

    drained: bool
    wait: bool = False


class Examine(Tagged):
    """Test the node and its network. Answered by Findings."""


class Finding(Plain, omit_defaults=False):
    check: str
    state: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""
    node: str = ""  # The name of the one that it is about, if it is about one.


class Findings(Tagged):
    findings: list[Finding]  # The folder's comes first.


class Reload(Tagged):
    """Read the config and the policy again. Answered by Done."""


class Shutdown(Tagged):
    """Answered by Done, and then by the end of the daemon. Tasks run on."""
