"""Announces this node as a `_byway._tcp` service, and browses for the cluster's others.

zeroconf blocks and runs asyncio, so all of it stays on other threads. Anyone can forge these
records; they only say where to dial.

Every member answers a question, and every member reads each answer. So a member of a large cluster
asks none, and greets no newcomer: the newcomer's own announcement is enough for it to be dialled.
"""

import asyncio
import queue
import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import trio
import zeroconf
from zeroconf import DNSAddress, DNSOutgoing, DNSQuestion  # type: ignore[attr-defined]

from byway.files.config import join_address
from byway.peers.addresses import is_loopback
from byway.peers.complaints import Complaints
from byway.peers.identity import Identity
from byway.peers.interfaces import Interface
from byway.peers.wire import ADDRESSES_MAX, NODES_MAX
from byway.protocol.ids import ID_CHARS, short
from byway.protocol.versions import PROTOCOL

SERVICE = "_byway._tcp.local."
ANNOUNCE_SECONDS = 15.0  # Browsers soon stop asking, so two LANs that are joined would never meet.
ANNOUNCE_SECONDS_MAX = 100.0  # However large the cluster, since its records last for 120 s.
MEMBER_ASKS_AT_SECONDS = (3.0, 6.0)  # By then, a newcomer to a large cluster knows its size.
BROWSER_ASKS_AT_SECONDS = (0.0, 1.5, 4.0)
REPLY_SECONDS_MIN = 0.05  # Between the announcements that greet a newcomer.
REPEATS_SECONDS = 2.0  # An announcement comes several times, and is passed on once in this time.
LABEL_NAME_CHARS_MAX = 40  # Leaves room for the id in a DNS label.
CHANGES_MAX = 1024  # Waiting to be looked at. Further ones must be announced again.

_TYPE_PTR, _CLASS_IN = 12, 1
_Hint = tuple[str, str]  # An id and an address.


def _question() -> DNSOutgoing:
    """A unicast reply would reach only one of the daemons that share this host's port."""
    packet = DNSOutgoing(flags=0)
    packet.add_question(DNSQuestion(SERVICE, _TYPE_PTR, _CLASS_IN))
    return packet


class _Listener(zeroconf.RecordUpdateListener):
    """Tells which services each packet was about, once the cache has it."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        super().__init__()
        self._changed = changed
        self._names: set[str] = set()

    def async_update_records(
        self, zc: zeroconf.Zeroconf, now: float, records: list[zeroconf.RecordUpdate]
    ) -> None:
        for update in records:
            if isinstance(update.new, DNSAddress):
                services = zc.cache.async_entries_with_server(update.new.name)
                self._names.update(service.name for service in services)
            else:
                self._names.add(update.new.name)

    def async_update_records_complete(self) -> None:
        for name in self._names:
            if name.endswith(f".{SERVICE}"):
                self._changed(name)
        self._names.clear()


class Mdns:
    def __init__(
        self,
        identity: Identity,
        interfaces: list[Interface],
        port: int | None,
        heard: Callable[[str, str], bool],
        complaints: Complaints,
    ) -> None:
        """`heard` is given an id and an address, and says whether they were news.

        With no port, it only browses, and hears of this node too.
        """
        self._cluster = identity.cluster
        self._ips = [interface.ip for interface in interfaces]
        self._where = [each.number if each.is_ipv6 else each.ip for each in interfaces]
        self._heard = heard
        self._question_delays = MEMBER_ASKS_AT_SECONDS if port else BROWSER_ASKS_AT_SECONDS
        self._complaints = complaints
        label = f"{identity.name[:LABEL_NAME_CHARS_MAX].replace('.', '-')}-{short(identity.id)}"
        self._service = zeroconf.ServiceInfo(
            SERVICE,
            f"{label}.{SERVICE}",
            port=port,
            properties={"id": identity.id, "cluster": identity.cluster, "protocol": str(PROTOCOL)},
            server=f"byway-{identity.id}.local.",  # The host's own name is avahi's to announce.
            parsed_addresses=self._ips[:ADDRESSES_MAX],
        )
        self._changes: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None means stop.

    async def run(self, stretch: Callable[[], int] = lambda: 1) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_thread, stretch)
            try:
                await trio.sleep_forever()
            finally:
                self._changes.put(None)

    async def _run_thread(self, stretch: Callable[[], int]) -> None:
        try:
            await trio.to_thread.run_sync(self._serve, stretch, limiter=trio.CapacityLimiter(1))
        except (OSError, RuntimeError, zeroconf.Error) as error:  # An address may have just gone.
            self._complaints.say("mdns", f"no mDNS discovery: {error!r}")

    def _serve(self, stretch: Callable[[], int]) -> None:
        responder = zeroconf.Zeroconf(self._where)
        try:
            responder.add_listener(_Listener(self._changed), None)
            if self._service.port:
                self._register(responder)
            self._confine(responder)
            self._follow(responder, lambda: trio.from_thread.run_sync(stretch))
        finally:
            responder.close()

    def _register(self, responder: zeroconf.Zeroconf) -> None:
        # The name holds our id, so there is no need to spend a second probing for a clash. Unlike
        # the blocking call, this does not wait for the announcement to be repeated.
        assert responder.loop
        registering = responder.async_register_service(self._service, cooperating_responders=True)
        asyncio.run_coroutine_threadsafe(registering, responder.loop).result()

    def _confine(self, responder: zeroconf.Zeroconf) -> None:
        if all(map(is_loopback, self._ips)):
            # zeroconf always binds the wildcard address, which other hosts could reach.
            for reader in responder.engine.readers:
                with suppress(PermissionError):  # Before Linux 5.7, only root may.
                    reader.sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")

    def _changed(self, name: str) -> None:
        if self._changes.qsize() < CHANGES_MAX:
            self._changes.put(name)

    def _follow(self, responder: zeroconf.Zeroconf, stretch: Callable[[], int]) -> None:
        names: dict[str, tuple[list[_Hint], float]] = {}  # What was passed on, and when.
        announced = time.monotonic()
        announce_at = announced + ANNOUNCE_SECONDS
        questions = [announced + delay for delay in self._question_delays]
        while True:
            now = time.monotonic()
            if questions and now >= questions[0]:
                del questions[0]
                if stretch() == 1:
                    responder.send(_question())
            if now >= announce_at:
                announced = now
                announce_at = now + min(ANNOUNCE_SECONDS * stretch(), ANNOUNCE_SECONDS_MAX)
                if self._service.port:
                    responder.send(responder.generate_service_broadcast(self._service, None))
            with suppress(queue.Empty):
                name = self._changes.get(timeout=max(0, min([announce_at, *questions]) - now))
                if name is None:
                    return
                told, when = names.pop(name, ([], 0.0))
                if hints := self._look_up(responder, name):
                    if hints != told or time.monotonic() > when + REPEATS_SECONDS:
                        trio.from_thread.run_sync(self._pass_on, hints)
                        when = time.monotonic()
                    if not told and stretch() == 1:
                        announce_at = announced + REPLY_SECONDS_MIN
                    names[name] = hints, when
                    if len(names) > NODES_MAX:
                        del names[next(iter(names))]

    def _look_up(self, responder: zeroconf.Zeroconf, name: str) -> list[_Hint]:
        """What the cache holds, if the service is another node of this cluster."""
        try:
            service = zeroconf.ServiceInfo(SERVICE, name)
        except zeroconf.BadTypeInNameException:
            return []
        is_own = name == self._service.name and self._service.port
        if is_own or not service.load_from_cache(responder):
            return []
        node_id = service.decoded_properties.get("id") or ""
        if service.decoded_properties.get("cluster") != self._cluster:
            return []
        if not service.port or not re.fullmatch(f"[0-9a-f]{{{ID_CHARS}}}", node_id):
            return []
        ips = service.parsed_addresses()[:ADDRESSES_MAX]
        return [(node_id, join_address(ip, service.port)) for ip in ips]

    def _pass_on(self, hints: list[_Hint]) -> None:
        for hint in hints:
            self._heard(*hint)
