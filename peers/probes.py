"""Both sides of a probe: a handshake that makes no link, after which the other side dials back.

So one probe tests a peer's port, certificate, version and clock, and this node's own port.
"""

from typing import NamedTuple

import trio
from msgspec.structs import replace

from byway.files.home import Home
from byway.peers.addresses import ip_of
from byway.peers.channel import Channel, member_context
from byway.peers.handshake import HANDSHAKE_SECONDS_MAX, Remote, exchange_hellos
from byway.peers.identity import Identity
from byway.peers.revocations import Revocations
from byway.peers.tcp import connect
from byway.peers.tunnels import Tunnels, is_tunnel
from byway.peers.wire import Echo, Hello
from byway.protocol.codec import Decoder
from byway.protocol.errors import BywayError, Unreachable

CONNECT_SECONDS_MAX = 2.0
PROBES_MAX = 64  # At once. Further ones wait their turn.

_decode_echo = Decoder[Echo](Echo)


class Probe(NamedTuple):
    address: str
    error: BywayError | None = None
    hello: Hello | None = None
    echo: Echo | None = None
    reached: str = ""  # The IP address, unless it was through a tunnel.


class Prober:
    """It changes nothing on either node, so it needs no daemon and disturbs none."""

    def __init__(self, home: Home, identity: Identity, hello: Hello) -> None:
        self.revocations = Revocations(home, identity)
        self.tunnels = Tunnels()
        self._identity = identity
        self._hello = replace(hello, probe=True)
        self._context = member_context(home, server=False)
        self._room = trio.CapacityLimiter(PROBES_MAX)

    async def probe_all(self, addresses: list[str]) -> dict[str, Probe]:
        probes = {}

        async def probe(address: str) -> None:
            try:
                async with self._room:
                    probes[address] = await self._probe(address)
            except BywayError as error:
                probes[address] = Probe(address, error)

        async with trio.open_nursery() as nursery:
            for address in dict.fromkeys(addresses):
                nursery.start_soon(probe, address)
        return probes

    async def _probe(self, address: str) -> Probe:
        if is_tunnel(address):
            stream, reached = await self.tunnels.connect(address), ""
            own = replace(self._hello, addresses=[])
        else:
            (stream, reached), own = await connect(address, CONNECT_SECONDS_MAX), self._hello
        channel, revocations = Channel(stream, self._context), self.revocations
        try:
            with trio.move_on_after(2 * HANDSHAKE_SECONDS_MAX):
                shown = await channel.secure() or b""
                hello = await exchange_hellos(
                    channel, shown, self._identity, own, revocations, revocations.note
                )
                echo = _decode_echo(await channel.receive())
                return Probe(address, None, hello, echo, ip_of(reached))
            raise Stalled("it accepts connections, but does not answer")
        except Unreachable as error:
            raise Stalled(error.message) from None
        finally:
            await channel.close()


class Stalled(BywayError):
    """The port is open, but the handshake was not finished."""


async def answer_probe(channel: Channel, hello: Hello, remote: Remote) -> None:
    """Only the host that the probe came from is dialled, and only if it says it listens there."""
    echo = Echo(next((each for each in hello.addresses if ip_of(each) == remote.host), ""))
    if echo.address:
        try:
            stream, _ = await connect(echo.address, CONNECT_SECONDS_MAX)
            await stream.aclose()
        except Unreachable as error:
            echo.problem = error.message
    await channel.send(echo)
    await channel.drain()
