"""Typed structs to and from msgpack. Whatever does not fit its type is `Malformed`."""

from typing import Any, Generic, TypeVar

import msgspec

from byway.protocol.errors import Malformed

T = TypeVar("T")


class Plain(msgspec.Struct, omit_defaults=True):
    """Travels as a map, so a reader skips fields that are newer than it is."""


class Tagged(Plain, tag=str.lower, tag_field="kind"):
    """One of several alternatives, told apart by its class name in lower case."""


encode = msgspec.msgpack.Encoder().encode


def kind_of(struct: Tagged) -> str:
    return str(struct.__struct_config__.tag)


class Decoder(Generic[T]):
    def __init__(self, expected: Any) -> None:
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(expected)

    def __call__(self, payload: bytes) -> T:
        try:
            return self._decoder.decode(payload)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Malformed(f"a malformed message: {error}") from None
