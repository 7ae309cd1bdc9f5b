"""This node's place in the cluster: it finds the other members and keeps one live link to each.

A node is `alive` exactly while it has an entry in `_links`, which is from `peer_up` to `peer_down`.
"""

import importlib
import logging
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Protocol

import trio

from byway.files.config import Config
from byway.files.home import Home
from byway.peers.channel import Channel, connect, member_context
from byway.peers.complaints import Complaints
from byway.peers.door import Door
from byway.peers.handshake import HANDSHAKE_SECONDS_MAX, Remote, exchange_hellos, own_hello
from byway.peers.hints import Hints, Source
from byway.peers.identity import Identity
from byway.peers.interfaces import Interface, find_interfaces, is_loopback, listen
from byway.peers.joining import receive_newcomer
from byway.peers.link import TICK_SECONDS, Handlers, Link
from byway.peers.multicast import Multicast
from byway.peers.roster import Roster
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX, Choice, Hello, Introductions
from byway.protocol.codec import Decoder
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.ids import short
from byway.protocol.queries import Answer, Query
from byway.protocol.requests import PeerReport
from byway.protocol.tasks import Member
from byway.protocol.traffic import Traffic

CONNECT_SECONDS_MAX = 1.5  # Starting afresh finds a healed path sooner than TCP's back-off does.
INTRODUCE_TICKS = 40  # Between repeats of the list of live peers, so that its hints never expire.

log = logging.getLogger(__name__)

_decode_choice = Decoder[Choice](Choice)


class Listener(Protocol):
    def peer_up(self, member: Member) -> None:
        """A new link is the live one, and has brought nothing yet. It may replace another."""

    def peer_down(self, node_id: str) -> None:
        """The node is no longer alive, or the mesh is stopping."""

    async def traffic(self, node_id: str, batch: list[Traffic]) -> None:
        """Nothing more is read from the link until this returns, not even answers."""

    async def answer(self, node_id: str, query: Query) -> Answer:
        """Cancelled if the caller or the link goes. A BywayError becomes a Failure."""


class Mesh:
    def __init__(
        self, home: Home, identity: Identity, me: Member, config: Config, listener: Listener
    ) -> None:
        self.port = 0  # Until it runs.
        self._home = home
        self._identity = identity
        self._config = config
        self._listener = listener
        self._hello = own_hello(me, [])
        self._as_server = member_context(home, server=True)
        self._as_client = member_context(home, server=False)
        self._handlers = Handlers(listener.traffic, listener.answer, self._introduced, self._ended)
        self._complaints = Complaints(trio.current_time)
        sources = {*config.discovery, *(["static"] if config.peers else [])}
        self._roster = Roster(home, identity.cluster, sources)
        self._hints = Hints(identity.id, config.peers)
        self._links: dict[str, Link] = {}
        self._may_dial = trio.Event()
        self._nursery: trio.Nursery

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        interfaces = find_interfaces(self._config.interfaces)
        with ExitStack() as stack:
            sockets = listen(self._config, interfaces, self._roster.port)
            for listening in sockets:
                stack.enter_context(listening)
            self.port = sockets[0].getsockname()[1]
            if self._config.port is None:
                self._roster.keep_port(self.port)
            addresses = dict.fromkeys(f"{interface.ip}:{self.port}" for interface in interfaces)
            self._hello.addresses = list(addresses)[:ADDRESSES_MAX]
            door = Door(self._greet, self._complaints)
            async with trio.open_nursery() as self._nursery:
                for listening in sockets:
                    self._nursery.start_soon(door.serve, listening)
                self._discover(interfaces)
                self._nursery.start_soon(self._roster.keep_saved)
                self._nursery.start_soon(self._keep_dialling)
                self._nursery.start_soon(self._keep_time)
                task_status.started()

    def addresses(self) -> list[str]:
        return list(self._hello.addresses)

    def reports(self) -> list[PeerReport]:
        reports = [peer.report() for peer in self._roster.peers.values()]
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
        peer = self._roster.peers.get(node_id)
        name = peer.member.name if peer else f"node {short(node_id)}"
        raise Unreachable(f"{name} cannot be reached", "see `byway peers`")

    # Finding

    def _discover(self, interfaces: list[Interface]) -> None:
        for node_id, peer in self._roster.peers.items():
            self._hints.remember(node_id, peer.addresses, trio.current_time())
        if "multicast" in self._config.discovery:
            heard = partial(self._hint, "multicast")
            for interface in interfaces:
                multicast = Multicast(self._identity, interface, self.port, heard, self._complaints)
                self._nursery.start_soon(multicast.run)
        if "mdns" in self._config.discovery and interfaces:
            self._nursery.start_soon(self._run_mdns, interfaces)

    async def _run_mdns(self, interfaces: list[Interface]) -> None:
        # zeroconf is slow to import, and nothing else should wait for that.
        await trio.to_thread.run_sync(importlib.import_module, "zeroconf")
        from byway.peers.mdns import Mdns

        heard = partial(self._hint, "mdns")
        await Mdns(self._identity, interfaces, self.port, heard, self._complaints).run()

    def _hint(self, source: Source, node_id: str, address: str) -> bool:
        news = self._hints.add(source, node_id, address, trio.current_time())
        if news:
            self._credit(node_id)
            self._may_dial.set()
        return news

    def _credit(self, node_id: str) -> None:
        if peer := self._roster.peers.get(node_id):
            self._roster.credit(node_id, self._hints.sources(node_id, peer.addresses))

    def _introduce(self, link: Link) -> None:
        others = [node_id for node_id in self._links if node_id != link.member.id][:NODES_MAX]
        if others:
            link.send(Introductions({each: self._roster.peers[each].addresses for each in others}))

    def _introduced(self, link: Link, introductions: Introductions) -> None:
        for node_id, addresses in introductions.nodes.items():
            for address in _usable(addresses, link.host):
                self._hint("peer", node_id, address)

    # Connecting

    async def _keep_dialling(self) -> None:
        while True:
            self._may_dial = trio.Event()
            for address in self._hints.take_due(self._links, trio.current_time()):
                self._nursery.start_soon(self._dial, address)
            await self._may_dial.wait()

    async def _dial(self, address: str) -> None:
        answered = None
        try:
            stream, reached = await connect(address, CONNECT_SECONDS_MAX)
            remote = Remote(reached.partition(":")[0], reached)
            answered = await self._meet(Channel(stream, self._as_client), remote)
        except Unreachable as error:
            if address in self._config.peers:
                self._complaints.say("dial", f"cannot reach {address}: {error}")
        except BywayError as error:
            answered = ""
            self._complain(f"gave up on {address}", error)
        self._hints.dialled(address, answered, trio.current_time())
        self._credit(answered or "")

    async def _greet(self, stream: trio.SocketStream, host: str) -> None:
        try:
            await self._meet(Channel(stream, self._as_server), Remote(host))
        except Unreachable as error:
            log.debug("a connection from %s came to nothing: %s", host, error)
        except BywayError as error:
            self._complain(f"refused a connection from {host}", error)

    async def _meet(self, channel: Channel, remote: Remote) -> str:
        """Gives the id that the other side proved. The channel is closed unless it is kept."""
        keep = False
        try:
            with trio.move_on_after(HANDSHAKE_SECONDS_MAX):
                shown = await channel.secure()
                if shown is None:
                    await receive_newcomer(channel, self._home, self._identity, self._names())
                    return ""
                hello = await exchange_hellos(channel, shown, self._identity, self._hello)
                keep = await self._choose(channel, hello)
                if keep:
                    self._adopt(channel, hello, remote)
                return hello.member.id
            raise Unreachable("the handshake timed out")
        finally:
            if not keep:
                await channel.close()

    async def _choose(self, channel: Channel, hello: Hello) -> bool:
        """The node with the lower id chooses, so both keep the same one of two crossed dials."""
        if hello.member.id == self._identity.id:
            return False
        if hello.member.id < self._identity.id:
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
        link = self._links[member.id] = Link(channel, hello, remote.host, self._handlers)
        if self._identity.id < member.id:
            link.send(Choice(keep=True))
        self._nursery.start_soon(link.run)
        addresses = _addresses(hello, remote)
        self._roster.up(member, addresses)
        self._hints.remember(member.id, addresses, trio.current_time())
        self._credit(member.id)
        self._introduce(link)
        self._complaints.note(member.id, f"{member.name} is alive at {remote.host}")
        self._listener.peer_up(member)

    def _ended(self, link: Link) -> None:
        member = link.member
        if self._links.get(member.id) is link:
            del self._links[member.id]
            self._roster.down(member.id, link.left)
            self._may_dial.set()
            if isinstance(link.ended, Malformed):
                self._complain(f"dropped the link to {member.name}", link.ended)
            else:
                self._complaints.note(member.id, f"the link to {member.name} ended: {link.ended}")
            self._listener.peer_down(member.id)

    async def _keep_time(self) -> None:
        for tick in count(1):
            await trio.sleep(TICK_SECONDS)
            for link in self._links.values():
                link.tick()
                if tick % INTRODUCE_TICKS == 0:
                    self._introduce(link)
            self._roster.tick()
            self._may_dial.set()

    def _names(self) -> dict[str, str]:
        names = {node_id: peer.member.name for node_id, peer in self._roster.peers.items()}
        return names | {self._identity.id: self._identity.name}

    def _complain(self, what: str, error: BywayError) -> None:
        hint = f"; {error.hint}" if error.hint else ""
        self._complaints.say(type(error).__name__, f"{what}: {error}{hint}")


def _usable(addresses: list[str], told_by: str) -> list[str]:
    """Another host's loopback addresses would lead back to this one."""
    return [address for address in addresses if is_loopback(told_by) or not is_loopback(address)]


def _addresses(hello: Hello, remote: Remote) -> list[str]:
    """Where a node listens, with what is known to work first."""
    told = _usable(hello.addresses, remote.host)
    told.sort(key=lambda address: address.partition(":")[0] != remote.host)
    return list(dict.fromkeys([remote.dialled, *told] if remote.dialled else told))[:ADDRESSES_MAX]
