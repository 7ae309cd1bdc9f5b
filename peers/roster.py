"""The members that this node has met or been introduced to, kept in `peers.json` with its port.

The file is a convenience: without it, the nodes have only to be found again.
"""

import logging
from collections.abc import Callable
from typing import Annotated, Literal

import msgspec
import trio

from byway.files.config import PORT_MAX
from byway.files.home import Home, write_durably
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX, Addresses
from byway.protocol.codec import Plain
from byway.protocol.operating import PeerReport
from byway.protocol.tasks import Member

SUSPECT_TICKS = 20  # From the end of a link until its node counts as dead.
SAVE_PAUSE_SECONDS = 0.2  # Changes within this time, stretched, share one write.
SAVE_RETRY_SECONDS = 30.0

log = logging.getLogger(__name__)


class Peer(Plain):
    member: Member
    addresses: Addresses
    found_by: set[str] = set()  # First-hand sources only.
    state: Literal["alive", "suspect", "dead", "left"] = "dead"
    problem: str = ""  # Why there can be no link, if that is known.

    def report(self, through: list[str]) -> PeerReport:
        member = self.member
        return PeerReport(
            id=member.id,
            name=member.name,
            self=False,
            state=self.state,
            addresses=list(self.addresses),
            found_by=sorted(self.found_by) or ["peer"],
            slots=member.slots,
            free=0,
            labels=dict(member.labels),
            version=member.version,
            through=through,
            problem=self.problem,
        )


class _Saved(Plain):
    cluster: str | None = None
    port: Annotated[int, msgspec.Meta(ge=1, le=PORT_MAX)] | None = None
    peers: list[Peer] = []
    interfaces: list[str] = []  # The configured ones, each of which has been seen.


def remember_inviter(home: Home, cluster: str, inviter: Member, addresses: list[str]) -> None:
    roster = Roster(home, cluster, set())
    roster.hear_of(inviter, addresses[:ADDRESSES_MAX])
    roster.save()


class Roster:
    def __init__(self, home: Home, cluster: str | None, sources: set[str]) -> None:
        """`sources` are those in use now. An earlier life's others are not reported."""
        self._path = home.peers
        self._cluster = cluster
        saved = self._load()
        self.port = saved.port
        self.interfaces = saved.interfaces
        self.peers = {peer.member.id: peer for peer in saved.peers if saved.cluster == cluster}
        for peer in self.peers.values():
            peer.state = "left" if peer.state == "left" else "dead"
            peer.found_by &= sources
            peer.problem = ""
        self._suspect_ticks: dict[str, int] = {}
        self._changed = trio.Event()
        self._failing = False

    def up(self, member: Member, addresses: list[str]) -> None:
        earlier = self.peers.pop(member.id, None)
        found_by = earlier.found_by if earlier else set()
        self.peers[member.id] = Peer(member, addresses, found_by, "alive")
        self._suspect_ticks.pop(member.id, None)
        self._make_room()

    def hear_of(self, member: Member, addresses: list[str]) -> Peer:
        """Of a node that has no live link to this one."""
        peer = self.peers.setdefault(member.id, Peer(member, []))
        if addresses and addresses != peer.addresses:
            peer.addresses = addresses
            self._changed.set()
        if len(self.peers) > NODES_MAX:
            self._make_room()
        return peer

    def move(self, node_id: str, addresses: list[str]) -> None:
        self.peers[node_id].addresses = addresses
        self._changed.set()

    def forget(self, node_id: str) -> None:
        self._suspect_ticks.pop(node_id, None)
        if self.peers.pop(node_id, None):
            self._changed.set()

    def _make_room(self) -> None:
        if len(self.peers) > NODES_MAX:
            gone = (key for key, peer in self.peers.items() if peer.state in ("dead", "left"))
            self.peers.pop(next(gone, ""), None)
        self._changed.set()

    def down(self, node_id: str, left: bool) -> None:
        if left:
            self.peers[node_id].state = "left"
            self._changed.set()
        else:
            self.peers[node_id].state = "suspect"
            self._suspect_ticks[node_id] = 0

    def credit(self, node_id: str, sources: set[str]) -> None:
        found_by = self.peers[node_id].found_by
        if not sources <= found_by:
            found_by |= sources
            self._changed.set()

    def keep(self, port: int | None, interfaces: list[str]) -> None:
        if (port, interfaces) != (self.port, self.interfaces):
            self.port, self.interfaces = port, interfaces
            self.save()

    def save(self) -> None:
        self._save(self._content())

    def tick(self) -> None:
        for node_id in list(self._suspect_ticks):
            self._suspect_ticks[node_id] += 1
            if self._suspect_ticks[node_id] >= SUSPECT_TICKS:
                del self._suspect_ticks[node_id]
                self.peers[node_id].state = "dead"

    async def keep_saved(self, stretch: Callable[[], int]) -> None:
        try:
            while True:
                with trio.move_on_after(SAVE_RETRY_SECONDS if self._failing else float("inf")):
                    await self._changed.wait()
                self._changed = trio.Event()
                with trio.CancelScope(shield=True):  # Or this change could miss its write.
                    await trio.to_thread.run_sync(self._save, self._content())
                await trio.sleep(min(SAVE_PAUSE_SECONDS * stretch() ** 2, SAVE_RETRY_SECONDS))
        finally:
            if self._changed.is_set():
                self.save()

    def _content(self) -> bytes:
        saved = _Saved(self._cluster, self.port, list(self.peers.values()), self.interfaces)
        return msgspec.json.encode(saved, order="deterministic") + b"\n"

    def _save(self, content: bytes) -> None:
        try:
            write_durably(self._path, content)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("cannot write %s: %s; going on without", self._path, error.strerror)
            self._failing = True

    def _load(self) -> _Saved:
        try:
            with open(self._path, "rb") as file:
                return msgspec.json.decode(file.read(), type=_Saved)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("cannot read %s: %s; peers will be found anew", self._path, error)
        return _Saved()
