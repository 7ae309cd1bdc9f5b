"""The agent's way to its node: the blocking client, in threads, and its task's cells."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import trio

from byway.client.bulk import request
from byway.client.session import Session, new_nonce
from byway.files.home import Home
from byway.protocol.briefs import Brief
from byway.protocol.cells import FACT
from byway.protocol.codec import encode
from byway.protocol.limits import INLINE_BYTES_MAX
from byway.protocol.messages import Recall
from byway.protocol.requests import ClientRequest, Keep
from byway.protocol.tasks import NO_DATA, Cell, Data, Outcome, State

T = TypeVar("T")


def plain(struct: object) -> Any:
    return msgspec.to_builtins(struct, builtin_types=[bytes])


class Node:
    def __init__(self, brief: Brief, remark: Callable[[str, str], None]) -> None:
        self.brief = brief
        self._remark = remark

    def session(self) -> Session:
        return Session(Home(self.brief.home), self._remark, established=True)

    async def use(self, action: Callable[[Session], T]) -> T:
        """It waits out any absence of the daemon or the task's owner."""

        def work() -> T:
            session = self.session()
            try:
                return action(session)
            finally:
                session.disconnect()

        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def ask(self, message: ClientRequest, expected: type[T]) -> T:
        return await self.use(lambda session: request(session, message, expected))

    async def store(self, content: bytes) -> Data:
        if len(content) <= INLINE_BYTES_MAX:
            return Data(len(content), content)
        stored = await self.use(
            lambda session: session.upload_pieces(len(content), lambda at, n: content[at : at + n])
        )
        return msgspec.convert(stored, Data)

    async def load(self, data: Data) -> bytes:
        """An agent's owner keeps its cells, and owns its children."""
        if not data.blob:
            return data.inline
        owner = self.brief.task.owner
        return await self.use(lambda session: b"".join(session.download(plain(data), owner)))

    async def recall(self, key: str, shape: type[T]) -> tuple[T, Data] | None:
        """A cell's value, and the tree of files that goes with it."""
        cell = (await self.ask(Keep(new_nonce(), FACT + key), Recall)).value
        if not (cell and cell.outcome):
            return None
        value = msgspec.msgpack.decode(await self.load(cell.outcome.value), type=shape)
        return value, cell.outcome.files

    async def remember(self, key: str, value: object, files: Data = NO_DATA) -> bool:
        """False if the cell had been written before."""
        outcome = Outcome(State.SUCCEEDED, value=await self.store(encode(value)), files=files)
        return (await self.ask(Keep(new_nonce(), FACT + key, Cell(outcome=outcome)), Recall)).fresh
