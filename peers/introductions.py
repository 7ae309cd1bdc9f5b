"""Each node tells its peers where it listens, and whom else it has a live link to.

So one address leads to the whole cluster, and a node that accepts no connections learns whom to
dial. After a link's first introductions only news is told, and it waits for the link's heartbeat.
"""

import sys
from collections.abc import Callable, Iterable, Mapping

from byway.peers.addresses import usable
from byway.peers.dialler import Dialler
from byway.peers.link import Link
from byway.peers.presence import Presence
from byway.peers.roster import Roster
from byway.peers.tunnels import through
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX, Introductions
from byway.protocol.tasks import Member

REPEAT_TICKS = 40  # For the nodes that a peer has no link to, so that its hints never expire.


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
        self._ticks = 0
        self._untold: dict[str, set[str]] = {}  # By peer: the nodes of which there is news.

    def changed(self, node_id: str) -> None:
        """That node, which may be this one, has come, gone or moved."""
        if node_id not in self._links:
            self._untold.pop(node_id, None)
        for untold in self._untold.values():
            untold.add(node_id)

    def greet(self, link: Link) -> None:
        self.changed(link.member.id)
        self._untold[link.member.id] = set()
        self._tell(link, [self._own_id, *self._links])

    def tick(self, due: Iterable[Link]) -> None:
        """`due` are the links that are being written to anyway."""
        self._ticks += 1
        if not self._ticks % REPEAT_TICKS:
            for peer, link in self._links.items():
                self._untold[peer] |= self._links.keys() - link.reaches
        for link in due:
            if untold := self._untold[link.member.id]:
                self._tell(link, sorted(untold))
                untold.clear()

    def _tell(self, link: Link, node_ids: list[str]) -> None:
        news = Introductions({})
        for node_id in node_ids[:NODES_MAX]:
            if node_id == self._own_id:
                news.nodes[node_id] = self._presence.addresses[:ADDRESSES_MAX]
            elif node_id in self._links:
                peer = self._roster.peers[node_id]
                news.nodes[node_id], news.names[node_id] = peer.addresses, peer.member.name
            else:
                news.gone.append(node_id)
        link.send(news)

    def hear(self, link: Link, introductions: Introductions) -> None:
        link.reaches.difference_update(introductions.gone)
        if len(link.reaches) < NODES_MAX:
            link.reaches.update(map(sys.intern, introductions.nodes))  # Every link has the same.
        own, remote = self._presence.addresses, link.remote
        for node_id, told in introductions.nodes.items():
            if node_id == link.member.id:
                addresses = remote.addresses(told, own)
                if addresses != self._roster.peers[node_id].addresses:
                    self._roster.move(node_id, addresses)
                    self._dialler.remember(node_id, addresses)
                    self.changed(node_id)
            elif self._is_wanted(node_id):
                addresses = [each for each in usable(told, remote.host) if each not in own]
                if name := introductions.names.get(node_id):
                    self._roster.hear_of(Member(node_id, name, epoch=""), addresses)
                for address in addresses + (through(remote.host, told) if remote.is_tunnel else []):
                    self._dialler.hint("peer", node_id, address)
