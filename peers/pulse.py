"""Heartbeats: which links get one at each tick.

Each says when the next is due, so the two ends need not agree on how large the cluster is.
"""

import random
from collections.abc import Iterable

from byway.peers.link import Link
from byway.peers.wire import NODES_MAX, Heartbeat


def pace(stretch: int) -> int:
    """The ticks between one link's heartbeats. A node of a large cluster sends about 5 a second."""
    return min(2 * stretch - 1, NODES_MAX)


class Pulse:
    def __init__(self) -> None:
        self._ticks_left: dict[Link, int] = {}

    def greet(self, link: Link, stretch: int) -> None:
        """Links that open together take different turns."""
        self._ticks_left[link] = random.randint(1, pace(stretch))
        link.send(Heartbeat(pace(stretch)))

    def tick(self, links: Iterable[Link], stretch: int) -> list[Link]:
        """Ends the links that have been silent for too long, and gives those whose turn it was."""
        ticks = pace(stretch)
        self._ticks_left = {link: self._ticks_left[link] - 1 for link in links}
        for link in self._ticks_left:
            link.tick(ticks)
        due = [link for link, left in self._ticks_left.items() if not left]
        for link in due:
            self._ticks_left[link] = ticks
            link.send(Heartbeat(ticks))
        return due
