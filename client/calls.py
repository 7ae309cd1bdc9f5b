"""Typed requests to the local daemon, and through it to the other nodes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from byway.client.connection import Connection, NoDaemon
from byway.files.home import Home
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.ids import ID_CHARS
from byway.protocol.operating import PeerReport, Peers, Roster
from byway.protocol.queries import Failure, Find, Match, Matches
from byway.protocol.requests import Ask, ClientRequest, Last, Located, Reply

T = TypeVar("T")
NODES_AT_ONCE_MAX = 32
NODES_AT_ONCE_VIA_MAX = 8  # Each is a session, and sshd allows a login ten.

_decode_reply = Decoder[Reply](Reply)


class UnknownId(BywayError):
    """No node that answered knows the id. Those in `unreached` might."""

    def __init__(self, text: str, unreached: list[str]) -> None:
        unseen = f" on the nodes that answered (not {', '.join(unreached)})" if unreached else ""
        hint = "see `byway ps --all`; `byway gc` may have taken it"
        super().__init__(f"no task has the id {text!r}{unseen}", hint)
        self.unreached = unreached


def exchange(connection: Connection, request: ClientRequest, expected: type[T]) -> T:
    connection.send_payload(encode(request))
    return expect(connection, expected)


def expect(connection: Connection, expected: type[T]) -> T:
    reply = _decode_reply(connection.receive_payload())
    if isinstance(reply, Failure):
        raise (Unreachable if reply.transient else BywayError)(reply.message, reply.hint)
    if not isinstance(reply, expected):
        raise Malformed(f"the daemon answered with an unexpected {type(reply).__name__}")
    return reply


def call(home: Home, request: ClientRequest, expected: type[T]) -> T:
    with Connection(home) as connection:
        return exchange(connection, request, expected)


def on_every_node(
    home: Home, visit: Callable[[Connection, PeerReport], T]
) -> list[tuple[PeerReport, T | None]]:
    """Visit all known nodes at once, each on its own connection. None stands for unreachable."""

    def attempt(peer: PeerReport) -> tuple[PeerReport, T | None]:
        try:
            with Connection(home) as connection:
                return peer, visit(connection, peer)
        except NoDaemon:
            raise
        except Unreachable:
            return peer, None

    with ThreadPoolExecutor(NODES_AT_ONCE_VIA_MAX if home.via else NODES_AT_ONCE_MAX) as pool:
        return list(pool.map(attempt, call(home, Peers(), Roster).peers))


def find_task(home: Home, text: str) -> Match:
    """The task that an id, a unique prefix of one, or `last` stands for."""
    if text == "last":
        return call(home, Last(), Located).match
    prefix = text.strip().lower()
    if not prefix or len(prefix) > ID_CHARS or prefix.strip("0123456789abcdef"):
        raise UnknownId(text, [])
    answers = on_every_node(
        home, lambda connection, peer: exchange(connection, Ask(peer.id, Find(prefix)), Matches)
    )
    found = {match.task: match for _, answer in answers if answer for match in answer.matches}
    if not found:
        raise UnknownId(text, [peer.name for peer, answer in answers if answer is None])
    if len(found) > 1:
        raise BywayError(
            f"{text!r} is the start of several ids: {', '.join(sorted(found)[:4])}",
            "give more of the id",
        )
    return found.popitem()[1]
