"""Opens a TCP connection to a name or an address, of either family."""

import os
import socket
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

import trio

from byway.files.config import join_address, split_address
from byway.peers.addresses import is_link_local
from byway.peers.interfaces import find_interfaces, zones
from byway.protocol.errors import Unreachable

RESOLVE_SECONDS_MAX = 10.0
LOOKUPS_MAX = 16  # At once. Further names wait their turn.
HEAD_START_SECONDS = 0.1  # For each of a name's addresses over the next.
NO_ANSWER = "no answer"

# Apart from trio's own, so that a dead name server cannot take the threads that read files.
_lookups = trio.CapacityLimiter(LOOKUPS_MAX)


async def connect(
    address: str, seconds_max: float, known_zones: list[int] | None = None
) -> tuple[trio.SocketStream, str]:
    """A connection to HOST:PORT, and the numeric address that it reached.

    A link-local address with no zone is tried in each of `known_zones`, or else in all.
    """
    host, port = split_address(address)
    places = [place for ip in await _resolve(host) for place in _zoned(ip, known_zones)]
    reached: list[tuple[trio.SocketStream, str]] = []
    reasons: list[str] = []

    async def attempt(ip: str, zone: int, failed: trio.Event) -> None:
        try:
            with trio.fail_after(seconds_max):
                stream = await _connect(ip, zone, port)
            reached.append((stream, join_address(ip, port)))
            nursery.cancel_scope.cancel()
        except trio.TooSlowError:
            reasons.append(NO_ANSWER)
        except OSError as error:
            reasons.append(os.strerror(error.errno or 0))
        failed.set()

    try:
        async with trio.open_nursery() as nursery:
            for ip, zone in places:
                nursery.start_soon(attempt, ip, zone, failed := trio.Event())
                with trio.move_on_after(HEAD_START_SECONDS):
                    await failed.wait()
        if reached:
            return reached.pop(0)
    finally:
        for spare, _ in reached:
            spare.socket.close()
    raise Unreachable(reasons[0] if reasons else "this host has no link-local address")


def _zoned(ip: str, known_zones: list[int] | None) -> list[tuple[str, int]]:
    ip, _, zone = ip.partition("%")
    try:
        if zone:
            return [(ip, socket.if_nametoindex(zone))]
    except OSError:
        raise Unreachable(f"this host has no interface {zone}") from None
    if not is_link_local(ip):
        return [(ip, 0)]
    return [(ip, n) for n in (zones(find_interfaces([])) if known_zones is None else known_zones)]


async def _resolve(host: str) -> list[str]:
    with suppress(ValueError):
        return [str(ip_address(host))]
    look_up = partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    try:
        with trio.fail_after(RESOLVE_SECONDS_MAX):
            found = await trio.to_thread.run_sync(look_up, abandon_on_cancel=True, limiter=_lookups)
    except (OSError, trio.TooSlowError):
        raise Unreachable(f"the name {host} does not resolve") from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


async def _connect(ip: str, zone: int, port: int) -> trio.SocketStream:
    connection = trio.socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
    try:
        await connection.connect((ip, port, 0, zone) if ":" in ip else (ip, port))
        return trio.SocketStream(connection)
    except BaseException:
        connection.close()
        raise
