"""`config.toml` and the daemon's flags."""

import os
from pathlib import Path

import pytest

from byway.files.config import Config, TaskConfig, load_config
from byway.files.home import Home
from byway.protocol.errors import BywayError

SAMPLE = """\
slots = 3  # Büro
port = 7500
peers = ["ash", "192.0.2.7:7000"]
interfaces = ["eth0"]
discovery = ["mdns"]
owner = "ash"

[labels]
gpu = "a10"

[task]
path = ["/opt/bin"]
env = { TZ = "UTC" }
"""
EXPECTED = Config(
    slots=3,
    labels={"gpu": "a10"},
    peers=["ash:7477", "192.0.2.7:7000"],
    port=7500,
    interfaces=["eth0"],
    discovery=["mdns"],
    owner="ash",
    task=TaskConfig(["/opt/bin"], {"TZ": "UTC"}),
)


@pytest.fixture
def load(tmp_path):
    home = Home(str(tmp_path))

    def load(content=None, **flags):
        if content is not None:
            Path(home.config).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(home, flags)

    return load


def test_no_file_gives_the_defaults(load):
    config = load()
    assert config.slots == len(os.sched_getaffinity(0))
    assert (config.port, config.discovery, config.peers) == (None, ["mdns", "multicast"], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_from_any_editor(load, encoding, newline):
    assert load(SAMPLE.replace("\n", newline).encode(encoding)) == EXPECTED


def test_a_flag_beats_the_file(load):
    config = load(SAMPLE, slots=0, port=0, peer=["elm"], discovery="none", label=["rack=a=1"])
    assert (config.slots, config.port, config.peers, config.discovery) == (0, 0, ["elm:7477"], [])
    assert config.labels == {"gpu": "a10", "rack": "a=1"}
    assert config.interfaces == ["eth0"]
    assert load(SAMPLE, label=["gpu=h100"]).labels == {"gpu": "h100"}


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ('peer = "ash"', "peers", ["ash:7477"]),
        ('peers = "ash, birch:1"', "peers", ["ash:7477", "birch:1"]),
        ('interface = "lo"', "interfaces", ["lo"]),
        ('label = "gpu=a10"', "labels", {"gpu": "a10"}),
        ("labels = { rack = 4, fast = true }", "labels", {"rack": "4", "fast": "true"}),
        ('discovery = "multicast, mDNS"', "discovery", ["mdns", "multicast"]),
        ('discovery = "none"', "discovery", []),
        ("discovery = []", "discovery", []),
        ('slots = "4"', "slots", 4),
        ('task.path = "/a:/b"', "task", TaskConfig(["/a", "/b"])),
    ],
)
def test_a_key_takes_what_its_flag_would(load, line, key, value):
    assert getattr(load(line), key) == value


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        ("slotz = 4", "unknown key 'slotz'; did you mean 'slots'?"),
        ("Port = 4", "did you mean 'port'?"),
        ("zzz = 4", "choose from slots, "),
        ('"\\u001b[2J" = 4', "unknown key"),
        ('[task]\npth = "/a"', "did you mean 'path'?"),
        ("[task]\nslots = 4", "move it above"),
        ('path = "/a"', "it belongs under [task]"),
        ('peer = "a"\npeers = "b"', "set twice"),
        ("slots = -1", "slots: -1 is not a whole number"),
        ("slots = true", "not a whole number"),
        ("port = 65536", "from 0 to 65535"),
        ('peers = "ash:0"', "not HOST or HOST:PORT"),
        ('peers = "http://ash"', "not HOST or HOST:PORT"),
        ('peers = "a..b"', "not HOST or HOST:PORT"),
        ('label = "gpu"', "not KEY=VALUE"),
        ("labels.python = 3.10", "not text"),
        ('task.env.A = "\\u0000"', "NUL"),
        ('discovery = "mnds"', "did you mean 'mdns'?"),
        ('discovery = "none,mdns"', "cannot go with"),
        ("\nslots: 4", "line 2"),
        ("slots = " + "9" * 5000, "not valid TOML"),
        ("slots = " + "[" * 5000, "not valid TOML"),
        (b"\nowner = '\xe9'", "line 2 is not UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_gets_one_line_that_names_the_file(load, content, saying):
    with pytest.raises(BywayError) as caught:
        load(content)
    message = caught.value.message
    assert "config.toml" in message and saying in message and message.isprintable()


def test_an_invisible_space_is_pointed_out(load):
    with pytest.raises(BywayError, match="line 1") as caught:
        load("slots\N{NO-BREAK SPACE}= 4")
    assert "no-break spaces" in caught.value.hint


def test_a_mistake_in_a_flag_names_the_flag(load):
    with pytest.raises(BywayError, match=r"^--label: 'gpu' is not KEY=VALUE"):
        load(label=["gpu"])


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("[::1]:7500", "[::1]:7500"),
        ("2001:DB8:0::7", "[2001:db8::7]:7477"),
        ("[fe80::1%eth0]", "[fe80::1%eth0]:7477"),
        ("ssh://me@gate:2222", "ssh://me@gate:2222"),
    ],
)
def test_a_peer_may_be_an_ipv6_address_or_a_tunnel(load, given, kept):
    assert load(peer=[given]).peers == [kept]


@pytest.mark.parametrize(
    "given", ["[::1]:0", "[::1", ":::", "[fe80::1%]", "ssh://", "ssh://-oBatchMode", "http://ash"]
)
def test_a_peer_that_is_no_address_is_refused(load, given):
    with pytest.raises(BywayError, match=r"--peer: .* is not"):
        load(peer=[given])
