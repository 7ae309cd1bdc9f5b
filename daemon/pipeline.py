"""A client with many tasks under way: it sends requests without waiting, and hears of each end.

Nothing here is durable. After a restart the client sends its unfinished requests again.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from byway.daemon.cluster import Cluster
from byway.daemon.server import Client
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.queries import End, Failure, Match, ReadEnd
from byway.protocol.requests import Concluded, Delegate, Located, Progress, Track

CALLS_MAX = 200_000  # Unfinished on one connection. A further one costs the connection.
REMOTE_WAITS_MAX = 256  # A link has room for only so many open calls, so the rest take turns.
TURN_SECONDS = 10.0
RETRY_SECONDS = 0.05
LOCATED_PER_FRAME_MAX = 4096
ENDS_PER_FRAME_MAX = 128

T = TypeVar("T")

# Puts a request in the core's inbox, and gives the means to wait for its answer.
Submit = Callable[[Delegate], Awaitable[Callable[[], Awaitable[Located]]]]


class Pipeline:
    def __init__(self, client: Client, cluster: Cluster, submit: Submit) -> None:
        self._client = client
        self._cluster = cluster
        self._submit = submit
        self._unfinished = 0
        self._turns = trio.Semaphore(REMOTE_WAITS_MAX)
        self._located: deque[tuple[str, Match]] = deque()
        self._concluded: deque[Concluded] = deque()
        self._has_news = trio.Event()

    async def serve(self, request: Track) -> None:
        """Requests reach the core in the order they came, so a replay numbers them alike."""
        problem: BywayError | None = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._report)
            try:
                while True:
                    for delegate in request.requests:
                        await self._take(nursery, delegate)
                    request = await self._next()
            except BywayError as error:
                problem = error
            nursery.cancel_scope.cancel()
        raise problem

    async def _next(self) -> Track:
        if not isinstance(request := await self._client.receive(patient=True), Track):
            raise Malformed("only Track may follow Track")
        return request

    async def _take(self, nursery: trio.Nursery, delegate: Delegate) -> None:
        if self._unfinished >= CALLS_MAX:
            raise Malformed(f"more than {CALLS_MAX} calls are unfinished")
        while True:
            try:
                answer = await self._submit(delegate)
                break
            except Unreachable:
                await trio.sleep(RETRY_SECONDS)
            except BywayError as error:
                self._tell(delegate, Failure(error.message, error.hint))
                return
        self._unfinished += 1
        nursery.start_soon(self._follow, delegate, answer)

    async def _follow(self, delegate: Delegate, answer: Callable[[], Awaitable[Located]]) -> None:
        try:
            while True:
                try:
                    match = (await answer()).match
                    break
                except Unreachable:  # The disk is full. The core has the request, or will get it.
                    await trio.sleep(RETRY_SECONDS)
                    answer = await self._submit(delegate)
            self._located.append((delegate.nonce, match))
            self._has_news.set()
            self._tell(delegate, await self._end_of(match, attending=delegate.spec.scope))
        except BywayError as error:
            self._tell(delegate, Failure(error.message, error.hint))
        self._unfinished -= 1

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
