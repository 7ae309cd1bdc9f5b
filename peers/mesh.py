"""This node's place in the cluster: it finds the other members and keeps one live link to each.

A node is `alive` exactly while it has an entry in `_links`, which is from `peer_up` to `peer_down`.
"""

import logging
from contextlib import closing, suppress
from typing import Protocol

import trio

from byway.files.config import Config
from byway.files.home import Home
from byway.peers.channel import Channel
from byway.peers.complaints import Complaints
from byway.peers.dialler import Dialler
from byway.peers.handshake import (
    Mismatch,
    Remote,
    own_hello,
)
from byway.peers.identity import Identity
from byway.peers.interfaces import zones
from byway.peers.introductions import Introducer
from byway.peers.link import TICK_SECONDS, Handlers, Link
from byway.peers.meetings import Hosts, Meetings
from byway.peers.presence import Callbacks, Presence
from byway.peers.pulse import Pulse
from byway.peers.revocations import Revocations
from byway.peers.roster import Roster
from byway.peers.survey import Outlook
from byway.peers.wire import ADDRESSES_MAX, Choice, Expulsions, Hello
from byway.protocol.codec import Decoder
from byway.protocol.crowds import stretch
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.ids import short
from byway.protocol.operating import PeerReport, Revocation
from byway.protocol.queries import Answer, Failure, Query
from byway.protocol.tasks import Member
from byway.protocol.text import printable
from byway.protocol.traffic import Traffic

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
        self.identity = identity
        self.revocations = revocations = Revocations(home, identity)
        self._config = config
        self._listener = listener
        self._links: dict[str, Link] = {}
        self._pulse = Pulse()
        self._hello = hello = own_hello(me, [])
        hello.discovery = config.discovery
        self._complaints = complaints = Complaints(trio.current_time)
        sources = {*config.discovery, *(["static"] if config.peers else [])}
        self._roster = roster = Roster(home, identity.cluster, sources)
        hosts = Hosts(self._consider, self._mismatched, self.learn, self.names, self._stretch)
        meetings = Meetings(home, identity, hello, revocations, complaints, hosts)
        self._dialler = dialler = Dialler(config, roster, complaints, meetings.dialled)
        callbacks = Callbacks(meetings.accepted, dialler.hint, self._moved, self._stretch)
        self._presence = presence = Presence(identity, config, roster, complaints, callbacks)
        self._introducer = introducer = Introducer(
            identity.id, self._links, roster, presence, dialler, self._is_wanted
        )
        self._handlers = Handlers(
            listener.traffic, listener.answer, self.call, introducer.hear, self.learn, self._ended
        )
        self._nursery: trio.Nursery

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with closing(self._dialler.tunnels):  # Last, since goodbyes go through them.
            async with trio.open_nursery() as self._nursery:
                for node_id in self.revocations.known:
                    self._expel(node_id)
                await self._nursery.start(self._presence.run)
                self._moved(set())
                self._nursery.start_soon(self._roster.keep_saved, self._stretch)
                self._nursery.start_soon(self._dialler.run, self._is_wanted, self._stretch)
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

    def outlook(self) -> Outlook:
        links = {node_id: (link.hello, link.remote.host) for node_id, link in self._links.items()}
        return Outlook(self._config, self._presence.addresses, self.reports(), links)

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
            self._introducer.changed(gone)
        self._listener.revoked(node_id, verdict)
        return printable(verdict.message)

    def _is_wanted(self, node_id: str) -> bool:
        """Whether a link to that node is both missing and allowed."""
        revoked, me = self.revocations.known, self.identity.id
        return not (node_id == me or node_id in self._links or node_id in revoked or me in revoked)

    def _stretch(self) -> int:
        """By live links, ours or a peer's: a newcomer knows the size from its first one."""
        others = (len(link.reaches) - 1 for link in self._links.values())
        return stretch(max([len(self._links), *others]))

    # Linking

    def _moved(self, gone: set[str]) -> None:
        self._hello.addresses = self._presence.addresses[:ADDRESSES_MAX]
        self._dialler.moved(self._presence.addresses, zones(self._presence.interfaces))
        self._introducer.changed(self.identity.id)
        for link in self._links.values():
            if link.remote.local in gone:
                link.close(Unreachable(f"this host no longer has {link.remote.local}"))

    def _mismatched(self, error: Mismatch, remote: Remote) -> None:
        if self._is_wanted(error.member.id):
            peer = self._roster.hear_of(error.member, remote.addresses([], []))
            peer.member.version = error.member.version
            peer.problem = f"{error.message}; {error.hint}"

    async def _consider(self, channel: Channel, hello: Hello, remote: Remote) -> bool:
        # Word of a revocation may come while the choice is awaited.
        keep = await self._choose(channel, hello) and not self.revocations.verdict(hello.member.id)
        if keep:
            self._adopt(channel, hello, remote)
        return keep

    async def _choose(self, channel: Channel, hello: Hello) -> bool:
        """The node with the lower id chooses, so both keep the same one of two crossed dials."""
        if hello.member.id == self.identity.id:
            return False
        if hello.member.id < self.identity.id:
            return _decode_choice(await channel.receive()).keep
        live = self._links.get(hello.member.id)
        if live and live.healthy and live.hello.life == hello.life:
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
        if self.revocations.known:  # Some may be newer than our hello.
            link.send(Expulsions(list(self.revocations.known.values())))
        self._nursery.start_soon(link.run)
        addresses = remote.addresses(hello.addresses, self._presence.addresses)
        self._roster.up(member, addresses)
        self._dialler.remember(member.id, addresses)
        self._pulse.greet(link, self._stretch())
        self._introducer.greet(link)
        self._complaints.note(member.id, f"{member.name} is alive at {remote.host}")
        self._listener.peer_up(member)

    def _ended(self, link: Link) -> None:
        member = link.member
        if self._links.get(member.id) is link:
            del self._links[member.id]
            self._roster.down(member.id, link.left)
            self._dialler.wake()
            self._introducer.changed(member.id)
            if isinstance(link.ended, Malformed):
                self._complaints.explain(f"dropped the link to {member.name}", link.ended)
            else:
                self._complaints.note(member.id, f"the link to {member.name} ended: {link.ended}")
            self._listener.peer_down(member.id)

    async def _keep_time(self) -> None:
        while True:
            await trio.sleep(TICK_SECONDS)
            self._introducer.tick(self._pulse.tick(self._links.values(), self._stretch()))
            if self.revocations.unsaved:
                self.revocations.save()
            self._roster.tick()
            self._dialler.wake()

    def names(self) -> dict[str, str]:
        names = {node_id: peer.member.name for node_id, peer in self._roster.peers.items()}
        return names | {self.identity.id: self.identity.name}
