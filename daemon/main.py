"""Starts a daemon: opens its folder, wires its parts together, and runs until it is told to end.

Ending needs no ceremony. Everything that matters is committed, and workers carry on alone.
"""

import gc
import logging
import os
import resource
import signal
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress

import trio

from byway.daemon import folder
from byway.daemon.bells import Bells
from byway.daemon.broadcast import Broadcast
from byway.daemon.cgroups import claim_cgroup
from byway.daemon.clock import Clock
from byway.daemon.cluster import Cluster
from byway.daemon.collector import Collector
from byway.daemon.core import events
from byway.daemon.core.backlog import Backlog
from byway.daemon.core.node import Node
from byway.daemon.engine import RECOMMIT_SECONDS, Engine
from byway.daemon.growth.branch import Branch, introduce
from byway.daemon.guard import Guard
from byway.daemon.lines import listen_at
from byway.daemon.mirror import Mirror
from byway.daemon.notifier import Notifier
from byway.daemon.office import Office
from byway.daemon.ordering import Ordering
from byway.daemon.outputs import Outputs
from byway.daemon.pool import Pool
from byway.daemon.reads import Reads
from byway.daemon.reconciler import Reconciler
from byway.daemon.runner import Runner
from byway.daemon.server import CLIENTS_MAX, serve_clients
from byway.daemon.service import Service
from byway.daemon.settings import Settings, configured
from byway.daemon.stamp import read_stamp
from byway.daemon.systemd import Supervisor
from byway.daemon.transfers import Transfers, until_it_works
from byway.daemon.worker.processes import boot_id
from byway.daemon.workspace import Workspaces
from byway.files.config import Config, load_config
from byway.files.home import SYSTEM_HOME, Home, remove
from byway.files.secrets import Secrets
from byway.journal.reader import Reader
from byway.journal.writer import Life
from byway.peers.identity import Identity, load_identity
from byway.protocol.errors import BywayError
from byway.protocol.tasks import Member
from byway.protocol.versions import RELEASE

ALLOCATIONS_PER_COLLECTION = 10_000

log = logging.getLogger(__name__)


def run_daemon(
    home: Home, flags: Mapping[str, object], *, restored: bool, ready: Callable[[], None]
) -> None:
    config = load_config(home, flags)
    folder.claim(home)
    try:
        trio.run(Daemon(home, config, load_identity(home), restored=restored).run, flags, ready)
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
        me = Member(life.node, life.name, life.epoch, version=RELEASE)
        me.secrets = Secrets(home).names()
        introduce(me, home)
        self._me = configured(me, home, config)
        self._supervisor = Supervisor()
        self._notifier = Notifier(config)
        self._leaving = trio.CancelScope()
        self._reader = Reader(home.journal)
        backlog = Backlog(self._reader)
        node = Node(
            self._me, life.life, backlog, clock.now(), wall, restored=restored, boot=life.boot
        )
        self._bells = Bells()
        self._engine = Engine(node, backlog, journal, self._reader, clock, life, self._bells)

    async def run(self, flags: Mapping[str, object], ready: Callable[[], None]) -> None:
        home, config, engine, bells = self._home, self._config, self._engine, self._bells
        group = folder.open_to_group(home, config.group)
        cgroup = claim_cgroup()  # Before the fork server starts, so that it is in there too.
        pool = Pool(home, config, _raise_open_files_limit())
        if config.slots:
            pool.fork_server()
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                self._cluster = cluster = Cluster(engine, bells)
                transfers = Transfers(home, cluster)
                workspaces = Workspaces(home)
                ordering = Ordering(home, config, workspaces, self._me, cgroup)
                self._runner = Runner(
                    home, nursery, engine, pool, workspaces, ordering, transfers, bells
                )
                self._mirror = Mirror(home, nursery, engine, cluster, transfers, bells)
                outputs, broadcast = (
                    Outputs(home, self._reader, engine, self._runner, bells),
                    Broadcast(),
                )
                collector = Collector(home, config, engine, cluster, workspaces, bells)
                reconciler = Reconciler(home, engine, cluster, self._runner, transfers)
                settings = Settings(home, config, flags, engine, ordering)
                branch = Branch(home, nursery, self._reader, engine, cluster, transfers, bells)
                branch.take_lease(settings)
                parts = (outputs, transfers, broadcast, collector, reconciler, branch)
                cluster.reads = Reads(home, self._reader, engine, *parts).answer
                office = Office(home, engine, cluster, bells, settings, branch, self._shut_down)
                service = Service(
                    home,
                    config,
                    engine,
                    cluster,
                    self._runner,
                    office,
                    workspaces,
                    broadcast,
                    bells,
                )
                await self._recover(nursery)
                await self._join_mesh(nursery)
                branch.start(self._leaving.cancel)
                if config.metrics:
                    from byway.daemon.metrics import serve_metrics

                    serve_metrics(config.metrics, engine, office)
                nursery.start_soon(
                    serve_clients, listen_at(home.socket, CLIENTS_MAX, group), service
                )
                guard = Guard(home, engine.node, cluster, self._runner, service)
                porch = listen_at(Home(home.porch).socket, CLIENTS_MAX)
                nursery.start_soon(serve_clients, porch, guard, guard.identify)
                nursery.start_soon(pool.tidy)
                nursery.start_soon(self._notifier.run)
                nursery.start_soon(self._supervisor.feed_watchdog, engine)
                nursery.start_soon(collector.run)
                nursery.start_soon(reconciler.run)
                log.info("%s is up in %s, with %d slots", self._me.name, home.path, config.slots)
                gc.freeze()  # What is loaded by now stays, so no collection need look at it.
                gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
                ready()
                await self._obey(signals, settings, branch)
                await self._runner.disband()
                nursery.cancel_scope.cancel()
        log.info("%s is down; its running tasks carry on", self._me.name)

    async def _obey(self, signals: AsyncIterator[int], settings: Settings, branch: Branch) -> None:
        """Until it is time to end. A hang-up from a terminal of ours is such a time."""
        on_terminal = os.isatty(2)
        self._supervisor.tell("READY=1", f"STATUS={self._me.name} is up")
        with self._leaving:
            while await anext(signals) == signal.SIGHUP and not (on_terminal and not os.isatty(2)):
                self._supervisor.tell(
                    "RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}"
                )
                with suppress(BywayError):  # It is in the log.
                    await settings.reload()
                self._supervisor.tell("READY=1")
            if branch.lease:  # Its tasks cannot carry on without it, so it ends when they have.
                branch.lease.evict("its job was stopped")
                await trio.sleep_forever()
        self._supervisor.tell("STOPPING=1")

    def _shut_down(self) -> None:
        if self._supervisor.present:
            scope = "" if self._home.path == SYSTEM_HOME else " --user"
            raise BywayError("systemd runs this daemon", f"use `systemctl{scope} stop byway`")
        remove(self._home.socket)  # Before the answer, so that nobody takes us for a successor.
        self._leaving.cancel()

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
            case events.Notify():
                self._notifier.post(effect)
            case events.Follow():
                self._mirror.follow(effect)
            case events.Unfollow():
                self._mirror.unfollow(effect)


def _raise_open_files_limit() -> tuple[int, int]:
    """Each client and worker takes a descriptor. Gives the limit as it was."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft, hard
