"""Carrying out an order to resume, through the local daemon.

A run has one successor, whose id follows from its own. An order goes to the end of that chain,
so one that is given twice never runs the same work twice, and any step here may be repeated.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from byway.client.calls import UnknownId, call, exchange, find_task
from byway.client.connection import Connection, NoDaemon
from byway.files.home import Home
from byway.graph.locate import find_run
from byway.graph.merge import merge
from byway.graph.model import Graph
from byway.graph.resume import Need, Plan, plan_resume
from byway.graph.sources import Cluster
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.ids import ID_CHARS, resumed_id
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.operating import Peers, Roster
from byway.protocol.queries import Done, Find, Match, Matches, Pull
from byway.protocol.requests import Ask, Delegate, Located, Sow
from byway.protocol.tasks import Seed, Task


def _random_id() -> str:
    return os.urandom(ID_CHARS // 2).hex()


class ItemList(Struct):
    """What a batch was given."""

    run: str
    items: list[bytes]
    whole: bool


class Succession:
    def __init__(self, home: Home, text: str) -> None:
        self._home = home
        self._order = _random_id()
        self._earlier: list[str] = []
        run = find_run(home, text)
        while self._exists(successor := resumed_id(run)):
            self._earlier.append(run)
            run = successor
        self.latest = merge(run, [cluster := Cluster(home)])
        if self.latest.empty:
            raise UnknownId(text, [node.name for node in self.latest.nodes if not node.reached])
        self.root = _root_of(self.latest)
        self._here = call(home, Peers(), Roster).peers[0].id
        # Whoever has just answered is alive, whatever the heartbeats have had time to show.
        self._holders = cluster.holders()
        self._alive = set(self._holders.values())

    def _gather(self, run: str) -> Graph:
        return merge(run, [Cluster(self._home)])

    def _exists(self, run: str) -> bool:
        try:
            find_task(self._home, run)
        except UnknownId as unknown:
            if not unknown.unreached:
                return False
            with closing(self._gather(run)) as graph:  # Its root may be on a node that is down.
                return graph.root is not None
        return True

    def open_match(self) -> Match | None:
        """The latest run, if it resumes another and its owner is still at work on it."""
        row, root = self.latest.root, self.root
        if row and not row.state.final and root and root.resumes and root.owner in self._alive:
            return Match(root.id, root.run, root.owner)
        return None

    def plan(self, redo: Sequence[str]) -> Plan:
        redo = [find_task(self._home, text).task if text == "last" else text for text in redo]
        return plan_resume(
            self.latest, here=self._here, now=time.time(), redo=redo, earlier=self._earlier
        )

    def item_list(self) -> ItemList:
        """The list of a root that is a batch. A resumed one may have stopped before it had all of
        its predecessor's, so the search goes back for as long as each list continues the next."""
        best, root = _item_list(self.latest), self.root
        while not best.whole and root and root.resumes:
            with closing(self._gather(root.resumes)) as graph:
                earlier, root = _item_list(graph), _root_of(graph)
            if earlier.items[: len(best.items)] == best.items:
                best = earlier
            elif best.items[: len(earlier.items)] != earlier.items or earlier.whole:
                break
        return best

    def finished_match(self, plan: Plan) -> Match | None:
        """The latest run, if there is nothing to do but ask its owner for its output."""
        if plan.finished and plan.owner in self._alive:
            return Match(plan.run, plan.run, plan.owner)
        return None

    def _new_owner(self, plan: Plan) -> str:
        """An old owner that was not reached is a gap, so only --force gets to replace it."""
        return plan.owner if plan.owner in self._alive else self._here

    def fetch_blobs(self, plan: Plan) -> Plan:
        """Bring what the plan needs to the new owner. Gives the plan less what nobody has."""
        owner = self._new_owner(plan)
        missing = set()
        with Connection(self._home) as connection:
            for need in plan.needs:
                alive = [self._holders[node] for node in need.holders if node in self._holders]
                if not _pull(connection, owner, replace(need, holders=alive)):
                    missing.add(need.data.blob)
        return plan.without(missing)

    def start(self, plan: Plan) -> Match:
        owner = self._new_owner(plan)
        with Connection(self._home) as connection:
            for seeds in _portions(plan.seeds):
                exchange(connection, Sow(_random_id(), plan.run, self._order, owner, seeds), Done)
            request = Delegate(_random_id(), plan.spec, owner, plan.run, self._order)
            return exchange(connection, request, Located).match

    def overtaken(self, match: Match) -> bool:
        """Whether the owner merged this order into another, whose seeds are the ones that count."""
        with closing(self._gather(match.run)) as graph:
            root = _root_of(graph)
        return root is not None and root.order != self._order


def _root_of(graph: Graph) -> Task | None:
    return graph.root.defined() if graph.root else None


def _item_list(graph: Graph) -> ItemList:
    whole = bool(graph.root and graph.root.list_whole)
    return ItemList(graph.run, [item.raw for item in graph.items(graph.run)], whole)


def _pull(connection: Connection, owner: str, need: Need) -> bool:
    try:
        exchange(connection, Ask(owner, Pull(need.data, need.holders)), Done)
    except NoDaemon:
        raise
    except BywayError:
        # If it is the owner that has gone this raises, and the blob is not taken for lost.
        exchange(connection, Ask(owner, Find(need.data.blob[:ID_CHARS])), Matches)
        return False
    return True


def _portions(seeds: list[Seed]) -> Iterator[list[Seed]]:
    portion: list[Seed] = []
    room = CHUNK_BYTES
    for seed in seeds:
        size = len(encode(seed))
        if portion and size > room:
            yield portion
            portion, room = [], CHUNK_BYTES
        portion.append(seed)
        room -= size
    if portion:
        yield portion
