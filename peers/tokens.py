"""An invitation as a person carries it: one word to copy and paste. No I/O."""

import base64
import hashlib
from typing import Annotated

from msgspec import Meta, Struct

from byway.peers.wire import ADDRESSES_MAX
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError, Malformed

PREFIX = "byway1"
TOKEN_CHARS_MAX = 4096
SECRET_BYTES = 16

_CHECK_BYTES = 4
_HINT = "copy all that `byway invite` printed"


class Token(Struct, frozen=True, array_like=True):
    cluster: bytes  # The authority's fingerprint.
    inviter: bytes  # The id of the one node that may be told the secret.
    secret: bytes
    addresses: Annotated[list[str], Meta(min_length=1, max_length=ADDRESSES_MAX)]


_decode = Decoder[Token](Token)


def format_token(token: Token) -> str:
    payload = encode(token)
    return PREFIX + base64.b32encode(payload + _check(payload)).decode().rstrip("=").lower()


def parse_token(text: str) -> Token:
    """Forgives what mail and chat do to a word: wrapping, quotes and capitals."""
    word = "".join(text.split()).strip("\ufeff\"'`\u2018\u2019\u201c\u201d<>.").lower()
    if not word:
        raise BywayError("the token is empty", _HINT)
    if not word.startswith(PREFIX) or len(word) > TOKEN_CHARS_MAX:
        raise BywayError(f"that is not a token: one starts with {PREFIX}", _HINT)
    digits = word.removeprefix(PREFIX)
    try:
        content = base64.b32decode(digits + "=" * (-len(digits) % 8), casefold=True)
        payload, check = content[:-_CHECK_BYTES], content[-_CHECK_BYTES:]
        if check == _check(payload):
            return _decode(payload)
    except (ValueError, Malformed):
        pass
    raise BywayError("the token is mangled: part of it is missing or changed", _HINT)


def _check(payload: bytes) -> bytes:
    return hashlib.sha256(payload).digest()[:_CHECK_BYTES]
