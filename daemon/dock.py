"""Blobs that come in from local clients."""

import os
from contextlib import closing
from functools import partial

import trio

from byway.daemon.server import Client
from byway.files.blobs import Blobs
from byway.files.home import Home, remove
from byway.files.staging import Inflow
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.limits import UPLOAD_BYTES_MAX
from byway.protocol.queries import Chunk, Done
from byway.protocol.requests import Deposit, Lacking, Reply, Stored, Upload
from byway.protocol.text import format_size


class Dock:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._blobs = Blobs(home)

    async def __call__(
        self, client: Client, request: Lacking | Deposit | Upload, *, in_task: bool
    ) -> Reply:
        try:
            match request:
                case Lacking():
                    return Lacking(
                        await trio.to_thread.run_sync(self._blobs.lacking, request.blobs)
                    )
                case Deposit():
                    await trio.to_thread.run_sync(self._deposit, request)
                    return Done()
                case Upload():
                    return await self._upload(client, request.size)
        except OSError as error:
            problem = f"cannot store that in {self._home.path}: {error.strerror}"
            kind = Unreachable if in_task else BywayError  # A task was promised, so it waits.
            await client.hang_up(kind(problem, "make room on its disk"))

    def _deposit(self, deposit: Deposit) -> None:
        self._blobs.put_all(deposit.contents)
        if deposit.root is not None:
            self._blobs.put_root(deposit.root)

    async def _upload(self, client: Client, size: int) -> Stored:
        if size > UPLOAD_BYTES_MAX:
            limit = format_size(UPLOAD_BYTES_MAX)
            raise Malformed(f"a file of {format_size(size)} is over the limit of {limit}")
        path = f"{self._home.spool}/{os.urandom(12).hex()}.upload"
        try:
            with closing(Inflow(path)) as inflow:
                while inflow.size < size:
                    if not isinstance(chunk := await client.receive(), Chunk) or not chunk.content:
                        raise Malformed("an upload ended early")
                    await trio.to_thread.run_sync(inflow.add, chunk.content)
            seal = partial(self._blobs.seal, path, known=inflow.content)
            return Stored(await trio.to_thread.run_sync(seal))
        finally:
            remove(path)
