"""A long cable and a slow disk for lab hosts. Both go in before the daemons start."""

import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import lab

DELAY_MS = 20  # Each way.
SYNC_MS = 10

TUNSETIFF = 0x400454CA
IFF_TAP_NO_PI = 0x1002
FRAME_BYTES_MAX = 1 << 16

# Workers get a clean environment, which LD_PRELOAD would not survive. The mount is the host's own.
PRELOAD = """
cp /etc/machine-id "$0" || true
mount -t overlay -o "lowerdir=$0:/etc" overlay /etc
"""


def slow_disk(host):
    lab.require("gcc")
    folder = host.cwd / "etc"
    folder.mkdir()
    shim, source = folder / "slow_sync.so", Path(__file__).with_name("slow_sync.c")
    compiler = ["gcc", "-shared", "-fPIC", f"-DDELAY_MS={SYNC_MS}"]
    subprocess.run([*compiler, "-o", shim, source], check=True)
    (folder / "ld.so.preload").write_text("/etc/slow_sync.so\n")
    if host.run(["sh", "-ec", PRELOAD, folder], check=False).returncode:
        raise lab.Unavailable("cannot mount an overlay on /etc")
    assert b"slow_sync.so" in host.run(["env", "-i", "cat", "/proc/self/maps"]).stdout


@contextmanager
def long_cable(*pair):
    """Joins two hosts through a thread in place of their switch, as not every kernel has netem."""
    with ExitStack() as stack:
        ends = [stack.enter_context(_tap(host)) for host in pair]
        stop, stopping = os.pipe()
        carrier = threading.Thread(target=_carry, args=[*ends, stop], daemon=True)
        carrier.start()
        stack.callback(os.close, stop)
        stack.callback(carrier.join)
        stack.callback(os.close, stopping)
        yield


@contextmanager
def _tap(host):
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise lab.Unavailable("cannot open /dev/net/tun")
    with open("/dev/net/tun", "r+b", buffering=0) as tap:
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"cable", IFF_TAP_NO_PI))
        resident = host.spawn(["sh", "-c", "echo; exec sleep inf"])
        resident.stdout.readline()
        subprocess.run(["ip", "link", "set", "cable", "netns", str(resident.pid)], check=True)
        host.ip(
            "address flush dev eth0",
            "link set eth0 down",
            f"address add {host.address}/24 broadcast + dev cable",
            "link set cable up",
        )
        yield tap.fileno()


def _carry(one, other, stop):
    across, under_way = {one: other, other: one}, deque()
    while True:
        wait = max(0, under_way[0][0] - time.monotonic()) if under_way else None
        readable, _, _ = select.select([one, other, stop], [], [], wait)
        if stop in readable:
            return
        for end in readable:
            frame = os.read(end, FRAME_BYTES_MAX)
            under_way.append((time.monotonic() + DELAY_MS / 1000, across[end], frame))
        while under_way and under_way[0][0] <= time.monotonic():
            with suppress(OSError):  # As on any cable, a frame for a link that is down is lost.
                os.write(*under_way.popleft()[1:])
