"""Takes each new connection, dialled or accepted, as far as a proved hello.

A newcomer is received and a probe is answered here. Only a member's offer of a link goes further.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import trio
from msgspec.structs import replace

from byway.files.home import Home
from byway.peers.channel import Channel, member_context
from byway.peers.complaints import Complaints
from byway.peers.handshake import HANDSHAKE_SECONDS_MAX, Mismatch, Remote, exchange_hellos
from byway.peers.identity import Identity
from byway.peers.joining import receive_newcomer
from byway.peers.probes import answer_probe
from byway.peers.revocations import Revocations
from byway.peers.wire import Hello
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.operating import Revocation

if TYPE_CHECKING:
    from byway.peers.bundle import Bundle

BUNDLE_SECONDS_MAX = 900.0

log = logging.getLogger(__name__)


class Hosts(NamedTuple):
    """Where meetings lead."""

    consider: Callable[[Channel, Hello, Remote], Awaitable[bool]]  # Has it kept the channel?
    mismatched: Callable[[Mismatch, Remote], None]
    learn: Callable[[list[Revocation]], None]
    names: Callable[[], dict[str, str]]
    stretch: Callable[[], int]


class Meetings:
    def __init__(
        self,
        home: Home,
        identity: Identity,
        hello: Hello,
        revocations: Revocations,
        complaints: Complaints,
        hosts: Hosts,
    ) -> None:
        self._home = home
        self._identity = identity
        self._hello = hello
        self._revocations = revocations
        self._complaints = complaints
        self._hosts = hosts
        self._as_server = member_context(home, server=True)
        self._as_client = member_context(home, server=False)

    @cached_property
    def _bundle(self) -> "Bundle":
        from byway.peers.bundle import Bundle  # Only a sponsor needs it, and all that it loads.

        return Bundle(self._home)

    async def dialled(self, stream: trio.SocketStream, remote: Remote) -> str:
        return await self._meet(Channel(stream, self._as_client), remote)

    async def accepted(self, stream: trio.SocketStream, host: str) -> None:
        try:
            remote = Remote(host, stream.socket.getsockname()[0])
            await self._meet(Channel(stream, self._as_server), remote)
        except Unreachable as error:
            log.debug("a connection from %s came to nothing: %s", host, error)
        except BywayError as error:
            self._complaints.explain(f"refused a connection from {host}", error)

    async def _meet(self, channel: Channel, remote: Remote) -> str:
        """Gives the id that the other side proved. The channel is closed unless it is kept."""
        identity, hosts, kept = self._identity, self._hosts, False
        try:
            with trio.move_on_after(HANDSHAKE_SECONDS_MAX) as limit:
                shown = await channel.secure()
                if shown is None:
                    if await receive_newcomer(channel, self._home, identity, hosts.names()):
                        limit.deadline += BUNDLE_SECONDS_MAX
                        await self._bundle.send(channel)
                    return ""
                # A member of a large cluster may be shaking many hands, and to give up adds one.
                limit.deadline += hosts.stretch() - 1
                own = replace(self._hello, tunnelled=remote.is_tunnel)
                hello = await exchange_hellos(
                    channel, shown, identity, own, self._revocations, hosts.learn
                )
                hello.tunnelled |= own.tunnelled
                if hello.probe:
                    await answer_probe(channel, hello, remote)
                else:
                    kept = await hosts.consider(channel, hello, remote)
                return hello.member.id
            raise Unreachable("the handshake timed out")
        except Mismatch as error:
            hosts.mismatched(error, remote)
            raise
        finally:
            if not kept:
                await channel.close()
