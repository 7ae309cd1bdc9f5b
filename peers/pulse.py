"""Heartbeats: which links get one at each tick.

Each says when the next is due, so the two ends need not agree on how large the cluster is.
"""

from collections.abc import Iterable

from byway.peers.link import Link
from byway.peers.wire import Heartbeat


class Pulse:
    def __init__(self) -> None:
        self._ticks_left: dict[Link, int] = {}
        self._greeted = 0

    def greet(self, link: Link, ticks: int) -> None:
        """Links that open together take different turns."""
        self._greeted += 1
        self._ticks_left[link] = 1 + self._greeted % ticks
        link.send(Heartbeat(ticks))

    def tick(self, links: Iterable[Link], ticks: int) -> list[Link]:
        """Gives the links whose turn it was. Their next comes in so many ticks."""
        self._ticks_left = {link: self._ticks_left[link] - 1 for link in links}
        due = [link for link, left in self._ticks_left.items() if not left]
        for link in due:
            self._ticks_left[link] = ticks
            link.send(Heartbeat(ticks))
        return due
