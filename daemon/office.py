"""What the daemon does for a local client's requests about the node itself."""

import os
from collections.abc import Callable

from byway.daemon.bells import Bells
from byway.daemon.cluster import MEMBERSHIP, Cluster
from byway.daemon.engine import Engine
from byway.daemon.server import Client
from byway.files.home import Home
from byway.protocol.errors import BywayError
from byway.protocol.queries import Done
from byway.protocol.readable import timestamp
from byway.protocol.requests import (
    Invitation,
    Invite,
    Last,
    Located,
    NodeReport,
    PeerReport,
    Peers,
    Roster,
    Shutdown,
    Status,
)


class Office:
    def __init__(
        self,
        home: Home,
        cluster_id: str | None,
        engine: Engine,
        cluster: Cluster,
        bells: Bells,
        shut_down: Callable[[], None],
    ) -> None:
        self._home = home
        self._cluster_id = cluster_id
        self._engine = engine
        self._context = engine.node.context
        self._cluster = cluster
        self._bells = bells
        self._shut_down = shut_down

    async def __call__(
        self, client: Client, request: Last | Invite | Peers | Status | Shutdown, caller: str | None
    ) -> None:
        match request:
            case Last():
                await client.send(self._last(client.user))
            case Invite():
                await client.send(self._invite(request, caller))
            case Peers():
                while sum(peer.state == "alive" for peer in self._roster()) < request.alive:
                    await self._bells.wait(MEMBERSHIP)
                await client.send(Roster(self._roster()))
            case Status():
                await client.send(self._status())
            case Shutdown():
                await client.send(Done())
                self._shut_down()

    def _last(self, user: str) -> Located:
        if match := self._context.tables.latest.get(user):
            return Located(match)
        raise BywayError(
            f"{user} has delegated nothing on {self._context.me.name}, so there is no `last`",
            "give an id from `byway ps --all`",
        )

    def _invite(self, request: Invite, caller: str | None) -> Invitation:
        if caller:
            raise BywayError("a task may not invite", "run `byway invite` outside any task")
        if not (mesh := self._cluster.mesh):
            raise BywayError("this node is not in a cluster", "make one with `byway init`")
        from byway.peers.invitations import invite

        return Invitation(invite(self._home, mesh.addresses(), request.uses, request.expires))

    def _roster(self) -> list[PeerReport]:
        me, mesh, market = self._context.me, self._cluster.mesh, self._engine.node.market
        others = mesh.reports() if mesh else []
        for peer in others:
            peer.free = market.heard[peer.id].free if peer.id in market.heard else 0
            if member := self._context.tables.members.open.get(peer.id):
                peer.gpus, peer.memory = member.gpus, member.memory
        this = PeerReport(
            id=me.id,
            name=me.name,
            self=True,
            state="alive",
            addresses=mesh.addresses() if mesh else [],
            found_by=[],
            slots=me.slots,
            free=market.own_load(me.id).free,
            labels=me.labels,
            gpus=me.gpus,
            memory=me.memory,
            version=me.version,
        )
        return [this, *others]

    def _status(self) -> NodeReport:
        me, mesh, market = self._context.me, self._cluster.mesh, self._engine.node.market
        return NodeReport(
            id=me.id,
            name=me.name,
            version=me.version,
            pid=os.getpid(),
            home=self._home.path,
            cluster=self._cluster_id,
            port=mesh.port if mesh else None,
            started=timestamp(self._engine.life.started),
            slots=me.slots,
            free=market.own_load(me.id).free,
            running=len(self._context.tables.attempts.open),
            queued=market.queue.size,
            peers_alive=len(self._cluster.alive),
            disk=self._engine.disk_state(),
        )
