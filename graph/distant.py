"""Both ends of `--from ssh://HOST`: reading a node's folder on another host, with no daemon there.

`byway relay --journal` opens the folder as whoever logged in, says whose it is, and then answers
one request at a time. It changes nothing.
"""

import os
from contextlib import ExitStack, suppress
from typing import BinaryIO, TypeVar

from byway.client.ssh import NOISE_BYTES_MAX, RELAY_READY, failure, remote_command
from byway.files.blobs import Blobs
from byway.files.home import Home, check_readable, user_name
from byway.journal.reader import Reader
from byway.protocol.codec import Decoder, Tagged, encode
from byway.protocol.errors import BywayError, Malformed
from byway.protocol.frames import HEADER_BYTES, frame
from byway.protocol.limits import FRAME_BYTES_MAX
from byway.protocol.queries import Chunk, Failure, Page, ReadBlob, ReadRecords
from byway.protocol.records import Shelf
from byway.protocol.tasks import Data
from byway.protocol.text import clip, printable
from byway.protocol.versions import PROTOCOL, PROTOCOL_OLDEST, RELEASE, agree
from byway.protocol.via import parse_ssh

T = TypeVar("T")


class Opened(Tagged):
    node: str
    name: str
    latest: bytes | None  # The login's row on the shelf LATEST.
    release: str
    oldest: int
    protocol: int


class ListRuns(Tagged):
    """Answered by Runs."""

    prefix: str


class Runs(Tagged):
    runs: list[str]


Request = ListRuns | ReadRecords | ReadBlob
Reply = Opened | Runs | Page | Chunk | Failure

_decode_request = Decoder[Request](Request)
_decode_reply = Decoder[Reply](Reply)


def _send(stream: BinaryIO, message: Request | Reply) -> None:
    stream.write(frame(encode(message)))
    stream.flush()


def _receive(stream: BinaryIO) -> bytes | None:
    """None at the end, be that in the middle of a frame."""
    if len(header := stream.read(HEADER_BYTES)) < HEADER_BYTES:
        return None
    if (size := int.from_bytes(header, "big")) > FRAME_BYTES_MAX:
        raise Malformed(f"a frame of {size} bytes is over the limit of {FRAME_BYTES_MAX}")
    return payload if len(payload := stream.read(size)) == size else None


def serve_journal(home: Home, requests: BinaryIO, replies: BinaryIO) -> None:
    path = home.path if os.path.isfile(home.path) else home.journal
    check_readable(path, "log in as one of them, or start the daemon and use --via")
    reader, blobs = Reader(path), Blobs(Home(os.path.dirname(path)))
    latest = reader.row(Shelf.LATEST, user_name(os.getuid()))
    opened = Opened(*reader.identity(), latest, RELEASE, PROTOCOL_OLDEST, PROTOCOL)
    replies.write(RELAY_READY)
    _send(replies, opened)
    while (payload := _receive(requests)) is not None:
        reply: Reply
        try:
            match _decode_request(payload):
                case ListRuns(prefix):
                    reply = Runs(reader.runs(prefix))
                case ReadRecords(run, after):
                    reply = reader.page(run, after)
                case ReadBlob(data, offset):
                    reply = Chunk(blobs.read(data, offset))
        except BywayError as error:
            reply = Failure(error.message, error.hint)
        _send(replies, reply)


class DistantReader:
    """As much of a journal's `Reader`, and of its `Blobs`, as a gathering needs."""

    def __init__(self, text: str) -> None:
        from byway.client.ssh_session import SshSession

        self.path = text
        address = parse_ssh(text)
        with ExitStack() as stack:
            try:
                session = stack.enter_context(SshSession(address))
                self._command = session.run(remote_command(address, ["relay", "--journal"]))
            except BywayError as error:
                raise self._unreadable(error) from None
            stack.callback(self._close_streams)
            self._skip_noise()
            self._opened = opened = self._expect(Opened)
            if agree(opened.oldest, opened.protocol) is None:
                there = f"Byway {clip(printable(opened.release), 32)}, protocol {opened.protocol}"
                problem = f"it runs {there}, and this is {RELEASE}, protocol {PROTOCOL}"
                raise self._unreadable(BywayError(problem, "upgrade the older one"))
            self.close = stack.pop_all().close

    def identity(self) -> tuple[str, str]:
        return self._opened.node, self._opened.name

    @property
    def latest(self) -> bytes | None:
        return self._opened.latest

    def runs(self, prefix: str) -> list[str]:
        return self._call(ListRuns(prefix), Runs).runs

    def page(self, run: str, after: int) -> Page:
        return self._call(ReadRecords(run, after), Page)

    def read(self, data: Data, offset: int) -> bytes:
        return self._call(ReadBlob(data, offset), Chunk).content

    def _skip_noise(self) -> None:
        room, marker = NOISE_BYTES_MAX, RELAY_READY.lstrip()
        while (line := self._command.stdout.readline(room)) != marker:
            if not line:
                raise self._ended()
            room -= len(line)

    def _call(self, request: Request, expected: type[T]) -> T:
        if self._command.stdout.closed:
            raise self._ended()
        with suppress(OSError):  # The read finds out why.
            _send(self._command.stdin, request)
        return self._expect(expected)

    def _expect(self, expected: type[T]) -> T:
        try:
            payload = _receive(self._command.stdout)
            reply = None if payload is None else _decode_reply(payload)
        except Malformed as error:
            self._close_streams()
            raise self._unreadable(error) from None
        if reply is None:
            raise self._ended()
        if isinstance(reply, Failure):
            raise self._unreadable(BywayError(reply.message, reply.hint))
        if not isinstance(reply, expected):
            raise self._unreadable(BywayError(f"it sent an unexpected {type(reply).__name__}"))
        return reply

    def _close_streams(self) -> None:
        with suppress(OSError):
            self._command.stdin.close()
        self._command.stdout.close()

    def _ended(self) -> BywayError:
        try:
            error: BywayError = failure(self.path, *self._command.wait())
        except BywayError as broken:
            error = broken
        return self._unreadable(error)

    def _unreadable(self, error: BywayError) -> BywayError:
        """It becomes a gap, which has no room for a hint of its own."""
        cause = error.message.removeprefix(f"cannot use {self.path}: ")
        hint = f"; {error.hint}" if error.hint else ""
        return BywayError(f"cannot read {self.path}: {cause}{hint}")
