"""Grouping blobs for travel, so that many small ones share a round trip and a flush."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from byway.protocol.limits import CHUNK_BYTES, FRAME_BYTES_MAX
from byway.protocol.tasks import Data

PARCEL_BLOBS_MAX = 2048


def expect_chunks() -> None:
    """Spare each chunk the page faults of fresh memory, which cost as much as its encryption.

    glibc keeps freed memory up to twice the largest block that it has seen freed.
    """
    bytes(FRAME_BYTES_MAX)


def parcels(blobs: Iterable[Data], bytes_max: int = CHUNK_BYTES) -> Iterator[list[Data]]:
    """In order. A parcel fits `bytes_max`, or else is one large blob."""
    parcel: list[Data] = []
    size = 0
    for data in blobs:
        if parcel and (size + data.size > bytes_max or len(parcel) == PARCEL_BLOBS_MAX):
            yield parcel
            parcel, size = [], 0
        parcel.append(data)
        size += data.size
    if parcel:
        yield parcel


def unparcel(parcel: list[Data], joined: bytes) -> list[bytes]:
    """Each blob's content, out of all of them end to end."""
    ends = accumulate((data.size for data in parcel), initial=0)
    return [joined[start:end] for start, end in pairwise(ends)]
