"""Numeric addresses as text: `192.0.2.7:7477` or `[2001:db8::7]:7477`. No I/O.

A link-local one travels without its zone, since a zone means something only on one host.
"""

from collections.abc import Iterable


def ip_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def is_loopback(ip: str) -> bool:
    return ip.startswith("127.") or ip == "::1"


def is_link_local(ip: str) -> bool:
    return ip.startswith("fe80:")


def usable(addresses: Iterable[str], told_by: str) -> list[str]:
    """Another host's loopback addresses would lead back to this one."""
    return [each for each in addresses if is_loopback(told_by) or not is_loopback(ip_of(each))]
