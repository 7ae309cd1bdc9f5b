"""The kernel's interfaces and addresses, and word of each change to them, from rtnetlink(7).

getifaddrs(3) tells neither which addresses are still being tested for duplicates, nor which
interfaces are only ports of a bridge.
"""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

import trio

RECEIVE_BYTES = 64 << 10
SETTLE_SECONDS = 0.05  # One change of network is a burst of messages.

_HEADER = struct.Struct("IHHII")  # nlmsghdr
_DEVICE = struct.Struct("BxHiII")  # ifinfomsg
_ADDRESS = struct.Struct("BBBBI")  # ifaddrmsg
_ATTRIBUTE = struct.Struct("HH")  # rtattr
_NLMSG_ERROR, _NLMSG_DONE, _RTM_GETLINK, _RTM_GETADDR = 2, 3, 18, 22
_NLM_F_REQUEST_DUMP = 0x301
_NLA_TYPE_MASK = 0x3FFF
_RTMGRP_LINK_AND_ADDRESSES = 0x1 | 0x10 | 0x100
_IFLA_IFNAME, _IFLA_MASTER, _IFLA_LINKINFO, _IFLA_INFO_KIND = 3, 10, 18, 1
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_IFF_UP, _IFF_MULTICAST, _IFF_LOWER_UP = 0x1, 0x1000, 0x10000
_IFA_F_TEMPORARY_FAILED_OR_TENTATIVE = 0x01 | 0x08 | 0x40


class Device(NamedTuple):
    number: int
    name: str
    kind: str  # "bridge", "veth" and so on. Empty for hardware.
    master: int  # The number of the bridge or bond that it is part of, or 0.
    up: bool
    carrier: bool
    multicast: bool


class Assignment(NamedTuple):
    device: int
    ip: str
    prefix: int


def devices() -> list[Device]:
    found = []
    for body in _dump(_RTM_GETLINK, _DEVICE.size):
        _, _, number, flags, _ = _DEVICE.unpack_from(body)
        fields = _attributes(body[_DEVICE.size :])
        kind = _attributes(fields.get(_IFLA_LINKINFO, b"")).get(_IFLA_INFO_KIND, b"")
        (master,) = struct.unpack("I", fields.get(_IFLA_MASTER, bytes(4)))
        states = (bool(flags & bit) for bit in (_IFF_UP, _IFF_LOWER_UP, _IFF_MULTICAST))
        found.append(Device(number, _text(fields[_IFLA_IFNAME]), _text(kind), master, *states))
    return found


def assignments() -> list[Assignment]:
    """The addresses that can be bound now and are meant to last."""
    found = []
    for body in _dump(_RTM_GETADDR, _ADDRESS.size):
        family, prefix, flags, _, device = _ADDRESS.unpack_from(body)
        if family == socket.AF_INET or (
            family == socket.AF_INET6 and not flags & _IFA_F_TEMPORARY_FAILED_OR_TENTATIVE
        ):
            fields = _attributes(body[_ADDRESS.size :])
            packed = fields.get(_IFA_LOCAL) or fields[_IFA_ADDRESS]  # On a VPN, that is the peer's.
            found.append(Assignment(device, socket.inet_ntop(family, packed), prefix))
    return found


def subscribe() -> trio.socket.SocketType:
    """A socket for `wait_for_change`. Open it before looking, so that nothing is missed."""
    with _open() as route:
        route.bind((0, _RTMGRP_LINK_AND_ADDRESSES))
        return trio.socket.from_stdlib_socket(route.dup())


async def wait_for_change(subscription: trio.socket.SocketType) -> None:
    with trio.CancelScope() as burst:
        while True:
            try:
                await subscription.recv(1)
            except OSError as error:
                if error.errno != errno.ENOBUFS:  # Messages were lost, which is news too.
                    raise
            burst.deadline = min(burst.deadline, trio.current_time() + SETTLE_SECONDS)


def _open() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)


def _dump(request: int, size: int) -> Iterator[bytes]:
    with _open() as route:
        header = _HEADER.pack(_HEADER.size + size, request, _NLM_F_REQUEST_DUMP, 1, 0)
        route.send(header + bytes(size))
        while True:
            for kind, body in _split(route.recv(RECEIVE_BYTES), _HEADER):
                if kind == _NLMSG_DONE:
                    return
                if kind == _NLMSG_ERROR:
                    code = -struct.unpack_from("i", body)[0]
                    raise OSError(code, os.strerror(code))
                yield body


def _attributes(data: bytes) -> dict[int, bytes]:
    return {kind & _NLA_TYPE_MASK: value for kind, value in _split(data, _ATTRIBUTE)}


def _split(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes alike start with a length and a type, and are padded to four."""
    start = 0
    while start + header.size <= len(data):
        length, kind, *_ = header.unpack_from(data, start)
        yield kind, data[start + header.size : start + length]
        start += (length + 3) & ~3


def _text(value: bytes) -> str:
    return value.rstrip(b"\0").decode(errors="replace")
