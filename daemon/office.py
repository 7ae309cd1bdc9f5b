"""What the daemon does for a local client's requests about the node itself."""

import os
from collections.abc import Callable

import trio

from byway.daemon.bells import ATTEMPT_ENDED, Bells
from byway.daemon.cluster import MEMBERSHIP, Cluster
from byway.daemon.core.placement import usable_models
from byway.daemon.engine import Engine
from byway.daemon.growth.branch import Branch
from byway.daemon.server import Client
from byway.daemon.settings import Settings
from byway.files.home import Home
from byway.protocol.errors import BywayError
from byway.protocol.growth import Grow, GrowthRequest, ListLoans, Release
from byway.protocol.operating import (
    Drain,
    Examine,
    Findings,
    Identify,
    Invitation,
    Invite,
    NodeReport,
    PeerReport,
    Peers,
    Reload,
    Revoke,
    Roster,
    Shutdown,
    Status,
)
from byway.protocol.queries import Done
from byway.protocol.readable import timestamp
from byway.protocol.requests import Last, Located, Reply


class Office:
    def __init__(
        self,
        home: Home,
        engine: Engine,
        cluster: Cluster,
        bells: Bells,
        settings: Settings,
        branch: Branch,
        shut_down: Callable[[], None],
    ) -> None:
        self._home = home
        self._branch = branch
        self._engine = engine
        self._context = engine.node.context
        self._cluster = cluster
        self._bells = bells
        self._settings = settings
        self._shut_down = shut_down
        self._examining = trio.Lock()

    async def __call__(
        self,
        client: Client,
        request: Last
        | Invite
        | Identify
        | Revoke
        | Peers
        | Status
        | Examine
        | Drain
        | Reload
        | Shutdown
        | GrowthRequest,
        caller: str | None,
    ) -> None:
        match request:
            case Last():
                await client.send(self._last(client.user))
            case Invite():
                await client.send(self._invite(request, caller))
            case Identify() | Revoke():
                await client.send(self._revoke(request, caller))
            case Peers():
                while sum(peer.state == "alive" for peer in self.roster()) < request.alive:
                    await self._bells.wait(MEMBERSHIP)
                await client.send(Roster(self.roster()))
            case Examine():
                await client.send(await self._examine())
            case Status():
                await client.send(self.status())
            case Reload():
                if caller:
                    raise BywayError("a task may not reload", "do that outside any task")
                await self._settings.reload()
                await client.send(Done())
            case Drain():
                await client.send(await self._drain(request, caller))
            case Grow() | Release() | ListLoans():
                await client.send(await self._branch.serve(request, caller))
            case Shutdown():
                self._shut_down()
                await client.send(Done())

    async def _drain(self, request: Drain, caller: str | None) -> NodeReport:
        if caller and request.wait:
            raise BywayError("a task would wait for itself", "leave out --wait")
        await self._settings.drain(request.drained)
        self._bells.ring(ATTEMPT_ENDED)  # For whoever waits on a drain that has been called off.
        while request.wait and self._context.me.drained and self._context.tables.attempts.open:
            await self._bells.wait(ATTEMPT_ENDED)
        return self.status()

    async def _examine(self) -> Findings:
        from byway.daemon.checkup import examine

        async with self._examining:
            try:
                return Findings(await examine(self._home, self._cluster.mesh))
            except OSError as error:
                raise BywayError(f"the daemon cannot run the tests: {error}") from None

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

    def _revoke(self, request: Identify | Revoke, caller: str | None) -> Reply:
        if caller:
            raise BywayError("a task may not revoke", "run `byway revoke` outside any task")
        if not (mesh := self._cluster.mesh):
            raise BywayError("this node is not in a cluster", "make one with `byway init`")
        from byway.peers.revoking import identify, revoke

        if isinstance(request, Identify):
            return identify(self._home, mesh, request.text)
        return revoke(self._home, mesh, request)

    def roster(self) -> list[PeerReport]:
        me, mesh, market = self._context.me, self._cluster.mesh, self._engine.node.market
        others = mesh.reports() if mesh else []
        for peer in others:
            peer.free = market.heard[peer.id].free if peer.id in market.heard else 0
            if member := self._context.tables.members.open.get(peer.id):
                peer.slots, peer.gpus, peer.memory = member.slots, member.gpus, member.memory
                peer.labels, peer.drained = member.labels, member.drained
                peer.models = [model.names[0] for model in usable_models(member)]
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
            models=[model.names[0] for model in usable_models(me)],
            drained=me.drained,
            version=me.version,
        )
        if revoked := self._cluster.revocations.get(me.id):
            this.problem = f"{revoked.message}; {revoked.hint}"
        return [this, *others]

    def status(self) -> NodeReport:
        me, mesh, market = self._context.me, self._cluster.mesh, self._engine.node.market
        return NodeReport(
            id=me.id,
            name=me.name,
            version=me.version,
            pid=os.getpid(),
            home=self._home.path,
            cluster=mesh.identity.cluster if mesh else None,
            port=mesh.port if mesh else None,
            started=timestamp(self._engine.life.started),
            slots=me.slots,
            free=market.own_load(me.id).free,
            running=sum(not one.lined_up for one in self._context.tables.attempts.open.values()),
            queued=market.queue.size,
            peers_alive=len(self._cluster.alive),
            disk=self._engine.disk_state(),
            drained=me.drained,
        )
