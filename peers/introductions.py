"""Each node tells its peers where it listens, and whom else it has a live link to.

So one address leads to the whole cluster, and a node that accepts no connections learns whom to
dial.
"""

from collections.abc import Callable, Mapping

from byway.peers.addresses import usable
from byway.peers.dialler import Dialler
from byway.peers.link import Link
from byway.peers.presence import Presence
from byway.peers.roster import Roster
from byway.peers.tunnels import through
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX, Introductions
from byway.protocol.tasks import Member

REPEAT_TICKS = 40  # Even with no news, so that the hints never expire.


class Introducer:
    def __init__(
        self,
        own_id: str,
        links: Mapping[str, Link],
        roster: Roster,
        presence: Presence,
        dialler: Dialler,
        is_wanted: Callable[[str], bool],
    ) -> None:
        self._own_id = own_id
        self._links = links
        self._roster = roster
        self._presence = presence
        self._dialler = dialler
        self._is_wanted = is_wanted
        self._ticks_left = REPEAT_TICKS

    def changed(self) -> None:
        """All the changes within one tick are told together."""
        self._ticks_left = 0

    def tick(self) -> None:
        self._ticks_left -= 1
        if self._ticks_left <= 0:
            self._ticks_left = REPEAT_TICKS
            self.tell(list(self._links.values()))

    def tell(self, links: list[Link]) -> None:
        live = {each: self._roster.peers[each] for each in list(self._links)[: NODES_MAX - 1]}
        nodes = {node_id: peer.addresses for node_id, peer in live.items()}
        nodes[self._own_id] = self._presence.addresses[:ADDRESSES_MAX]
        names = {node_id: peer.member.name for node_id, peer in live.items()}
        for link in links:
            link.send(Introductions(nodes, names))

    def hear(self, link: Link, introductions: Introductions) -> None:
        own, remote = self._presence.addresses, link.remote
        for node_id, told in introductions.nodes.items():
            if node_id == link.member.id:
                addresses = remote.addresses(told, own)
                if addresses != self._roster.peers[node_id].addresses:
                    self._roster.move(node_id, addresses)
                    self._dialler.remember(node_id, addresses)
            elif self._is_wanted(node_id):
                addresses = [each for each in usable(told, remote.host) if each not in own]
                if name := introductions.names.get(node_id):
                    self._roster.hear_of(Member(node_id, name, epoch=""), addresses)
                for address in addresses + (through(remote.host, told) if remote.is_tunnel else []):
                    self._dialler.hint("peer", node_id, address)
