"""Where the daemon meets all this. Most nodes never borrow, and load little more than this."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from byway.daemon.bells import Bells
from byway.daemon.cluster import Cluster
from byway.daemon.core.batches import item_key
from byway.daemon.core.borrowing import demand, relies_on
from byway.daemon.engine import Engine
from byway.daemon.growth.lease import Lease, read_terms
from byway.daemon.growth.ledger import read_ledger
from byway.daemon.outputs import INHERITED_ITEM, decode_owned
from byway.daemon.settings import Settings
from byway.daemon.transfers import Transfers
from byway.files.home import Home
from byway.journal.reader import Reader
from byway.protocol import growth
from byway.protocol.errors import BywayError
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.queries import Answer
from byway.protocol.records import Row, Shelf
from byway.protocol.tasks import Member

if TYPE_CHECKING:
    from byway.daemon.growth.sponsor import Sponsor


def introduce(me: Member, home: Home) -> None:
    """Before the core starts, or it would refuse the tasks that wait for nodes to come."""
    me.prospects = read_ledger(home).prospects()
    if os.path.exists(home.lease):
        me.sponsor = read_terms(home).sponsor


class Branch:
    def __init__(
        self,
        home: Home,
        nursery: trio.Nursery,
        reader: Reader,
        engine: Engine,
        cluster: Cluster,
        transfers: Transfers,
        bells: Bells,
    ) -> None:
        self.lease: Lease | None = None
        self._home = home
        self._nursery = nursery
        self._reader = reader
        self._engine = engine
        self._cluster = cluster
        self._transfers = transfers
        self._bells = bells
        self._sponsor: Sponsor | None = None

    def take_lease(self, settings: Settings) -> None:
        """If this node is borrowed."""
        if self._engine.node.context.me.sponsor:
            terms = read_terms(self._home)
            self.lease = Lease(terms, self._engine, self._reader, self._cluster, settings)

    def start(self, shut_down: Callable[[], None]) -> None:
        if self.lease:
            self._nursery.start_soon(self.lease.run, shut_down)
        if self._cluster.mesh and os.path.exists(self._home.loans):
            self._as_sponsor()

    def _as_sponsor(self) -> "Sponsor":
        if not (mesh := self._cluster.mesh):
            raise BywayError("this node is not in a cluster", "make one with `byway init`")
        if not self._sponsor:
            from byway.daemon.growth.books import Books
            from byway.daemon.growth.sponsor import Sponsor

            parts = (self._engine, self._cluster, mesh, self._transfers, self._bells)
            books = Books(self._home, read_ledger(self._home), *parts)
            self._sponsor = Sponsor(books, self._nursery)
        return self._sponsor

    async def serve(self, request: growth.GrowthRequest, caller: str | None) -> growth.Loans:
        if caller and not isinstance(request, growth.ListLoans):
            raise BywayError("a task may not borrow or release", "do that outside any task")
        return await self._as_sponsor().answer(request)

    def answer(self, query: growth.GrowthQuery) -> Answer:
        node = self._engine.node
        match query:
            case growth.ReadDemand():
                return growth.Demand(demand(node.market, query.prospect, query.rivals))
            case growth.ReadReliance():
                return growth.Reliance(relies_on(node.context, query.node))
            case growth.ReadSettled():
                return self._settled(query.tasks)
            case growth.ReadTail() if self.lease:
                return self.lease.tail(query)
        raise BywayError(f"{node.context.me.name} is not a borrowed node")

    def _settled(self, tasks: list[str]) -> growth.Settled:
        answer, room = growth.Settled([], 0), CHUNK_BYTES
        for task in tasks:
            if room <= 0:
                break
            answer.count += 1
            if body := self._reader.row(Shelf.TASKS, task):
                owned = decode_owned(body)
                rows = {task: body}
                if owned.index is not None:
                    key = item_key(owned.definition.parent or "", owned.index)
                    rows[INHERITED_ITEM + key] = self._reader.row(Shelf.ITEMS, key) or b""
                for key, row in rows.items():
                    answer.rows.append(Row(Shelf.INHERITED, key, row, run=owned.definition.run))
                    room -= len(row)
        return answer
