"""The daemon's way to every node, itself included, whether or not it is in a cluster."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from byway.daemon.bells import Bells
from byway.daemon.core.events import Arrived, PeerDown, PeerRevoked, PeerUp
from byway.daemon.engine import Engine
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.queries import (
    Answer,
    Failure,
    Query,
    ReadBlob,
    ReadBlobs,
    ReadEnd,
    ReadItems,
    ReadOutput,
)
from byway.protocol.tasks import Member
from byway.protocol.traffic import Traffic

if TYPE_CHECKING:
    from byway.peers.mesh import Mesh

T = TypeVar("T")
MEMBERSHIP = "membership"  # The bell that rings when a peer comes up, or is revoked.
_INHERITED = (ReadOutput, ReadEnd, ReadItems, ReadBlob, ReadBlobs)


class Cluster:
    """Also the mesh's listener."""

    reads: Callable[[Query], Awaitable[Answer]]  # Set once wired, since reads in turn need us.

    def __init__(self, engine: Engine, bells: Bells) -> None:
        self.me = engine.life.node
        self.mesh: Mesh | None = None
        self.alive: set[str] = set()
        self.revocations: dict[str, BywayError] = {}  # By node, which may be this one.
        self._engine = engine
        self._bells = bells

    def peer_up(self, member: Member) -> None:
        self.alive.add(member.id)
        self._engine.post(PeerUp(member))
        self._bells.ring(MEMBERSHIP)

    def peer_down(self, node_id: str) -> None:
        self.alive.discard(node_id)
        self._engine.post(PeerDown(node_id))

    def revoked(self, node_id: str, reason: BywayError) -> None:
        self.revocations[node_id] = reason
        self._engine.post(PeerRevoked(node_id))
        self._bells.ring(MEMBERSHIP)

    def _check_member(self, node: str) -> None:
        """Its error is not `Unreachable`, so nothing waits for the node."""
        if reason := self.revocations.get(self.me) or self.revocations.get(node):
            raise BywayError(reason.message, reason.hint)

    async def traffic(self, node_id: str, batch: list[Traffic]) -> None:
        for item in batch:
            self._engine.post(Arrived(node_id, item))
        await self._engine.wait_for_room()

    async def answer(self, node_id: str, query: Query) -> Answer:
        return await self.reads(query)

    def send(self, node: str, traffic: Traffic) -> None:
        if self.mesh:
            self.mesh.send(node, traffic)

    async def wait_for(self, node: str) -> None:
        while node != self.me and node not in self.alive:
            self._check_member(node)
            await self._bells.wait(MEMBERSHIP)

    async def relay(self, node: str, query: Query) -> Answer:
        """With no link to the node, this goes through any peer that has one."""
        if self.mesh and node != self.me and node not in self.alive:
            with suppress(Unreachable):
                return await self.mesh.call_through_others(node, query)
        return await self._call(node, query)

    def _answerer(self, node: str, query: Query) -> str:
        """A sponsor answers for the output of a borrowed node that has left."""
        if node in self.revocations and isinstance(query, _INHERITED):
            member = self._engine.node.context.tables.members.open.get(node)
            if member and member.sponsor:
                return member.sponsor
        return node

    async def _call(self, node: str, query: Query) -> Answer:
        node = self._answerer(node, query)
        if node == self.me:
            return await self.reads(query)
        if not self.mesh or node not in self.alive:
            self._check_member(node)
            name = self._engine.node.context.name_of(node)
            raise Unreachable(f"{name} is unreachable", "see `byway peers`")
        return await self.mesh.call(node, query)

    async def ask(self, node: str, query: Query, expected: type[T]) -> T:
        answer = await self._call(node, query)
        if isinstance(answer, Failure):
            raise (Unreachable if answer.transient else BywayError)(answer.message, answer.hint)
        if not isinstance(answer, expected):
            raise Malformed(f"a node answered with an unexpected {type(answer).__name__}")
        return answer
