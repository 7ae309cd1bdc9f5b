"""Trees of files to the local daemon, and blobs back from any node. Only what is lacking moves."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from byway.client.calls import exchange, expect
from byway.client.session import Session
from byway.files.trees import Snapshot, read_blobs
from byway.protocol.codec import encode
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.parcels import parcels, unparcel
from byway.protocol.queries import Chunk, Done, ReadBlob, ReadBlobs
from byway.protocol.requests import Ask, ClientRequest, Deposit, Lacking, Stored, Upload
from byway.protocol.tasks import Data

T = TypeVar("T")
ASKED_AT_ONCE_MAX = 8192


def request(session: Session, message: ClientRequest, expected: type[T]) -> T:
    """A typed request that waits out a restart of the daemon, or the absence of a peer."""
    return session.persist(lambda: exchange(session.connect(), message, expected))


def send_tree(session: Session, snapshot: Snapshot) -> Data:
    if request(session, Lacking([snapshot.tree]), Lacking).blobs:
        for start in range(0, len(snapshot.blobs), ASKED_AT_ONCE_MAX):
            asked = Lacking(snapshot.blobs[start : start + ASKED_AT_ONCE_MAX])
            for parcel in parcels(request(session, asked, Lacking).blobs):
                _send_parcel(session, snapshot, parcel)
        request(session, Deposit(root=snapshot.root), Done)
    return snapshot.tree


def _send_parcel(session: Session, snapshot: Snapshot, parcel: list[Data]) -> None:
    def upload() -> None:
        connection = session.connect()
        connection.send_payload(encode(Upload(parcel[0].size)))
        for pieces in read_blobs(parcel, snapshot):
            for piece in pieces:
                connection.send_payload(encode(Chunk(piece)))
        expect(connection, Stored)

    if parcel[0].size > CHUNK_BYTES:
        session.persist(upload)
    else:
        contents = [b"".join(pieces) for pieces in read_blobs(parcel, snapshot)]
        request(session, Deposit(contents), Done)


class RemoteBlobs:
    """The blobs that one node holds, as a source for trees."""

    def __init__(self, session: Session, node: str) -> None:
        self._session = session
        self._node = node

    def contents(self, blobs: list[Data]) -> Iterator[Iterable[bytes]]:
        for parcel in parcels(blobs):
            if len(parcel) == 1:
                yield self.pieces(parcel[0])
            else:
                joined = request(self._session, Ask(self._node, ReadBlobs(parcel)), Chunk).content
                yield from ((content,) for content in unparcel(parcel, joined))

    def pieces(self, data: Data) -> Iterator[bytes]:
        if not data.blob:
            yield data.inline
            return
        for offset in range(0, data.size, CHUNK_BYTES):
            yield request(self._session, Ask(self._node, ReadBlob(data, offset)), Chunk).content
