"""What the daemon does for each of a local client's requests about tasks."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

import trio

from byway.daemon.answers import answer_in, match_in
from byway.daemon.bells import Bells
from byway.daemon.broadcast import Broadcast
from byway.daemon.cluster import Cluster
from byway.daemon.core.events import Called, Journalled, Left, Napping
from byway.daemon.dock import Dock
from byway.daemon.engine import Engine
from byway.daemon.office import Office
from byway.daemon.pipeline import Pipeline
from byway.daemon.reports import QUIET_SECONDS
from byway.daemon.runner import Runner
from byway.daemon.server import Client
from byway.daemon.workspace import Workspaces
from byway.files.config import Config
from byway.files.home import Home
from byway.files.secrets import Secrets
from byway.protocol import requests
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.messages import Allow, Heard, Noted, Recall
from byway.protocol.queries import (
    Chunk,
    Cursor,
    Done,
    Match,
    Output,
    Pull,
    ReadBlob,
    ReadItems,
    ReadOutput,
    SetSecret,
)
from byway.protocol.requests import Cancelling, ClientRequest, Located, Reply, Setting
from byway.protocol.tasks import Data
from byway.protocol.upkeep import Collect
from byway.protocol.validation import check_spec

T = TypeVar("T")
NO_OUTPUT = Cursor(0, 1 << 62, 1 << 62)  # For a reader that wants only to know how a task stands.
HANDED_SECONDS = 1.0  # Calls in a row share their code, and `gc` spares a blob for far longer.
HANDED_REMEMBERED_MAX = 1024


class Service:
    def __init__(
        self,
        home: Home,
        config: Config,
        engine: Engine,
        cluster: Cluster,
        runner: Runner,
        office: Office,
        workspaces: Workspaces,
        broadcast: Broadcast,
        bells: Bells,
    ) -> None:
        self._config = config
        self._engine = engine
        self._desk = engine.node.desk
        self._cluster = cluster
        self._runner = runner
        self._workspaces = workspaces
        self._broadcast = broadcast
        self._bells = bells
        self._dock = Dock(home)
        self._secrets = Secrets(home)
        self._office = office
        self._handed: dict[tuple[str, Data], float] = {}

    async def __call__(self, client: Client, request: ClientRequest) -> None:
        reply: Reply
        match request:
            case requests.Delegate():
                call = await self._admissible(client, self._caller(client), request)
                reply = Located(match_in(await self._engine.call(call)))
            case requests.Track():
                admit = partial(self._admissible, client, self._caller(client))
                pipeline = Pipeline(client, self._engine, self._cluster, self._bells, admit)
                await pipeline.serve(request)
                return
            case requests.Watch():
                with self._awaiting(client, request.match.task) if request.wait else nullcontext():
                    reply = await self._watch(client, request)
            case requests.Cancel():
                reply = await self._cancel(client, request)
            case requests.Keep():
                reply = await self._keep(client, request)
            case requests.Nap():
                reply = await self._nap(client)
            case requests.Sow():
                await self._call(Called(request.nonce, request, client.user, None), Noted)
                reply = Done()
            case requests.Supply() | requests.Speak() | requests.Dissolve() | requests.Judge():
                reply = await self._call(self._called(client, request), Noted)
            case requests.Save():
                call = self._called(client, request)
                await self._hand_over(call, [request.checkpoint.tree], "")
                reply = await self._call(call, Noted)
            case requests.Meter():
                reply = await self._call(self._called(client, request), Allow)
            case requests.Listen():
                reply = await self._listen(client, request)
            case requests.TuneIn():
                await self._broadcast.serve(client, request.topic)
                return
            case requests.Whereabouts():
                reply = self._setting(self._caller(client))
            case requests.Lacking() | requests.Deposit() | requests.Upload():
                reply = await self._dock(client, request, in_task=bool(self._caller(client)))
            case requests.Download():
                keeper = self._desk.owner_for(self._caller(client), "")
                reply = await self._cluster.relay(keeper, ReadBlob(request.data, request.offset))
            case requests.Ask(query=SetSecret()) if self._caller(client):
                raise BywayError("a task may not change secrets", "do that outside any task")
            case requests.Ask(query=Collect()) if self._caller(client):
                raise BywayError("a task may not run gc", "run `byway gc` outside any task")
            case requests.Ask(query=ReadItems(task)):
                with self._awaiting(client, task):
                    reply = await self._cluster.relay(request.node, request.query)
            case requests.Ask():
                reply = await self._cluster.relay(request.node, request.query)
            case Chunk():
                raise Malformed("a chunk came with no upload")
            case _:
                await self._office(client, request, self._caller(client))
                return
        await client.send(reply)

    def _caller(self, client: Client) -> str | None:
        return client.attempt or self._runner.attempt_above(client.pid)

    def _called(self, client: Client, request: Journalled) -> Called:
        return self._screened(client, self._caller(client), request)

    def _screened(self, client: Client, caller: str | None, request: Journalled) -> Called:
        """A request on its way to the journal, where no secret's value may go."""
        names = self._desk.caller(caller).definition.spec.secrets if caller else []
        for name in names:
            assert caller
            known = self._secrets.version(name, caller)
            if known and self._secrets.value(name, caller) in encode(request):
                raise BywayError(
                    f"this holds the value of the secret {name}, and would be journalled",
                    f"pass it by name, with --secret {name}",
                )
        return Called(request.nonce, request, client.user, caller)

    async def _call(self, call: Called, expected: type[T]) -> T:
        return answer_in(await self._engine.call(call), expected)

    async def _hand_over(self, call: Called, blobs: list[Data], owner_name: str) -> None:
        """The node that will commit a request must have its blobs first."""
        if blobs and not self._engine.node.context.tables.tickets.get(call.nonce):
            owner, me = self._desk.owner_of(call, owner_name), self._cluster.me
            if call.caller and owner != me and owner not in self._cluster.alive:
                with self._napping(call.caller):
                    await self._cluster.wait_for(owner)
            for data in blobs:
                if self._handed.get((owner, data), -math.inf) < trio.current_time():
                    await self._cluster.ask(owner, Pull(data, [me, owner]), Done)
                    if len(self._handed) >= HANDED_REMEMBERED_MAX:
                        self._handed.clear()
                    self._handed[owner, data] = trio.current_time() + HANDED_SECONDS

    async def _admissible(
        self, client: Client, caller: str | None, request: requests.Delegate
    ) -> Called:
        """The event for a request, once nothing stands in the way of posting it."""
        check_spec(request.spec)
        call = self._screened(client, caller, request)
        if caller and self._engine.disk_state() != "ok":
            raise self._engine.no_room()  # Its parent was promised, so it waits rather than fails.
        if not (caller or request.scope):
            request.owner = request.owner or self._config.owner
        await self._hand_over(call, request.spec.blobs, request.owner)
        await self._engine.wait_for_room()
        return call

    async def _keep(self, client: Client, request: requests.Keep) -> Recall:
        call = self._called(client, request)
        if request.value and request.value.outcome:
            await self._hand_over(call, request.value.outcome.blobs, "")
        return await self._call(call, Recall)

    async def _cancel(self, client: Client, request: requests.Cancel) -> Cancelling:
        return await self._call(
            Called(os.urandom(12).hex(), request, client.user, None), Cancelling
        )

    @contextmanager
    def _napping(self, attempt: str | None) -> Iterator[None]:
        key = self._desk.caller(attempt).id
        self._engine.post(Napping(key, asleep=True))
        try:
            yield
        finally:
            self._engine.post(Napping(key, asleep=False))

    def _awaiting(self, client: Client, task: str) -> AbstractContextManager[None]:
        """A task that waits for one that is not its child may hold the slot that this needs."""
        caller = self._caller(client)
        if caller and not self._desk.asked_for(caller, task):
            return self._napping(caller)
        return nullcontext()

    async def _nap(self, client: Client) -> Reply:
        with self._napping(self._caller(client)):
            while True:
                await trio.sleep_forever()

    async def _listen(self, client: Client, request: requests.Listen) -> Heard:
        call = self._called(client, request)
        with nullcontext() if request.scope else self._napping(call.caller):
            try:
                return await self._call(call, Heard)
            except trio.Cancelled:
                if client.gone:
                    self._engine.post(Left(call.nonce))
                raise

    def _setting(self, attempt: str | None) -> Setting:
        if attempt is None:
            return Setting(self._cluster.me)
        task = self._desk.caller(attempt).definition
        folder = self._workspaces.folder(task.spec, attempt)
        match, policies = Match(task.id, task.run, task.owner), [self._engine.node.context.policy]
        return Setting(
            self._cluster.me, match, folder, task.spec.files, policies + task.spec.policies
        )

    async def _watch(self, client: Client, request: requests.Watch) -> Output:
        """Sends all but the last Output, and waits out any absence of the owner."""
        match, cursor = request.match, request.cursor
        told: set[str] = set()

        async def tell(output: Output) -> None:
            output.remark = "" if output.remark in told else output.remark
            told.add(output.remark)
            await client.send(output)

        glanced = not request.wait
        while True:
            try:
                if not glanced:
                    query = ReadOutput(match.task, NO_OUTPUT, wait=False)
                    glanced = True
                    if remark := (await self._cluster.ask(match.owner, query, Output)).remark:
                        await tell(Output(cursor, remark=remark))
                query = ReadOutput(match.task, cursor, request.wait)
                output = await self._cluster.ask(match.owner, query, Output)
            except Unreachable:
                if not request.wait:
                    raise
                with trio.move_on_after(QUIET_SECONDS) as patience:
                    await trio.sleep(0.05)
                    await self._cluster.wait_for(match.owner)
                if patience.cancelled_caught:
                    name = self._engine.node.context.name_of(match.owner)
                    remark = f"waiting for the task's owner, {name}, which is unreachable"
                    await client.send(Output(cursor, remark=remark))
                    await self._cluster.wait_for(match.owner)
                continue
            if output.verdict or output.idle:
                return output
            cursor = output.cursor
            await tell(output)
