"""A node's settings: `config.toml`, overridden by the daemon's flags.

Each key has one reader, which takes a flag's value and the file's alike.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from ipaddress import IPv6Address
from typing import Any

import msgspec

from byway.files.home import Home
from byway.files.models import read_models
from byway.files.toml import read_toml, suggestion
from byway.protocol.agents import Model
from byway.protocol.errors import BywayError
from byway.protocol.limits import GPUS_MAX, LABELS_MAX, PORT_DEFAULT, SLOTS_MAX, TEXT_CHARS_MAX
from byway.protocol.text import clip, parse_duration, parse_size
from byway.protocol.via import parse_ssh

CONFIG_BYTES_MAX = 1 << 20  # A larger file is refused.
PEERS_MAX = 256
KEEP_SECONDS_DEFAULT = 30 * 86400.0
KEEP_BYTES_DEFAULT = 20 << 30
PORT_MAX = 65535
TUNNEL_PREFIX = "ssh://"
DISCOVERY = ("mdns", "multicast")

_ADDRESS = re.compile(r"([A-Za-z0-9_][A-Za-z0-9_.-]{0,252})(?::([0-9]{1,5}))?")
_IPV6 = re.compile(r"\[([0-9A-Fa-f:.]{2,45}(?:%[A-Za-z0-9_.-]{1,15})?)\](?::([0-9]{1,5}))?")
_OTHER_SPELLINGS = {"slot": "slots", "label": "labels", "peer": "peers", "interface": "interfaces"}


def _usable_cpus() -> int:
    return min(len(os.sched_getaffinity(0)), SLOTS_MAX)


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def automatic_labels() -> dict[str, str]:
    system = os.uname()
    return {"os": system.sysname.lower(), "arch": system.machine}


class TaskConfig(msgspec.Struct):
    path: list[str] = []
    env: dict[str, str] = {}


class Config(msgspec.Struct):
    slots: int = msgspec.field(default_factory=_usable_cpus)
    gpus: int = 0
    memory: int = msgspec.field(default_factory=_physical_memory)  # What tasks may reserve.
    labels: dict[str, str] = {}
    peers: list[str] = []  # Each is HOST:PORT, or starts with TUNNEL_PREFIX.
    port: int | None = None  # None is the usual port if that is free. 0 is any.
    interfaces: list[str] = []  # Empty for all that are suitable.
    discovery: list[str] = msgspec.field(default_factory=lambda: list(DISCOVERY))
    owner: str = ""
    keep_for: float = KEEP_SECONDS_DEFAULT  # How long a finished run is kept. 0 is for ever.
    keep_size: int = KEEP_BYTES_DEFAULT  # Past it, the oldest finished runs go. 0 is no limit.
    notify: list[str] = []
    models: dict[str, Model] = {}
    group: str = ""  # Whose members may use the socket, beside the daemon's own user.
    metrics: tuple[str, int] | None = None  # Where Prometheus may scrape.
    task: TaskConfig = msgspec.field(default_factory=TaskConfig)


def load_config(home: Home, flags: Mapping[str, object]) -> Config:
    """A flag replaces the file's value, except that labels are merged one by one."""
    saved = _settings(_read_file(home.config), f"{home.config}: ")
    given = read_flags(flags)
    labels = saved.get("labels", {}) | given.get("labels", {})
    if len(automatic_labels() | labels) > LABELS_MAX:
        raise BywayError(
            f"{len(labels)} labels, with os and arch, are over the limit of {LABELS_MAX}",
            "drop some",
        )
    return Config(**(saved | given | {"labels": labels}))


def read_flags(flags: Mapping[str, object]) -> dict[str, Any]:
    return _settings(flags, "--")


def split_address(address: str) -> tuple[str, int]:
    """The halves of HOST[:PORT]. An IPv6 address needs its brackets only before a port."""
    host = ""
    if match := _ADDRESS.fullmatch(address):
        parts = match[1].removesuffix(".").split(".")
        host = match[1] if all(0 < len(part) < 64 for part in parts) else ""
    elif match := _IPV6.fullmatch(address) or _IPV6.fullmatch(f"[{address}]"):
        with suppress(ValueError):
            host = str(IPv6Address(match[1]))
    if match and host and 0 < (port := int(match[2] or PORT_DEFAULT)) <= PORT_MAX:
        return host, port
    raise BywayError(
        f"{_show(address)} is not HOST or HOST:PORT",
        f"give a name or an address, such as 192.0.2.7:{PORT_DEFAULT} or [::1]:{PORT_DEFAULT}",
    )


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _read_file(path: str) -> dict[str, Any]:
    try:
        return read_toml(path, CONFIG_BYTES_MAX, '`slots = 4` or `peers = ["ash"]`')[0]
    except FileNotFoundError:
        return {}


def _settings(values: Mapping[str, object], origin: str) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for spelling, value in values.items():
        key = _OTHER_SPELLINGS.get(spelling, spelling)
        if key not in _READERS:
            hint = suggestion(spelling, _READERS)
            if spelling in TaskConfig.__struct_fields__:
                hint = "it belongs under [task]"
            raise BywayError(f"{origin}unknown key {_show(spelling)}; {hint}")
        if key in settings:
            raise BywayError(f"{origin}{key} is set twice, in singular and plural", "keep one")
        try:
            settings[key] = _READERS[key](value)
        except BywayError as error:
            raise BywayError(f"{origin}{spelling}: {error.message}", error.hint) from None
    return settings


def _show(value: object) -> str:
    return clip(repr(value), 80)


def _number(value: object, most: int) -> int:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value.strip()):
        value = int(value)
    if type(value) is not int or not 0 <= value <= most:
        raise BywayError(f"{_show(value)} is not a whole number from 0 to {most}")
    return value


def _size(value: object) -> int:
    return parse_size(str(value) if type(value) is int else _text(value))


def _duration(value: object) -> float:
    return parse_duration(str(value) if type(value) is int else _text(value))


def _listening_address(value: object) -> tuple[str, int]:
    """PORT, which means on the loopback, or HOST:PORT."""
    host, _, port = (str(value) if type(value) is int else _text(value)).rpartition(":")
    return host.strip("[] ") or "127.0.0.1", _number(port, PORT_MAX)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise BywayError(f"{_show(value)} is not text", "put it in double quotes")
    if "\0" in value:
        raise BywayError(f"{_show(value)} holds a NUL character", "remove it")
    return value


def _short_text(value: object) -> str:
    text = _text(value).strip()
    if len(text) > TEXT_CHARS_MAX or not text.isprintable():
        raise BywayError(f"{_show(text)} is not up to {TEXT_CHARS_MAX} printable characters")
    return text


def _texts(value: object) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) else [value])]


def _command(value: object) -> list[str]:
    if not isinstance(value, list):
        raise BywayError("it takes a list of arguments", 'write it like ["/usr/local/bin/page-me"]')
    return _texts(value)


def _words(value: object) -> list[str]:
    """Items that hold no comma or space, so that either may separate them."""
    words = (word for text in _texts(value) for word in text.replace(",", " ").split())
    return list(dict.fromkeys(words))


def _pairs(value: object) -> dict[str, str]:
    """A table, or K=V texts."""
    if not isinstance(value, dict):
        halves = [text.partition("=") for text in _texts(value)]
        for key, equals, _ in halves:
            if not equals:
                raise BywayError(f"{_show(key)} is not KEY=VALUE", "write it like gpu=a10")
        value = {key: item for key, _, item in halves}
    pairs = {}
    for key, item in value.items():
        if not key.strip() or "=" in key:
            raise BywayError(f"{_show(key)} cannot be a key", "give a name without `=`")
        # Not floats: 3.10 would silently become "3.1".
        pairs[_short_text(key)] = str(item).lower() if isinstance(item, int) else _text(item)
    return pairs


def _labels(value: object) -> dict[str, str]:
    return {key: _short_text(item) for key, item in _pairs(value).items()}


def _peer(word: str) -> str:
    if word.startswith(TUNNEL_PREFIX):
        parse_ssh(word)
        return word
    return join_address(*split_address(word))


def _peers(value: object) -> list[str]:
    addresses = [_peer(word) for word in _words(value)]
    if len(addresses) > PEERS_MAX:
        raise BywayError(f"more than {PEERS_MAX} are given", "a few lead to all the others")
    return list(dict.fromkeys(addresses))


def _discovery(value: object) -> list[str]:
    words = [word.lower() for word in _words(value)]
    if words == ["none"]:
        return []
    for word in words:
        if word == "none":
            raise BywayError("'none' cannot go with another choice", "give one or the other")
        if word not in DISCOVERY:
            raise BywayError(f"{_show(word)} is unknown; {suggestion(word, [*DISCOVERY, 'none'])}")
    return [source for source in DISCOVERY if source in words]


def _task(value: object) -> TaskConfig:
    if not isinstance(value, dict):
        raise BywayError("it is not a table", "write [task], with path and env below it")
    for key in value:
        if _OTHER_SPELLINGS.get(key, key) in _READERS:
            raise BywayError(f"{key!r} does not belong under [task]; move it above that line")
        if key not in TaskConfig.__struct_fields__:
            hint = suggestion(key, TaskConfig.__struct_fields__)
            raise BywayError(f"unknown key {_show(key)}; {hint}")
    folders = [folder for text in _texts(value.get("path", [])) for folder in text.split(":")]
    path = [os.path.expanduser(folder) for folder in folders if folder]
    return TaskConfig(path, _pairs(value.get("env", {})))


_READERS: dict[str, Callable[[object], object]] = {
    "slots": lambda value: _number(value, SLOTS_MAX),
    "gpus": lambda value: _number(value, GPUS_MAX),
    "memory": _size,
    "labels": _labels,
    "peers": _peers,
    "port": lambda value: _number(value, PORT_MAX),
    "interfaces": _words,
    "discovery": _discovery,
    "owner": _short_text,
    "keep_for": _duration,
    "keep_size": _size,
    "group": _short_text,
    "metrics": _listening_address,
    "notify": _command,
    "models": read_models,
    "task": _task,
}
