"""What the daemon does for each of a local client's requests about tasks."""

import os

import trio

from byway.daemon.cluster import Cluster
from byway.daemon.core.events import Called, Napping, Respond
from byway.daemon.engine import Engine
from byway.daemon.office import Office
from byway.daemon.runner import Runner
from byway.daemon.server import Client
from byway.daemon.transfers import Transfers, append
from byway.files.blobs import Blobs, size_of
from byway.files.home import Home, remove
from byway.protocol import requests
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.limits import STDIN_BYTES_MAX
from byway.protocol.messages import Admit, Recall, Refuse
from byway.protocol.queries import Chunk, Done, Match, Output, Pull, ReadBlob, ReadOutput
from byway.protocol.requests import Cancelling, ClientRequest, Located, Reply, Stored
from byway.protocol.tasks import Data
from byway.protocol.validation import check_spec

QUIET_SECONDS = 5.0  # An owner that is away for less is not worth a remark.


class Service:
    def __init__(
        self,
        home: Home,
        default_owner: str,
        engine: Engine,
        cluster: Cluster,
        runner: Runner,
        transfers: Transfers,
        office: Office,
    ) -> None:
        self._home = home
        self._default_owner = default_owner
        self._engine = engine
        self._cluster = cluster
        self._runner = runner
        self._transfers = transfers
        self._office = office

    async def __call__(self, client: Client, request: ClientRequest) -> None:
        reply: Reply
        match request:
            case requests.Delegate():
                reply = await self._delegate(client, request)
            case requests.Watch():
                reply = await self._watch(client, request)
            case requests.Cancel():
                reply = await self._cancel(client, request)
            case requests.Keep():
                reply = await self._keep(client, request)
            case requests.Nap():
                reply = await self._nap(client)
            case requests.Sow():
                await self._call(Called(request.nonce, request, client.user, None))
                reply = Done()
            case requests.Upload():
                reply = await self._upload(client, request.size)
            case requests.Download():
                keeper = self._engine.node.desk.owner_for(self._caller(client), "")
                reply = await self._cluster.relay(keeper, ReadBlob(request.data, request.offset))
            case requests.Ask():
                reply = await self._cluster.relay(request.node, request.query)
            case Chunk():
                raise Malformed("a chunk came with no upload")
            case _:
                await self._office(client, request, self._caller(client))
                return
        await client.send(reply)

    def _caller(self, client: Client) -> str | None:
        return self._runner.attempt_above(client.pid)

    async def _call(self, call: Called) -> Respond:
        response = await self._engine.call(call)
        if isinstance(response.answer, Refuse):
            raise BywayError(response.answer.reason, response.answer.hint)
        return response

    async def _hand_over(self, call: Called, blobs: list[Data], owner_name: str) -> None:
        """The node that will commit a request must have its blobs first."""
        if blobs and not self._engine.node.context.tables.tickets.get(call.nonce):
            owner = self._engine.node.desk.owner_for(call.caller, owner_name)
            for data in blobs:
                await self._cluster.ask(owner, Pull(data, [self._cluster.me, owner]), Done)

    async def _delegate(self, client: Client, request: requests.Delegate) -> Located:
        check_spec(request.spec)
        call = Called(request.nonce, request, client.user, self._caller(client))
        if call.caller is None:
            request.owner = request.owner or self._default_owner
        elif self._engine.disk_state() != "ok":
            raise self._engine.no_room()  # Its parent was promised, so it waits rather than fails.
        stdin = request.spec.stdin
        await self._hand_over(call, [stdin] if stdin.blob else [], request.owner)
        response = await self._call(call)
        if not isinstance(admit := response.answer, Admit):
            raise Malformed("that nonce belongs to another request")
        return Located(Match(admit.task, admit.run, response.owner))

    async def _keep(self, client: Client, request: requests.Keep) -> Recall:
        call = Called(request.nonce, request, client.user, self._caller(client))
        if request.value and request.value.outcome:
            await self._hand_over(call, request.value.outcome.blobs, "")
        if not isinstance(recall := (await self._call(call)).answer, Recall):
            raise Malformed("that nonce belongs to another request")
        return recall

    async def _cancel(self, client: Client, request: requests.Cancel) -> Cancelling:
        response = await self._call(Called(os.urandom(12).hex(), request, client.user, None))
        assert isinstance(response.answer, Cancelling)
        return response.answer

    async def _nap(self, client: Client) -> Reply:
        if (attempt := self._caller(client)) is None:
            raise BywayError("this works only inside a task", "run the script with `delegate`")
        self._engine.post(Napping(attempt, asleep=True))
        try:
            while True:
                await trio.sleep_forever()
        finally:
            self._engine.post(Napping(attempt, asleep=False))

    async def _watch(self, client: Client, request: requests.Watch) -> Output:
        """Sends all but the last Output, and waits out any absence of the owner."""
        match, cursor = request.match, request.cursor
        while True:
            try:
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
            await client.send(output)

    async def _upload(self, client: Client, size: int) -> Stored:
        if size > STDIN_BYTES_MAX:
            raise Malformed(f"an upload of {size} bytes is over the limit of {STDIN_BYTES_MAX}")
        path = f"{self._home.spool}/{os.urandom(12).hex()}.upload"
        try:
            while size_of(path) < size:
                if not isinstance(chunk := await client.receive(), Chunk) or not chunk.content:
                    raise Malformed("an upload ended early")
                append(path, chunk.content)
            return Stored(await trio.to_thread.run_sync(Blobs(self._home).seal, path))
        except OSError as error:
            problem = f"cannot store {size} bytes in {self._home.path}: {error.strerror}"
            kind = Unreachable if self._caller(client) else BywayError
            await client.hang_up(kind(problem, "make room on its disk"))
        finally:
            remove(path)
