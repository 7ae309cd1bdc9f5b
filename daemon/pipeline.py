"""A client with many tasks under way: it sends requests without waiting, and hears of each end.

Nothing here is durable. After a restart the client sends its unfinished requests again.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from byway.daemon.answers import match_in
from byway.daemon.bells import SETTLED, Bells
from byway.daemon.cluster import Cluster
from byway.daemon.core.events import Called, Respond
from byway.daemon.engine import Engine
from byway.daemon.outputs import deliver_end
from byway.daemon.server import Client
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.queries import End, Failure, Match, ReadEnd
from byway.protocol.requests import Concluded, Delegate, Progress, Track

CALLS_MAX = 200_000  # Unfinished on one connection. A further one costs the connection.
REMOTE_WAITS_MAX = 256  # A link has room for only so many open calls, so the rest take turns.
TURN_SECONDS = 10.0
RETRY_SECONDS = 0.05
LOCATED_PER_FRAME_MAX = 4096
ENDS_PER_FRAME_MAX = 128

T = TypeVar("T")


class Pipeline:
    def __init__(
        self,
        client: Client,
        engine: Engine,
        cluster: Cluster,
        bells: Bells,
        admissible: Callable[[Delegate], Awaitable[Called]],
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._engine = engine
        self._tasks = engine.node.context.tables.tasks
        self._bells = bells
        self._admissible = admissible
        self._nursery: trio.Nursery | None = None  # While the client is there.
        self._awaited: dict[str, list[Delegate]] = {}  # By task, for those that this node owns.
        self._unfinished = 0
        self._turns = trio.Semaphore(REMOTE_WAITS_MAX)
        self._located: deque[tuple[str, Match]] = deque()
        self._concluded: deque[Concluded] = deque()
        self._has_news = trio.Event()

    async def serve(self, request: Track) -> None:
        """Requests reach the core in the order they came, so a replay numbers them alike."""
        problem: BywayError | None = None
        async with trio.open_nursery() as nursery:
            self._nursery = nursery
            nursery.start_soon(self._report)
            try:
                while True:
                    for delegate in request.requests:
                        await self._take(delegate)
                    request = await self._next()
            except BywayError as error:
                problem = error
            finally:
                self._nursery = None
                for task in self._awaited:
                    self._bells.stop_listening(task + SETTLED, self._on_settled)
            nursery.cancel_scope.cancel()
        raise problem

    async def _next(self) -> Track:
        if not isinstance(request := await self._client.receive(patient=True), Track):
            raise Malformed("only Track may follow Track")
        return request

    async def _take(self, delegate: Delegate) -> None:
        if self._unfinished >= CALLS_MAX:
            raise Malformed(f"more than {CALLS_MAX} calls are unfinished")
        self._unfinished += 1
        await self._submit(delegate)

    async def _submit(self, delegate: Delegate, delay: float = 0.0) -> None:
        while True:
            if delay:
                await trio.sleep(delay)
            try:
                call = await self._admissible(delegate)
            except Unreachable:
                delay = RETRY_SECONDS
                continue
            except BywayError as error:
                self._tell(delegate, Failure(error.message, error.hint))
            else:
                self._engine.ask(call, partial(self._on_answer, delegate))
            return

    def _on_answer(self, delegate: Delegate, response: Respond | None) -> None:
        if not self._nursery:
            return
        if response is None:  # The disk is full. The core has the request, or will get it.
            self._nursery.start_soon(self._submit, delegate, RETRY_SECONDS)
            return
        try:
            match = match_in(response)
        except BywayError as error:
            self._tell(delegate, Failure(error.message, error.hint))
            return
        self._located.append((delegate.nonce, match))
        self._has_news.set()
        is_open_here = match.owner == self._cluster.me and match.task in self._tasks.open
        if is_open_here and not delegate.spec.scope:
            if match.task not in self._awaited:
                self._bells.listen(match.task + SETTLED, self._on_settled)
            self._awaited.setdefault(match.task, []).append(delegate)
        else:
            self._nursery.start_soon(self._follow, delegate, match)

    def _on_settled(self, bell: str) -> None:
        task = self._tasks.get(bell.removesuffix(SETTLED))
        assert task and task.outcome
        for delegate in self._awaited.pop(task.definition.id):
            self._tell(delegate, deliver_end(task, task.outcome, self._engine))

    async def _follow(self, delegate: Delegate, match: Match) -> None:
        try:
            self._tell(delegate, await self._end_of(match, attending=delegate.spec.scope))
        except BywayError as error:
            self._tell(delegate, Failure(error.message, error.hint))

    async def _end_of(self, match: Match, *, attending: bool) -> End:
        query = ReadEnd(match.task, attending)
        while True:
            try:
                if attending or match.owner == self._cluster.me:
                    return await self._cluster.ask(match.owner, query, End)
                async with self._turns:
                    with trio.move_on_after(TURN_SECONDS):
                        await self._cluster.wait_for(match.owner)
                        return await self._cluster.ask(match.owner, query, End)
            except Unreachable:
                await trio.sleep(RETRY_SECONDS)
                await self._cluster.wait_for(match.owner)

    def _tell(self, delegate: Delegate, end: End | Failure) -> None:
        self._unfinished -= 1
        self._concluded.append(Concluded(delegate.nonce, end))
        self._has_news.set()

    async def _report(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news = trio.Event()
            while self._located or self._concluded:
                located = dict(_take_some(self._located, LOCATED_PER_FRAME_MAX))
                # A task's end must not overtake its id.
                ends = [] if self._located else _take_some(self._concluded, ENDS_PER_FRAME_MAX)
                await self._client.send(Progress(located, ends))


def _take_some(queue: deque[T], most: int) -> list[T]:
    return [queue.popleft() for _ in range(min(most, len(queue)))]
