"""Sends this node's beacon on one interface, and listens there for others'.

Every member reads every beacon, so in a large cluster each sends its own less often. Whoever must
hear them all soon calls the roll: it sends a beacon's header alone.
"""

import random
import socket
import struct
from collections.abc import Callable

import trio

from byway.files.config import join_address
from byway.peers.beacon import BEACON_BYTES_MAX, Beacon, beacon_header, make_beacon, parse_beacon
from byway.peers.complaints import Complaints
from byway.peers.identity import Identity
from byway.peers.interfaces import Interface
from byway.peers.wire import NODES_MAX
from byway.protocol.errors import Malformed
from byway.protocol.limits import PORT_DEFAULT

GROUP = ("239.255.74.77", PORT_DEFAULT)
GROUP_IPV6 = "ff12::7477"
BEACON_SECONDS = 1.0  # In a small cluster. No roll call makes them more frequent than this.
BEACON_SECONDS_MAX = 120.0
RETRY_SECONDS = 5.0  # After the group could not be joined.
REPLY_SECONDS_MIN = 0.05  # Between the beacons that greet a newcomer to a small cluster.
JUNK_PAUSE_SECONDS = 0.001  # After each useless datagram. The kernel drops what then overflows.

_IP_MULTICAST_ALL = 49


class Multicast:
    def __init__(
        self,
        identity: Identity,
        interface: Interface,
        port: int | None,
        heard: Callable[[str, str], bool],
        complaints: Complaints,
    ) -> None:
        """`heard` is given an id and an address, and says whether they were news.

        With no port, it calls the roll and listens.
        """
        assert identity.membership
        self._authority = identity.membership.authority
        self._interface = interface
        self._roll_call = beacon_header(self._authority)
        self._own = self._roll_call
        if port:
            self._own = make_beacon(identity, join_address(interface.ip, port))
        self._group = (GROUP_IPV6, GROUP[1], 0, interface.number) if interface.is_ipv6 else GROUP
        self._heard = heard
        self._complaints = complaints
        self._checked: dict[bytes, Beacon] = {}  # Beacons repeat, and signatures are costly.

    async def run(self, stretch: Callable[[], int] = lambda: 1) -> None:
        family = socket.AF_INET6 if self._interface.is_ipv6 else socket.AF_INET
        while True:
            try:
                with trio.socket.socket(family, socket.SOCK_DGRAM) as udp:
                    await self._join(udp)
                    await self._converse(udp, stretch)
            except OSError as error:
                self._complain(f"no beacons on {self._interface.name}: {error.strerror}")
            await trio.sleep(RETRY_SECONDS)

    async def _join(self, udp: trio.socket.SocketType) -> None:
        # Naming the interface is what works with no default route.
        number = struct.pack("i", self._interface.number)
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if self._interface.is_ipv6:  # The group's zone binds the socket to the interface.
            request = socket.inet_pton(socket.AF_INET6, GROUP_IPV6) + number
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, request)
        else:
            request = socket.inet_aton(GROUP[0]) + socket.inet_aton(self._interface.ip) + number
            udp.setsockopt(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)  # Hear this interface only.
            udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, request)
            udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
        await udp.bind(self._group)

    async def _converse(self, udp: trio.socket.SocketType, stretch: Callable[[], int]) -> None:
        while True:
            await self._announce(udp)
            sent = trio.current_time()
            seconds = min(BEACON_SECONDS * stretch() ** 2, BEACON_SECONDS_MAX)
            with trio.move_on_at(sent + seconds) as pause:
                while True:
                    datagram, (host, *_) = await udp.recvfrom(BEACON_BYTES_MAX + 1)
                    if datagram == self._own:
                        continue
                    if datagram == self._roll_call:
                        soon = trio.current_time() + random.uniform(0, BEACON_SECONDS)
                        pause.deadline = min(pause.deadline, max(soon, sent + BEACON_SECONDS))
                    elif datagram.startswith(self._roll_call) and (
                        beacon := self._check(datagram, host)
                    ):
                        if self._heard(*beacon) and stretch() == 1:
                            pause.deadline = sent + REPLY_SECONDS_MIN
                        continue
                    await trio.sleep(JUNK_PAUSE_SECONDS)

    async def _announce(self, udp: trio.socket.SocketType) -> None:
        try:
            await udp.sendto(self._own, self._group)
        except OSError as error:
            self._complain(f"cannot send a beacon on {self._interface.name}: {error.strerror}")

    def _check(self, datagram: bytes, host: str) -> Beacon | None:
        if datagram not in self._checked:
            if len(self._checked) >= NODES_MAX:
                self._checked.clear()
            try:
                self._checked[datagram] = parse_beacon(datagram, self._authority)
            except Malformed as error:
                self._complaints.say("beacon", f"ignored a datagram from {host}: {error}")
        return self._checked.get(datagram)

    def _complain(self, text: str) -> None:
        self._complaints.say("multicast", text)
