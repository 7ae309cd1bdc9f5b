"""The local socket. Whatever a client does wrong costs it its own connection, and nothing else."""

import errno
import logging
import math
import socket
import struct
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn

import trio

from byway.daemon.lines import Line
from byway.files.home import user_name
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError, Malformed, Unreachable
from byway.protocol.queries import Failure
from byway.protocol.requests import ClientRequest, Greeting, Reply
from byway.protocol.versions import PROTOCOL, RELEASE, agree

CLIENTS_MAX = 4096  # Further ones wait to be accepted.
REQUESTS_AHEAD_MAX = 2  # With more of them waiting, the connection is not read.
GREETING_SECONDS = 10.0  # For a new connection to say something.
SILENCE_SECONDS = 300.0  # Between an answer and the next request.
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)  # These pass.

log = logging.getLogger(__name__)
_decode_greeting = Decoder[Greeting](Greeting)
_decode_request = Decoder[ClientRequest](ClientRequest)


class _Passing(Malformed, Unreachable):
    """It costs the connection, but the client may come again: it, or we, were merely busy."""


class _Inbox:
    """Requests that came together are taken with no checkpoint between, and so share a commit."""

    def __init__(self) -> None:
        self._payloads: deque[bytes] = deque()
        self._changed = trio.lowlevel.ParkingLot()

    async def fill_from(self, line: Line) -> None:
        """Until the client is gone."""
        while not line.at_end:
            await line.wait_readable()
            self._payloads += line.receive_now()
            self._changed.unpark_all()
            while len(self._payloads) > REQUESTS_AHEAD_MAX:
                await self._changed.park()
        await trio.lowlevel.checkpoint()

    async def take(self, seconds: float) -> bytes | None:
        if not self._payloads:
            with trio.move_on_after(seconds):
                while not self._payloads:
                    await self._changed.park()
        if len(self._payloads) == REQUESTS_AHEAD_MAX + 1:
            self._changed.unpark_all()
        return self._payloads.popleft() if self._payloads else None


@dataclass
class Client:
    pid: int
    user: str
    _line: Line
    _inbox: _Inbox
    attempt: str | None  # If that was settled as it connected.
    gone: bool = False  # Its request was cancelled because it hung up, and not by our shutdown.

    async def send(self, reply: Reply) -> None:
        await self._line.send(encode(reply))

    async def hang_up(self, error: BywayError) -> NoReturn:
        """Refuse a request whose remaining frames are not worth reading."""
        await self.send(_failure(error))
        raise Malformed("the request was refused")

    async def _payload(self, seconds: float) -> bytes:
        if (payload := await self._inbox.take(seconds)) is None:
            raise _Passing(f"the client said nothing for {seconds:.0f} s")
        return payload

    async def greet(self) -> None:
        greeting = _decode_greeting(await self._payload(GREETING_SECONDS))
        theirs = greeting.protocol
        if agree(theirs if greeting.oldest is None else greeting.oldest, theirs) is None:
            raise Malformed(
                f"this client speaks protocol {theirs}, and the daemon ({RELEASE}) {PROTOCOL}",
                "upgrade Byway where the daemon runs, and restart it"
                if theirs > PROTOCOL
                else "upgrade Byway where the client runs",
            )

    async def receive(self, *, patient: bool = False) -> ClientRequest:
        return _decode_request(await self._payload(math.inf if patient else SILENCE_SECONDS))


Service = Callable[[Client, ClientRequest], Awaitable[None]]
Identify = Callable[[int], str | None]


async def serve_clients(
    listening: socket.socket, service: Service, identify: Identify = lambda pid: None
) -> None:
    listener = trio.socket.from_stdlib_socket(listening)
    room = trio.Semaphore(CLIENTS_MAX)

    async def serve(connection: trio.socket.SocketType) -> None:
        with connection:
            await _converse(connection, service, identify)
        room.release()

    async with trio.open_nursery() as nursery:
        while True:
            await room.acquire()
            try:
                nursery.start_soon(serve, (await listener.accept())[0])
            except OSError as error:
                log.warning("cannot accept a client: %s", error.strerror)
                room.release()
                await trio.sleep(1)


async def _converse(
    connection: trio.socket.SocketType, service: Service, identify: Identify
) -> None:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    line = Line(connection)
    inbox = _Inbox()
    client = Client(pid, user_name(uid), line, inbox, identify(pid))
    problem: Malformed | None = None

    async def answer_requests() -> None:
        nonlocal problem
        try:
            await client.greet()
            while True:
                await _answer(client, await client.receive(), service)
        except* (Malformed, OSError) as errors:
            problem = _problem_in(errors)
        nursery.cancel_scope.cancel()

    # Reading goes on beside a long request, so that a client's leaving ends its wait.
    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer_requests)
        try:
            await inbox.fill_from(line)
        except Malformed as error:
            problem = error
        client.gone = True
        nursery.cancel_scope.cancel()
    if problem:
        with trio.move_on_after(1):
            await client.send(_failure(problem))


async def _answer(client: Client, request: ClientRequest, service: Service) -> None:
    try:
        await service(client, request)
    except Malformed:
        raise
    except BywayError as error:
        await client.send(_failure(error))


def _problem_in(error: Exception) -> Malformed:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Malformed):
        return error
    log.warning("cannot answer a client: %s", error)
    passing = isinstance(error, OSError) and error.errno in SHORTAGES
    hint = "mend that on the node; `byway doctor` may help"
    return (_Passing if passing else Malformed)(f"the daemon could not answer: {error}", hint)


def _failure(error: BywayError) -> Failure:
    return Failure(error.message, error.hint, transient=isinstance(error, Unreachable))
