"""Keeps a node listening and announced on whatever addresses its host has at the moment."""

import importlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import trio

from byway.files.config import Config, join_address
from byway.peers import netlink
from byway.peers.addresses import is_loopback
from byway.peers.complaints import Complaints
from byway.peers.door import EVERYWHERE, Door, Place, places_of
from byway.peers.hints import Source
from byway.peers.identity import Identity
from byway.peers.interfaces import Interface, absent, check_names, find_interfaces, for_discovery
from byway.peers.multicast import Multicast
from byway.peers.roster import Roster
from byway.protocol.limits import PORT_DEFAULT

RETRY_SECONDS = 1.0  # After the interfaces could not be read.


class Callbacks(NamedTuple):
    greet: Callable[[trio.SocketStream, str], Awaitable[None]]  # As `Door` needs.
    hint: Callable[[Source, str, str], bool]  # Given an id and an address: were they news?
    moved: Callable[[set[str]], None]  # Given the IP addresses that are gone, if any.
    stretch: Callable[[], int]


class Presence:
    def __init__(
        self,
        identity: Identity,
        config: Config,
        roster: Roster,
        complaints: Complaints,
        callbacks: Callbacks,
    ) -> None:
        self.port = 0  # Until it runs.
        self.interfaces: list[Interface] = []
        self.addresses: list[str] = []  # The best first.
        self._identity = identity
        self._config = config
        self._roster = roster
        self._complaints = complaints
        self._callbacks = callbacks
        self._beacons: dict[Interface, trio.CancelScope] = {}
        self._mdns_round = trio.CancelScope()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        config, roster = self._config, self._roster
        with netlink.subscribe() as subscription:
            check_names(config.interfaces, roster.interfaces)
            interfaces = find_interfaces(config.interfaces)
            usual = [roster.port or PORT_DEFAULT, PORT_DEFAULT, 0]
            async with trio.open_nursery() as nursery:
                door = Door(nursery, self._callbacks.greet, self._complaints)
                door.open(self._places(interfaces), usual if config.port is None else [config.port])
                self.port = door.port
                roster.keep(self.port if config.port is None else roster.port, config.interfaces)
                self._use(interfaces, nursery)
                if "mdns" in config.discovery:
                    nursery.start_soon(self._run_mdns)
                task_status.started()
                while True:
                    await netlink.wait_for_change(subscription)
                    if (interfaces := await self._look()) != self.interfaces:
                        gone = {each.ip for each in self.interfaces if not is_loopback(each.ip)}
                        door.move(self._places(interfaces))
                        self._use(interfaces, nursery)
                        self._callbacks.moved(gone - {each.ip for each in interfaces})

    async def _look(self) -> list[Interface]:
        while True:
            try:
                return find_interfaces(self._config.interfaces)
            except OSError as error:
                self._complaints.say("interfaces", f"cannot read the interfaces: {error.strerror}")
                await trio.sleep(RETRY_SECONDS)

    def _places(self, interfaces: list[Interface]) -> list[Place]:
        return places_of(interfaces) if self._config.interfaces else EVERYWHERE

    def _use(self, interfaces: list[Interface], nursery: trio.Nursery) -> None:
        before, wanted = for_discovery(self.interfaces), for_discovery(interfaces)
        self.interfaces = interfaces
        self.addresses = list(dict.fromkeys(join_address(i.ip, self.port) for i in interfaces))
        self._complaints.note("addresses", f"listening at {', '.join(self.addresses) or 'none'}")
        for name in absent(self._config.interfaces, interfaces):
            self._complaints.say("interfaces", f"{name} is not up with an address; waiting for it")
        if wanted != before:
            self._mdns_round.cancel()
        for interface in self._beacons.keys() - wanted:
            self._beacons.pop(interface).cancel()
        for interface in wanted:
            if "multicast" in self._config.discovery and interface not in self._beacons:
                scope = self._beacons[interface] = trio.CancelScope()
                nursery.start_soon(self._run_beacon, interface, scope)

    async def _run_beacon(self, interface: Interface, scope: trio.CancelScope) -> None:
        heard = partial(self._callbacks.hint, "multicast")
        with scope:
            multicast = Multicast(self._identity, interface, self.port, heard, self._complaints)
            await multicast.run(self._callbacks.stretch)

    async def _run_mdns(self) -> None:
        # zeroconf is slow to import, and nothing else should wait for that.
        await trio.to_thread.run_sync(importlib.import_module, "zeroconf")
        from byway.peers.mdns import Mdns

        heard = partial(self._callbacks.hint, "mdns")
        while True:  # One round at a time, or the last one's goodbye would undo the next.
            with trio.CancelScope() as self._mdns_round:
                if interfaces := for_discovery(self.interfaces):
                    mdns = Mdns(self._identity, interfaces, self.port, heard, self._complaints)
                    await mdns.run(self._callbacks.stretch)
                await trio.sleep_forever()
