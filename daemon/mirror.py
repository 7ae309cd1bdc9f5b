"""The owner's copy of a remote attempt's output, kept up while the attempt runs."""

import logging

import trio

from byway.daemon.bells import Bells
from byway.daemon.cluster import Cluster
from byway.daemon.core.events import Collected, Follow, Unfollow
from byway.daemon.engine import Engine
from byway.daemon.transfers import Transfers, append, until_it_works
from byway.daemon.workspace import STREAMS, clear_spool, spool_path
from byway.files.blobs import size_of
from byway.files.home import Home
from byway.protocol.errors import BywayError
from byway.protocol.ids import attempt_id
from byway.protocol.queries import Cursor, Output, ReadSpool
from byway.protocol.tasks import Outcome

HEAD_START_SECONDS = 0.02  # Short tasks end within this, and their Result brings their output.

log = logging.getLogger(__name__)


class Mirror:
    def __init__(
        self,
        home: Home,
        nursery: trio.Nursery,
        engine: Engine,
        cluster: Cluster,
        transfers: Transfers,
        bells: Bells,
    ) -> None:
        self._home = home
        self._nursery = nursery
        self._engine = engine
        self._cluster = cluster
        self._transfers = transfers
        self._bells = bells
        self._scopes: dict[str, trio.CancelScope] = {}

    def follow(self, follow: Follow) -> None:
        attempt = attempt_id(follow.task, follow.number)
        self._cancel(attempt)
        self._scopes[attempt] = scope = trio.CancelScope()
        self._nursery.start_soon(self._follow, follow, attempt, scope)

    def unfollow(self, unfollow: Unfollow) -> None:
        attempt = attempt_id(unfollow.task, unfollow.number)
        self._cancel(attempt)
        if not unfollow.keep:
            clear_spool(self._home, attempt)

    def _cancel(self, attempt: str) -> None:
        if scope := self._scopes.pop(attempt, None):
            scope.cancel()

    async def _follow(self, follow: Follow, attempt: str, scope: trio.CancelScope) -> None:
        with scope:
            try:
                if follow.outcome:
                    await until_it_works(self._collect, follow, attempt, follow.outcome)
                    self._engine.post(Collected(follow.task, follow.number))
                else:
                    await trio.sleep(HEAD_START_SECONDS)
                    await until_it_works(self._copy, follow, attempt)
            except BywayError as error:
                log.error("the output of attempt %s cannot be copied: %s", attempt, error.message)
                if follow.outcome:
                    self._engine.post(Collected(follow.task, follow.number, error.message))

    async def _copy(self, follow: Follow, attempt: str) -> None:
        await self._cluster.wait_for(follow.node)
        stdout, stderr = (spool_path(self._home, attempt, stream) for stream in STREAMS)
        while True:
            cursor = Cursor(follow.number, size_of(stdout), size_of(stderr))
            output = await self._cluster.ask(follow.node, ReadSpool(follow.task, cursor), Output)
            await trio.lowlevel.checkpoint_if_cancelled()  # Our successor may have the files.
            if output.idle:
                return
            append(stdout, output.stdout)
            append(stderr, output.stderr)
            self._bells.ring(follow.task)

    async def _collect(self, follow: Follow, attempt: str, outcome: Outcome) -> None:
        await self._cluster.wait_for(follow.node)
        for stream, data in zip(STREAMS, (outcome.stdout, outcome.stderr), strict=True):
            path = spool_path(self._home, attempt, stream)
            await self._transfers.complete(
                data, follow.node, path, lambda: self._bells.ring(follow.task)
            )
        for data in (outcome.files, outcome.changes, outcome.value):
            await self._transfers.pull(data, follow.node)
