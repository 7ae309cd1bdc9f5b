"""Connections through ssh, to the node on a configured host and to the members that it can reach.

`ssh://HOST` is the address of the first, and `ssh://HOST IP:PORT` that of each of the others.
Inside the tunnel, a link is the same mutual TLS as any other.
"""

import socket
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
import trio

from byway.files.config import TUNNEL_PREFIX, split_address
from byway.peers.addresses import ip_of, is_link_local
from byway.peers.wire import Addresses
from byway.protocol.codec import Plain
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.limits import PORT_DEFAULT
from byway.protocol.via import parse_ssh

if TYPE_CHECKING:
    from byway.client.ssh_session import SshSession

OPENING_MAX = 16  # At once. Further ones wait their turn.
REPORT_BYTES_MAX = 4 << 20
REPORT_SECONDS_MAX = 15.0


class _Report(Plain):
    addresses: Addresses


def is_tunnel(address: str) -> bool:
    return address.startswith(TUNNEL_PREFIX)


def through(tunnel: str, addresses: list[str]) -> list[str]:
    return [f"{tunnel} {each}" for each in addresses if not is_link_local(ip_of(each))]


class Tunnels:
    def __init__(self) -> None:
        self._sessions: dict[str, SshSession] = {}
        self._threads = trio.CapacityLimiter(OPENING_MAX)

    def close(self) -> None:
        for session in list(self._sessions.values()):
            session.close()

    async def connect(self, address: str) -> trio.SocketStream:
        """Only a tunnel's own address logs in, and it must not be dialled twice at once."""
        opened = await trio.to_thread.run_sync(
            self._open, address, abandon_on_cancel=True, limiter=self._threads
        )
        return trio.SocketStream(trio.socket.from_stdlib_socket(opened))

    def _open(self, address: str) -> socket.socket:
        from byway.client.ssh_session import SshSession

        tunnel, _, beyond = address.partition(" ")
        session = self._sessions.get(tunnel)
        if not (session and session.is_open):
            if beyond:
                raise Unreachable(f"the tunnel to {tunnel} is down")
            session = self._sessions[tunnel] = SshSession(parse_ssh(tunnel), for_daemon=True)
        if beyond:
            return session.open_tcp(*split_address(beyond))
        if not parse_ssh(tunnel).home:  # This needs no shell, which the key may not be allowed.
            with suppress(Unreachable):
                return session.open_tcp("127.0.0.1", PORT_DEFAULT)
        return session.open_tcp(*_ask_where(session, tunnel))


def _ask_where(session: "SshSession", tunnel: str) -> tuple[str, int]:
    """Where the node on that host listens, by its own word."""
    from byway.client.ssh import failure, remote_command

    asking = ["peers", "--json", "--timeout", str(REPORT_SECONDS_MAX)]
    command = session.run(remote_command(parse_ssh(tunnel), asking))
    output = command.stdout.read(REPORT_BYTES_MAX)
    code, stderr = command.wait()
    if code:
        error = failure(tunnel, code, stderr)
        raise Unreachable(error.message.removeprefix(f"cannot use {tunnel}: "), error.hint)
    try:  # A login script may have printed something first.
        listed = msgspec.json.decode(output[output.index(b"[\n") :], type=list[_Report])
        return split_address(listed[0].addresses[0])
    except (ValueError, IndexError, msgspec.DecodeError):
        raise BywayError("the node there has no address", "run `byway doctor` there") from None
