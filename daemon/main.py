"""Starts a daemon: opens its folder, wires its parts together, and runs until it is told to end.

Ending needs no ceremony. Everything that matters is committed, and workers carry on alone.
"""

import logging
import os
import resource
import signal
import time
from collections.abc import Callable, Mapping

import trio

from byway.daemon import folder
from byway.daemon.bells import Bells
from byway.daemon.broadcast import Broadcast
from byway.daemon.cgroups import claim_cgroup
from byway.daemon.clock import Clock
from byway.daemon.cluster import Cluster
from byway.daemon.core import events
from byway.daemon.core.backlog import Backlog
from byway.daemon.core.node import Node
from byway.daemon.engine import RECOMMIT_SECONDS, Engine
from byway.daemon.lines import listen_at
from byway.daemon.mirror import Mirror
from byway.daemon.office import Office
from byway.daemon.outputs import Outputs
from byway.daemon.pool import Pool
from byway.daemon.reads import Reads
from byway.daemon.runner import Runner
from byway.daemon.server import CLIENTS_MAX, serve_clients
from byway.daemon.service import Service
from byway.daemon.stamp import read_stamp
from byway.daemon.transfers import Transfers, until_it_works
from byway.daemon.worker.processes import boot_id
from byway.daemon.workspace import Workspaces
from byway.files.config import Config, automatic_labels, load_config
from byway.files.home import Home, remove
from byway.files.secrets import Secrets
from byway.journal.reader import Reader
from byway.journal.writer import Life
from byway.peers.identity import Identity, load_identity
from byway.protocol.errors import BywayError
from byway.protocol.tasks import Member
from byway.protocol.versions import RELEASE

log = logging.getLogger(__name__)


def run_daemon(
    home: Home, flags: Mapping[str, object], *, restored: bool, ready: Callable[[], None]
) -> None:
    config = load_config(home, flags)
    folder.claim(home)
    try:
        trio.run(Daemon(home, config, load_identity(home), restored=restored).run, ready)
    except BaseExceptionGroup as group:
        cause: BaseException = group
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, BywayError):
            raise cause from None
        raise
    finally:
        remove(home.socket)


class Daemon:
    def __init__(self, home: Home, config: Config, identity: Identity, *, restored: bool) -> None:
        self._home = home
        self._config = config
        self._identity = identity
        journal = folder.open_journal(home, restored=restored)
        previous = journal.last_life()
        if previous and previous.node != identity.id:
            raise BywayError(
                f"{home.journal} was written by another node, {previous.name}",
                f"put that node's key back as {home.key}, or use an empty folder",
            )
        if restored:
            from byway.peers.invitations import void_invitations

            void_invitations(home)
        clock, wall = Clock(journal, read_stamp(home)), time.time()
        life = Life(
            life=os.urandom(6).hex(),
            node=identity.id,
            name=identity.name,
            epoch=previous.epoch if previous and not restored else os.urandom(6).hex(),
            boot=boot_id(),
            boot_offset=clock.offset,
            wall_offset=wall - clock.now(),
            started=wall,
            release=RELEASE,
        )
        self._new_epoch = not previous or restored
        self._me = Member(
            id=life.node,
            name=life.name,
            epoch=life.epoch,
            slots=config.slots,
            labels=automatic_labels() | config.labels,
            version=RELEASE,
            gpus=config.gpus,
            memory=config.memory,
            secrets=Secrets(home).names(),
        )
        self._reader = Reader(home.journal)
        backlog = Backlog(self._reader)
        node = Node(self._me, life.life, backlog, clock.now(), wall, restored=restored)
        self._bells = Bells()
        self._engine = Engine(node, backlog, journal, clock, life, self._bells)

    async def run(self, ready: Callable[[], None]) -> None:
        home, config, engine, bells = self._home, self._config, self._engine, self._bells
        cgroup = claim_cgroup()  # Before the fork server starts, so that it is in there too.
        pool = Pool(home, config.slots, _raise_open_files_limit())
        if config.slots:
            pool.fork_server()
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                self._cluster = cluster = Cluster(engine, bells)
                transfers = Transfers(home, cluster)
                workspaces = Workspaces(home, config, self._me.name, cgroup)
                self._runner = Runner(home, nursery, engine, pool, workspaces, transfers, bells)
                self._mirror = Mirror(home, nursery, engine, cluster, transfers, bells)
                outputs, broadcast = (
                    Outputs(home, self._reader, engine, self._runner, bells),
                    Broadcast(),
                )
                reads = Reads(home, self._reader, engine, outputs, transfers, broadcast)
                cluster.reads = reads.answer
                end = nursery.cancel_scope.cancel
                office = Office(home, self._identity.cluster, engine, cluster, bells, end)
                service = Service(
                    home, config.owner, engine, cluster, self._runner, office, workspaces, broadcast
                )
                await self._recover(nursery)
                await self._join_mesh(nursery)
                nursery.start_soon(serve_clients, listen_at(home.socket, CLIENTS_MAX), service)
                log.info("%s is up in %s, with %d slots", self._me.name, home.path, config.slots)
                ready()
                async for _ in signals:
                    end()
        log.info("%s is down; its running tasks carry on", self._me.name)

    async def _recover(self, nursery: trio.Nursery) -> None:
        await self._engine.step(self._perform)
        while self._new_epoch and self._engine.stalled:  # Peers must not hear of it in vain.
            await trio.sleep(RECOMMIT_SECONDS)
            await self._engine.step(self._perform)
        await self._runner.survey()
        nursery.start_soon(self._engine.run, self._perform)
        nursery.start_soon(until_it_works, self._engine.keep_stamp, self._home)

    async def _join_mesh(self, nursery: trio.Nursery) -> None:
        if self._identity.cluster:
            from byway.peers.mesh import Mesh  # A private daemon has no use for the network code.

            mesh = Mesh(self._home, self._identity, self._me, self._config, self._cluster)
            self._cluster.mesh = mesh
            await nursery.start(mesh.run)

    def _perform(self, effect: events.Effect) -> None:
        match effect:
            case events.Transmit():
                self._cluster.send(effect.peer, effect.traffic)
            case events.Start():
                self._runner.start(effect)
            case events.Signal():
                self._runner.signal(effect.attempt)
            case events.Retire():
                self._runner.retire(effect.attempt)
            case events.Follow():
                self._mirror.follow(effect)
            case events.Unfollow():
                self._mirror.unfollow(effect)


def _raise_open_files_limit() -> tuple[int, int]:
    """Each client and worker takes a descriptor. Gives the limit as it was."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard
