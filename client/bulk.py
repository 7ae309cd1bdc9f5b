"""Trees of files to the local daemon, and blobs back from any node. Only what is lacking moves."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

from byway.client.calls import exchange, expect
from byway.client.connection import Connection
from byway.client.session import Session
from byway.files.trees import Corrupt, Snapshot, sized
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.limits import CHUNK_BYTES, FRAME_BYTES_MAX
from byway.protocol.parcels import expect_chunks, parcels, unparcel
from byway.protocol.queries import Chunk, Done, ReadBlob, ReadBlobs
from byway.protocol.requests import Ask, ClientRequest, Deposit, Lacking, Stored, Upload
from byway.protocol.tasks import Data

T = TypeVar("T")
ASKED_AT_ONCE_MAX = 8192
DEPOSIT_BYTES_MAX = FRAME_BYTES_MAX - (64 << 10)  # Each costs the daemon a flush.


def request(session: Session, message: ClientRequest, expected: type[T]) -> T:
    """A typed request that waits out a restart of the daemon, or the absence of a peer."""
    return session.persist(lambda: exchange(session.connect(), message, expected))


def send_tree(session: Session, snapshot: Snapshot) -> Data:
    if request(session, Lacking([snapshot.tree]), Lacking).blobs:
        for start in range(0, len(snapshot.blobs), ASKED_AT_ONCE_MAX):
            blobs = snapshot.blobs[start : start + ASKED_AT_ONCE_MAX]
            session.persist(partial(_send_lacking, session, snapshot, blobs))
        request(session, Deposit(root=snapshot.root), Done)
    return snapshot.tree


def _send_lacking(session: Session, snapshot: Snapshot, blobs: list[Data]) -> None:
    connection = session.connect()
    small = []
    try:
        for data in exchange(connection, Lacking(blobs), Lacking).blobs:
            if data.size > CHUNK_BYTES:
                _upload(connection, snapshot, data)
            else:
                small.append(data)
        _deposit(connection, snapshot, small)
    except BywayError:
        session.disconnect()  # A request may be half sent, or unanswered.
        raise


def _upload(connection: Connection, snapshot: Snapshot, data: Data) -> None:
    """The daemon hashes what it gets, so a file need not be hashed again here."""
    expect_chunks()
    is_file = snapshot.path_of(data) is not None
    connection.send_payload(encode(Upload(data.size)))
    for piece in snapshot.pieces(data, sized) if is_file else next(snapshot.contents([data])):
        connection.send_payload(encode(Chunk(piece)))
    if expect(connection, Stored).data != data:
        raise snapshot.changed(data) if is_file else Corrupt(data)


def _deposit(connection: Connection, snapshot: Snapshot, blobs: list[Data]) -> None:
    """Each parcel is read while the daemon stores the one before."""
    for number, parcel in enumerate(parcels(blobs, DEPOSIT_BYTES_MAX)):
        payload = encode(Deposit([b"".join(pieces) for pieces in snapshot.contents(parcel)]))
        if number:
            expect(connection, Done)
        connection.send_payload(payload)
    if blobs:
        expect(connection, Done)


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
