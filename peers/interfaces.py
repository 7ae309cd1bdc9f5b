"""This host's network interfaces, and the TCP port on them."""

import errno
import fcntl
import socket
import struct
from typing import NamedTuple

import ifaddr

from byway.files.config import Config
from byway.protocol.errors import BywayError
from byway.protocol.limits import PORT_DEFAULT

BACKLOG = 512

_SIOCGIFFLAGS = 0x8913
_IFF_UP = 0x1
_IFF_RUNNING = 0x40


class Interface(NamedTuple):
    """One IPv4 address of an interface."""

    name: str
    ip: str


def is_loopback(address: str) -> bool:
    return address.startswith("127.")


def find_interfaces(names: list[str]) -> list[Interface]:
    """The named ones; else all that are up but loopback; else loopback."""
    found = [
        Interface(adapter.name, ip.ip)
        for adapter in ifaddr.get_adapters()
        for ip in adapter.ips
        if isinstance(ip.ip, str) and _flags(adapter.name) & _IFF_UP
    ]
    for name in names:
        if not any(name in interface for interface in found):
            choices = ", ".join(dict.fromkeys(interface.name for interface in found)) or "none"
            raise BywayError(
                f"no interface {name!r} is up with an IPv4 address (this host has {choices})",
                "change --interface, or `interfaces` in config.toml",
            )
    if names:
        return [interface for interface in found if {*interface} & {*names}]
    outward = [interface for interface in found if not is_loopback(interface.ip)]
    # Those with a carrier go first, since only the first few addresses are told to others.
    return sorted(outward, key=lambda each: not _flags(each.name) & _IFF_RUNNING) or found


def listen(
    config: Config, interfaces: list[Interface], remembered: int | None
) -> list[socket.socket]:
    """Listening sockets that share one port."""
    ips = sorted({each.ip for each in interfaces}) if config.interfaces else ["0.0.0.0"]
    ports = [remembered or PORT_DEFAULT, PORT_DEFAULT, 0] if config.port is None else [config.port]
    for port in ports:
        try:
            return _listen(ips, port)
        except OSError as error:
            failure = error
    cause = "it is taken" if failure.errno == errno.EADDRINUSE else failure.strerror
    raise BywayError(
        f"cannot listen on port {port}: {cause}",
        "give another with --port, or set none to have a free one chosen",
    )


def _listen(ips: list[str], port: int) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    try:
        for ip in ips:
            sockets.append(listener := socket.socket())
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((ip, port))
            listener.listen(BACKLOG)
            port = listener.getsockname()[1]
    except OSError:
        for listener in sockets:
            listener.close()
        raise
    return sockets


def _flags(name: str) -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            reply = fcntl.ioctl(probe, _SIOCGIFFLAGS, struct.pack("40s", name.encode()))
        except OSError:
            return 0  # It went away as we looked.
    return int(struct.unpack_from("H", reply, 16)[0])
