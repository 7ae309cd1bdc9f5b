"""Which of this host's addresses a node uses, and in what order it tells others of them."""

from ipaddress import ip_address, ip_network
from typing import NamedTuple

from byway.peers import netlink
from byway.peers.addresses import is_link_local, is_loopback
from byway.protocol.errors import BywayError

DISCOVERING_MAX = 16  # Addresses. Linux lets one socket join 20 groups.

_GUEST_KINDS = ("veth", "tun")  # How containers and virtual machines are plugged into a bridge.


class Interface(NamedTuple):
    """One address of an interface."""

    name: str
    number: int
    ip: str
    prefix: int
    carrier: bool
    multicast: bool

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.ip

    def is_next_to(self, ip: str) -> bool:
        return ip_address(ip) in ip_network((self.ip, self.prefix), strict=False)


def find_interfaces(names: list[str]) -> list[Interface]:
    """The named ones; else all that are up but loopback; else loopback. The best come first."""
    devices = {device.number: device for device in netlink.devices()}
    bridges = {number for number, device in devices.items() if device.kind == "bridge"}
    # Such as docker0, which has the same address on every host and leads to none of the others.
    inward = bridges - {each.master for each in devices.values() if each.kind not in _GUEST_KINDS}
    found = [
        Interface(device.name, number, ip, prefix, device.carrier, device.multicast)
        for number, ip, prefix in netlink.assignments()
        if (device := devices.get(number)) and device.up and device.master not in bridges
    ]
    found.sort(
        key=lambda each: (
            not each.carrier,
            each.number in inward,
            is_link_local(each.ip),
            each.is_ipv6,
        )
    )
    if names:
        return [each for each in found if each.name in names or each.ip in names]
    return [each for each in found if not is_loopback(each.ip)] or found


def absent(names: list[str], interfaces: list[Interface]) -> list[str]:
    present = {word for each in interfaces for word in (each.name, each.ip)}
    return [name for name in names if name not in present]


def check_names(names: list[str], seen_before: list[str]) -> None:
    """One that this host has never had is more likely a slip than a VPN that is yet to start."""
    known = [device.name for device in netlink.devices()]
    for name in absent(names, find_interfaces(names)):
        if name == "lo":  # Nothing will bring that one up later.
            raise BywayError(
                "the interface lo is not up with an address", "see `ip address show lo`"
            )
        if name not in known and name not in seen_before:
            raise BywayError(
                f"no interface {name!r} is known (this host has {', '.join(known)})",
                "change --interface, or `interfaces` in config.toml",
            )


def for_discovery(interfaces: list[Interface]) -> list[Interface]:
    """Where multicast can go. For IPv6 that is the link-local address, which all there reach."""
    able = [
        each
        for each in interfaces
        if each.carrier
        and (each.multicast or (is_loopback(each.ip) and not each.is_ipv6))
        and (is_link_local(each.ip) or not each.is_ipv6)
    ]
    return able[:DISCOVERING_MAX]


def zones(interfaces: list[Interface]) -> list[int]:
    """The interfaces on which a link-local address might be."""
    numbers = (each.number for each in interfaces if each.carrier and is_link_local(each.ip))
    return list(dict.fromkeys(numbers))[:DISCOVERING_MAX]
