"""Dials the addresses that hints give, for each node that has no live link."""

from collections.abc import Awaitable, Callable

import trio

from byway.files.config import Config
from byway.peers.addresses import ip_of
from byway.peers.complaints import Complaints
from byway.peers.handshake import Remote
from byway.peers.hints import Hints, Source
from byway.peers.roster import Roster
from byway.peers.tcp import connect
from byway.peers.tunnels import Tunnels, is_tunnel
from byway.protocol.errors import BywayError, Unreachable

CONNECT_SECONDS_MAX = 1.5  # Starting afresh finds a healed path sooner than TCP's back-off does.


class Dialler:
    def __init__(
        self,
        config: Config,
        roster: Roster,
        complaints: Complaints,
        meet: Callable[[trio.SocketStream, Remote], Awaitable[str]],
    ) -> None:
        """`meet` must close the stream or hand it on, and gives the id that was proved."""
        self.tunnels = Tunnels()
        self._configured = config.peers
        self._roster = roster
        self._complaints = complaints
        self._meet = meet
        self._hints = Hints(config.peers)
        self._own_addresses: list[str] = []
        self._zones: list[int] = []
        self._may_dial = trio.Event()

    async def run(self, is_wanted: Callable[[str], bool], stretch: Callable[[], int]) -> None:
        for node_id, peer in self._roster.peers.items():
            self.remember(node_id, peer.addresses)
        async with trio.open_nursery() as nursery:
            while True:
                self._may_dial = trio.Event()
                self._hints.stretch = stretch()
                for address in self._hints.take_due(is_wanted, trio.current_time()):
                    nursery.start_soon(self._dial, address)
                await self._may_dial.wait()

    def wake(self) -> None:
        self._may_dial.set()

    def moved(self, own_addresses: list[str], zones: list[int]) -> None:
        """This host's network has changed, so what failed before says nothing now."""
        self._own_addresses, self._zones = own_addresses, zones
        self._hints.forgive()
        self.wake()

    def hint(self, source: Source, node_id: str, address: str) -> bool:
        """Whether it is news."""
        if address in self._own_addresses:  # As every host's docker bridge has the same one.
            return False
        news = self._hints.add(source, node_id, address, trio.current_time())
        if news:
            self._credit(node_id)
            self.wake()
        return news

    def remember(self, node_id: str, addresses: list[str]) -> None:
        self._hints.remember(node_id, addresses, trio.current_time())
        self._credit(node_id)

    def _credit(self, node_id: str) -> None:
        if peer := self._roster.peers.get(node_id):
            self._roster.credit(node_id, self._hints.sources(node_id, peer.addresses))

    async def _dial(self, address: str) -> None:
        answered = None
        try:
            answered = await self._meet(*await self._open(address))
        except Unreachable as error:
            if address in self._configured:
                self._complaints.say("dial", f"cannot reach {address}: {error}")
        except BywayError as error:
            answered = ""
            self._complaints.explain(f"gave up on {address}", error)
        self._hints.dialled(address, answered, trio.current_time())
        self._credit(answered or "")
        self.wake()  # Another address may be waiting its turn.

    async def _open(self, address: str) -> tuple[trio.SocketStream, Remote]:
        if is_tunnel(address):
            return await self.tunnels.connect(address), Remote(address.partition(" ")[0])
        stream, reached = await connect(address, CONNECT_SECONDS_MAX, self._zones)
        return stream, Remote(ip_of(reached), stream.socket.getsockname()[0], reached)
