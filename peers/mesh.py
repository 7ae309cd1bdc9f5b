"""This node's place in the cluster: it finds the other members and keeps one live link to each.

A node is `alive` exactly while it has an entry in `_links`, which is from `peer_up` to `peer_down`.
"""

import logging
from contextlib import suppress
from itertools import count
from typing import Protocol

import trio

from byway.files.config import Config
from byway.files.home import Home
from byway.peers.addresses import usable
from byway.peers.channel import Channel, member_context
from byway.peers.complaints import Complaints
from byway.peers.dialler import Dialler
from byway.peers.handshake import (
    HANDSHAKE_SECONDS_MAX,
    Mismatch,
    Remote,
    exchange_hellos,
    own_hello,
)
from byway.peers.identity import Identity
from byway.peers.interfaces import zones
from byway.peers.joining import receive_newcomer
from byway.peers.link import TICK_SECONDS, Handlers, Link
from byway.peers.presence import Callbacks, Presence
from byway.peers.revocations import Revocations
from byway.peers.roster import Roster
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX, Choice, Expulsions, Hello, Introductions
from byway.protocol.codec import Decoder
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.ids import short
from byway.protocol.queries import Answer, Failure, Query
from byway.protocol.requests import PeerReport, Revocation
from byway.protocol.tasks import Member
from byway.protocol.text import printable
from byway.protocol.traffic import Traffic

INTRODUCE_TICKS = 40  # Between repeats of the list of live peers, so that its hints never expire.

log = logging.getLogger(__name__)

_decode_choice = Decoder[Choice](Choice)


class Listener(Protocol):
    def peer_up(self, member: Member) -> None:
        """A new link is the live one, and has brought nothing yet. It may replace another."""

    def peer_down(self, node_id: str) -> None:
        """The node is no longer alive, or the mesh is stopping."""

    def revoked(self, node_id: str, reason: BywayError) -> None:
        """That node, which may be this one, is a member no more. Said again at each start."""

    async def traffic(self, node_id: str, batch: list[Traffic]) -> None:
        """Nothing more is read from the link until this returns, not even answers."""

    async def answer(self, node_id: str, query: Query) -> Answer:
        """Cancelled if the caller or the link goes. A BywayError becomes a Failure."""


class Mesh:
    def __init__(
        self, home: Home, identity: Identity, me: Member, config: Config, listener: Listener
    ) -> None:
        self.revocations = Revocations(home, identity)
        self._home = home
        self.identity = identity
        self._listener = listener
        self._hello = own_hello(me, [])
        self._as_server = member_context(home, server=True)
        self._as_client = member_context(home, server=False)
        self._handlers = Handlers(
            listener.traffic, listener.answer, self.call, self._introduced, self.learn, self._ended
        )
        self._complaints = complaints = Complaints(trio.current_time)
        sources = {*config.discovery, *(["static"] if config.peers else [])}
        self._roster = roster = Roster(home, identity.cluster, sources)
        self._dialler = Dialler(config, roster, complaints, self._meet_dialled)
        callbacks = Callbacks(self._greet, self._dialler.hint, self._moved)
        self._presence = Presence(identity, config, roster, complaints, callbacks)
        self._links: dict[str, Link] = {}
        self._has_news = False  # The live peers are not as they were last introduced.
        self._nursery: trio.Nursery

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._nursery:
            for node_id in self.revocations.known:
                self._expel(node_id)
            await self._nursery.start(self._presence.run)
            self._moved(set())
            self._nursery.start_soon(self._roster.keep_saved)
            self._nursery.start_soon(self._dialler.run, self._is_wanted)
            self._nursery.start_soon(self._keep_time)
            task_status.started()

    @property
    def port(self) -> int:
        return self._presence.port

    def addresses(self) -> list[str]:
        return list(self._hello.addresses)

    def reports(self) -> list[PeerReport]:
        reports = [
            peer.report(sorted(link.member.name for link in self._ways_to(node_id)))
            for node_id, peer in self._roster.peers.items()
        ]
        return sorted(reports, key=lambda report: (report.name, report.id))

    def send(self, node_id: str, traffic: Traffic) -> None:
        """Never blocks. With no live link, the traffic is dropped."""
        if link := self._links.get(node_id):
            try:
                link.send(traffic)
            except BywayError as error:
                self._complaints.say("send", f"dropped traffic for {link.member.name}: {error}")

    async def call(self, node_id: str, query: Query) -> Answer:
        if link := self._links.get(node_id):
            return await link.call(query)
        await trio.lowlevel.checkpoint()
        raise self._unreachable(node_id)

    async def call_through_others(self, node_id: str, query: Query) -> Answer:
        for link in self._ways_to(node_id):
            with suppress(Unreachable):
                answer = await link.call(query, beyond=node_id)
                if not (isinstance(answer, Failure) and answer.transient):
                    return answer
        raise self._unreachable(node_id)

    def _ways_to(self, node_id: str) -> list[Link]:
        if node_id in self._links:
            return []
        return [link for link in self._links.values() if node_id in link.reaches]

    def _unreachable(self, node_id: str) -> Unreachable:
        peer = self._roster.peers.get(node_id)
        name = peer.member.name if peer else f"node {short(node_id)}"
        return Unreachable(f"{name} cannot be reached", "see `byway peers`")

    # Revoking

    def learn(self, revocations: list[Revocation]) -> None:
        if news := self.revocations.add(revocations):
            for link in self._links.values():
                link.send(Expulsions(news))
            for revocation in news:
                log.warning("%s", self._expel(revocation.node))

    def _expel(self, node_id: str) -> str:
        verdict = self.revocations.verdict(node_id)
        assert verdict
        for gone in list(self._roster.peers) if node_id == self.identity.id else [node_id]:
            if link := self._links.pop(gone, None):
                link.dismiss(verdict)
                self._listener.peer_down(gone)
            self._roster.forget(gone)
        self._has_news = True
        self._listener.revoked(node_id, verdict)
        return printable(verdict.message)

    def _is_wanted(self, node_id: str) -> bool:
        """Whether a link to that node is both missing and allowed."""
        revoked, me = self.revocations.known, self.identity.id
        return not (node_id == me or node_id in self._links or node_id in revoked or me in revoked)

    # Finding

    def _moved(self, gone: set[str]) -> None:
        self._hello.addresses = self._presence.addresses[:ADDRESSES_MAX]
        self._dialler.moved(self._presence.addresses, zones(self._presence.interfaces))
        self._has_news = True
        for link in self._links.values():
            if link.remote.local in gone:
                link.close(Unreachable(f"this host no longer has {link.remote.local}"))

    def _introduce(self, links: list[Link]) -> None:
        live = {each: self._roster.peers[each] for each in list(self._links)[: NODES_MAX - 1]}
        nodes = {node_id: peer.addresses for node_id, peer in live.items()}
        names = {node_id: peer.member.name for node_id, peer in live.items()}
        for link in links:
            link.send(Introductions(nodes | {self.identity.id: self._hello.addresses}, names))

    def _introduced(self, link: Link, introductions: Introductions) -> None:
        own = self._presence.addresses
        for node_id, told in introductions.nodes.items():
            if node_id == link.member.id:
                addresses = link.remote.addresses(told, own)
                if addresses != self._roster.peers[node_id].addresses:
                    self._roster.move(node_id, addresses)
                    self._dialler.remember(node_id, addresses)
            elif self._is_wanted(node_id):
                addresses = [each for each in usable(told, link.remote.host) if each not in own]
                if name := introductions.names.get(node_id):
                    self._roster.hear_of(Member(node_id, name, epoch=""), addresses)
                for address in addresses:
                    self._dialler.hint("peer", node_id, address)

    # Connecting

    async def _meet_dialled(self, stream: trio.SocketStream, remote: Remote) -> str:
        return await self._meet(Channel(stream, self._as_client), remote)

    async def _greet(self, stream: trio.SocketStream, host: str) -> None:
        try:
            remote = Remote(host, stream.socket.getsockname()[0])
            await self._meet(Channel(stream, self._as_server), remote)
        except Unreachable as error:
            log.debug("a connection from %s came to nothing: %s", host, error)
        except BywayError as error:
            self._complaints.explain(f"refused a connection from {host}", error)

    async def _meet(self, channel: Channel, remote: Remote) -> str:
        """Gives the id that the other side proved. The channel is closed unless it is kept."""
        keep = False
        try:
            with trio.move_on_after(HANDSHAKE_SECONDS_MAX):
                shown = await channel.secure()
                if shown is None:
                    await receive_newcomer(channel, self._home, self.identity, self.names())
                    return ""
                hello = await exchange_hellos(
                    channel, shown, self.identity, self._hello, self.revocations, self.learn
                )
                # Word of a revocation may come while the choice is awaited.
                keep = await self._choose(channel, hello) and not self.revocations.verdict(
                    hello.member.id
                )
                if keep:
                    self._adopt(channel, hello, remote)
                return hello.member.id
            raise Unreachable("the handshake timed out")
        except Mismatch as error:
            if self._is_wanted(error.member.id):
                peer = self._roster.hear_of(error.member, remote.addresses([], []))
                peer.member.version = error.member.version
                peer.problem = f"{error.message}; {error.hint}"
            raise
        finally:
            if not keep:
                await channel.close()

    async def _choose(self, channel: Channel, hello: Hello) -> bool:
        """The node with the lower id chooses, so both keep the same one of two crossed dials."""
        if hello.member.id == self.identity.id:
            return False
        if hello.member.id < self.identity.id:
            return _decode_choice(await channel.receive()).keep
        live = self._links.get(hello.member.id)
        if live and live.healthy and live.life == hello.life:
            await channel.send(Choice(keep=False))
            return False
        return True  # With no await from here to `_adopt`, which sends the choice.

    def _adopt(self, channel: Channel, hello: Hello, remote: Remote) -> None:
        member = hello.member
        if stale := self._links.get(member.id):
            stale.close(Unreachable("a new one replaced it"))
        link = self._links[member.id] = Link(channel, hello, remote, self._handlers)
        if self.identity.id < member.id:
            link.send(Choice(keep=True))
        self._nursery.start_soon(link.run)
        addresses = remote.addresses(hello.addresses, self._presence.addresses)
        self._roster.up(member, addresses)
        self._dialler.remember(member.id, addresses)
        self._introduce([link])
        self._has_news = True  # A node that accepts no connections must hear, and dial.
        self._complaints.note(member.id, f"{member.name} is alive at {remote.host}")
        self._listener.peer_up(member)

    def _ended(self, link: Link) -> None:
        member = link.member
        if self._links.get(member.id) is link:
            del self._links[member.id]
            self._roster.down(member.id, link.left)
            self._dialler.wake()
            self._has_news = True
            if isinstance(link.ended, Malformed):
                self._complaints.explain(f"dropped the link to {member.name}", link.ended)
            else:
                self._complaints.note(member.id, f"the link to {member.name} ended: {link.ended}")
            self._listener.peer_down(member.id)

    async def _keep_time(self) -> None:
        for tick in count(1):
            await trio.sleep(TICK_SECONDS)
            for link in self._links.values():
                link.tick()
            if self._has_news or tick % INTRODUCE_TICKS == 0:
                self._has_news = False
                self._introduce(list(self._links.values()))
            if self.revocations.unsaved:
                self.revocations.save()
            self._roster.tick()
            self._dialler.wake()

    def names(self) -> dict[str, str]:
        names = {node_id: peer.member.name for node_id, peer in self._roster.peers.items()}
        return names | {self.identity.id: self.identity.name}
