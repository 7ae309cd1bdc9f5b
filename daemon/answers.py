"""What a client is to be told of the core's response to its request."""

from typing import TypeVar

from byway.daemon.core.events import Respond
from byway.protocol.errors import BywayError, Malformed
from byway.protocol.messages import Admit, Refuse
from byway.protocol.queries import Match

T = TypeVar("T")


def answer_in(response: Respond, expected: type[T]) -> T:
    if isinstance(response.answer, Refuse):
        raise BywayError(response.answer.reason, response.answer.hint)
    if not isinstance(response.answer, expected):
        raise Malformed("that nonce belongs to another request")
    return response.answer


def match_in(response: Respond) -> Match:
    admit = answer_in(response, Admit)
    return Match(admit.task, admit.run, response.owner)
