"""Looks at the network afresh, for `byway doctor`: listens for others, and probes each address."""

import importlib
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import trio

from byway.files.config import DISCOVERY, Config
from byway.files.home import Home
from byway.peers.addresses import ip_of, is_loopback
from byway.peers.complaints import Complaints
from byway.peers.handshake import own_hello
from byway.peers.identity import Identity
from byway.peers.interfaces import Interface, find_interfaces, for_discovery
from byway.peers.multicast import BEACON_SECONDS, Multicast
from byway.peers.probes import Probe, Prober
from byway.peers.revocations import Revocations
from byway.peers.tunnels import is_tunnel, through
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX, Hello
from byway.protocol.ids import short
from byway.protocol.operating import PeerReport
from byway.protocol.tasks import Member

LISTEN_SECONDS_MAX = 6.0  # For those that should be heard. mDNS asks three times within this.


class Outlook(NamedTuple):
    """What the node believes: from its daemon, or else from its folder."""

    config: Config
    addresses: list[str]  # Its own.
    peers: list[PeerReport]
    links: dict[str, tuple[Hello, str]] | None  # With each one's host. None if no daemon runs.


@dataclass
class Sighting:
    """All that is known of one other node."""

    id: str
    name: str
    addresses: list[str]
    report: PeerReport | None = None
    probes: list[Probe] = field(default_factory=list)
    hello: Hello | None = None  # From a probe, or else from the live link,
    host: str = ""  # and where that came from.


class Survey:
    revocations: Revocations

    def __init__(self, home: Home, identity: Identity, outlook: Outlook) -> None:
        self.identity = identity
        self.outlook = outlook
        self.interfaces = find_interfaces(outlook.config.interfaces)
        self.heard: dict[str, dict[str, str]] = {each: {} for each in DISCOVERY}  # Id: address.
        self.configured: list[Probe] = []
        self.nodes = {
            peer.id: Sighting(peer.id, peer.name, list(peer.addresses), peer)
            for peer in outlook.peers
        }
        hello = own_hello(Member(identity.id, identity.name, ""), outlook.addresses[:ADDRESSES_MAX])
        self._prober = Prober(home, identity, hello)
        self._news = trio.Event()
        self.revocations = self._prober.revocations

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                await self._listen(nursery, for_discovery(self.interfaces))
                deadline = trio.current_time() + LISTEN_SECONDS_MAX
                await trio.sleep(BEACON_SECONDS)
                await self._probe()
                with trio.move_on_at(deadline):
                    while any(self.unheard(source) for source in self.outlook.config.discovery):
                        self._news = trio.Event()
                        await self._news.wait()
                nursery.cancel_scope.cancel()
        finally:
            self._prober.tunnels.close()

    def unheard(self, source: str) -> list[str]:
        """The nodes, this one too, that announce themselves on a network of ours in vain."""
        near = for_discovery(self.interfaces)
        expected = [self.identity.id] if near and self.outlook.links is not None else []
        expected += [
            node.id
            for node in self.nodes.values()
            if node.hello and source in node.hello.discovery and not node.hello.tunnelled
            if any(self._carries(each, node.host) for each in near)
        ]
        return [node_id for node_id in expected if node_id not in self.heard[source]]

    def _carries(self, near: Interface, host: str) -> bool:
        siblings = [each for each in self.interfaces if each.number == near.number]
        return bool(host) and any(each.is_next_to(host) for each in siblings)

    async def _listen(self, nursery: trio.Nursery, interfaces: list[Interface]) -> None:
        sources, complaints = self.outlook.config.discovery, Complaints(trio.current_time)
        for each in interfaces if "multicast" in sources else []:
            heard = partial(self._hear, "multicast")
            nursery.start_soon(Multicast(self.identity, each, None, heard, complaints).run)
        if interfaces and "mdns" in sources:
            await trio.to_thread.run_sync(importlib.import_module, "zeroconf")
            from byway.peers.mdns import Mdns

            heard = partial(self._hear, "mdns")
            nursery.start_soon(Mdns(self.identity, interfaces, None, heard, complaints).run)

    def _hear(self, source: str, node_id: str, address: str) -> bool:
        if len(self.heard[source]) < NODES_MAX:
            self.heard[source].setdefault(node_id, address)
            self._news.set()
        return False

    async def _probe(self) -> None:
        outlook, me = self.outlook, self.identity.id
        configured = await self._prober.probe_all(outlook.config.peers)
        self.configured = [configured[address] for address in outlook.config.peers]
        tunnels = [each for each in self.configured if is_tunnel(each.address) and each.hello]
        # Not those of mDNS, which anyone can make up.
        for node_id, address in self.heard["multicast"].items():
            node = self.nodes.setdefault(node_id, Sighting(node_id, short(node_id), []))
            node.addresses += [] if address in node.addresses else [address]
        for probe in self.configured:
            if member := probe.hello and probe.hello.member:
                node = self.nodes.setdefault(member.id, Sighting(member.id, member.name, []))
                node.probes.append(probe)
        for node_id in me, *self.revocations.known:
            self.nodes.pop(node_id, None)
        wanted = {}
        for node in self.nodes.values():
            node.hello, node.host = (outlook.links or {}).get(node.id, (None, ""))
            if not (node.probes or (node.hello and node.hello.tunnelled)):
                direct = [each for each in node.addresses if each not in outlook.addresses]
                far = [each for each in direct if not is_loopback(ip_of(each))]
                wanted[node.id] = direct + [a for t in tunnels for a in through(t.address, far)]
        probes = await self._prober.probe_all([a for each in wanted.values() for a in each])
        for node in self.nodes.values():
            node.probes += [probes[address] for address in wanted.get(node.id, [])]
            for probe in reversed(node.probes):
                if probe.hello and probe.hello.member.id == node.id:
                    node.name, node.hello = probe.hello.member.name, probe.hello
                    node.host = probe.reached
