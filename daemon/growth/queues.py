"""Asking every node what its queue wants of a pool."""

from contextlib import suppress

import trio

from byway.daemon.cluster import Cluster
from byway.protocol.errors import BywayError
from byway.protocol.growth import Demand, ReadDemand

DEMAND_SECONDS = 2.0  # Between two counts. Only what both show is acted on.


async def count_queues(cluster: Cluster, query: ReadDemand) -> int:
    """A node that does not answer in time wants none."""
    slots = []

    async def ask(node: str) -> None:
        with trio.move_on_after(DEMAND_SECONDS), suppress(BywayError):
            slots.append((await cluster.ask(node, query, Demand)).slots)

    async with trio.open_nursery() as nursery:
        for node in sorted({cluster.me, *cluster.alive}):
            nursery.start_soon(ask, node)
    return sum(slots)
