"""Where a gathering finds blobs: in nodes' folders, here or over ssh, and on nodes that are up."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from byway.client.calls import exchange
from byway.client.connection import Connection
from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.parcels import parcels, unparcel
from byway.protocol.queries import Chunk, ReadBlob, ReadBlobs
from byway.protocol.requests import Ask
from byway.protocol.tasks import Data

PAGES_MAX = 2000  # Of one tree, which is about 64,000 files. A larger tree is not read.


class OutOfReach(BywayError):
    def __init__(self, data: Data) -> None:
        super().__init__(f"no node that was read can give the blob {data.blob[:12]}")


class Folder(Protocol):
    def read(self, data: Data, offset: int) -> bytes: ...


class Stores:
    def __init__(
        self,
        journals: Sequence[str],
        connection: Connection | None,
        nodes: Mapping[str, str],
        distant: Sequence[Folder] = (),
    ) -> None:
        """`nodes` gives, for a node's blobs, the one to ask through the connection."""
        near = [Blobs(Home(os.path.dirname(os.path.abspath(path)))) for path in journals]
        self._folders: list[Folder] = [*near, *distant]
        self._connection = connection
        self._nodes = dict(nodes)

    def read(self, data: Data, offset: int, holders: Iterable[str]) -> bytes:
        """Up to a chunk."""
        if not data.blob:
            return data.inline[offset:]
        for folder in self._folders:
            try:
                return folder.read(data, offset)
            except (BywayError, OSError):
                continue
        if (content := self._ask(ReadBlob(data, offset), holders)) is None:
            raise OutOfReach(data)
        return content

    def read_parcel(self, parcel: list[Data], holders: Collection[str]) -> list[bytes]:
        if len(parcel) > 1 and (joined := self._ask(ReadBlobs(parcel), holders)) is not None:
            return unparcel(parcel, joined)
        return [
            b"".join(self.read(data, at, holders) for at in range(0, data.size, CHUNK_BYTES))
            for data in parcel
        ]

    def _ask(self, query: ReadBlob | ReadBlobs, holders: Iterable[str]) -> bytes | None:
        for node in holders:
            if self._connection and node in self._nodes:
                try:
                    return exchange(self._connection, Ask(self._nodes[node], query), Chunk).content
                except Unreachable:
                    del self._nodes[node]  # Or each blob would wait for it again.
                except BywayError:
                    continue
        return None


class Manifests:
    """The roots and pages of trees, as a source for `read_entries`."""

    def __init__(self, stores: Stores, holders: Collection[str]) -> None:
        self._stores = stores
        self._holders = holders

    def contents(self, blobs: list[Data]) -> Iterator[Iterable[bytes]]:
        if len(blobs) > PAGES_MAX:
            raise BywayError(f"a tree has over {PAGES_MAX:,} pages")
        for parcel in parcels(blobs):
            yield from ((content,) for content in self._stores.read_parcel(parcel, self._holders))
