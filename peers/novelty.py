"""Reads a link's frames, passing over what a newer release has added where that is safe. No I/O.

A frame of an unknown kind is skipped, and an unknown query or answer fails only its own call. An
unknown message in an Envelope would have to be acknowledged without being handled, so it ends the
link: adding one takes a new protocol number.
"""

from collections.abc import Callable
from typing import Any, get_args

from byway.peers.wire import LinkFrame, Return
from byway.protocol.codec import Decoder, Plain
from byway.protocol.errors import Malformed
from byway.protocol.queries import Answer, Failure, Query
from byway.protocol.tasks import Count, Member
from byway.protocol.text import clip
from byway.protocol.versions import RELEASE


class _Kind(Plain):
    kind: str


class _Outline(_Kind):
    number: Count = 0
    query: _Kind | None = None
    answer: _Kind | None = None


def _kinds(union: Any) -> set[str]:
    return {each.__struct_config__.tag for each in get_args(union)}


_FRAMES, _QUERIES, _ANSWERS = _kinds(LinkFrame), _kinds(Query), _kinds(Answer)
_decode = Decoder[LinkFrame](LinkFrame)
_decode_kind = Decoder[_Kind](_Kind)
_decode_outline = Decoder[_Outline](_Outline)


def decode_tolerantly(
    payload: bytes, sender: Member, reply: Callable[[Return], None]
) -> LinkFrame | None:
    """None if there is nothing more to do about it."""
    try:
        return _decode(payload)
    except Malformed:
        if _decode_kind(payload).kind not in _FRAMES:
            return None
        outline = _decode_outline(payload)
        if outline.query and outline.query.kind not in _QUERIES:
            reply(Return(outline.number, _too_new("query", outline.query.kind, sender)))
            return None
        if outline.answer and outline.answer.kind not in _ANSWERS:
            return Return(outline.number, _too_new("answer", outline.answer.kind, sender))
        raise


def _too_new(what: str, kind: str, sender: Member) -> Failure:
    return Failure(
        f"the {what} {clip(kind, 32)!r} from {sender.name} (Byway {clip(sender.version, 32)}) "
        f"is unknown to a node with Byway {RELEASE}",
        "upgrade the older one",
    )
