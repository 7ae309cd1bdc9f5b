"""Bytes that a message names."""

from typing import Annotated

from msgspec import Meta, Struct

from byway.protocol import limits

# A hash becomes a file's name, so nothing but hex digits gets past the decoder.
Hash = Annotated[str, Meta(pattern=r"^([0-9a-f]{64})?\Z")]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class Data(Struct, frozen=True, omit_defaults=True):
    """Some bytes: here if they are few, else in the blob with this SHA-256."""

    size: Count = 0
    inline: Annotated[bytes, Meta(max_length=limits.INLINE_BYTES_MAX)] = b""
    blob: Hash = ""
    tree: bool = False  # The blob is a tree's root, and stands for all the blobs below it.


NO_DATA = Data()
