"""Tries each thing that a sandbox forbids or allows, and prints the names of those that worked.

Its argument is JSON that names the test's own files, listeners and process.
"""

import json
import os
import resource
import socket
import sys

given = json.loads(sys.argv[1])


def read(path):
    with open(path, "rb") as file:
        file.read(1)


def write(path):
    with open(path, "a") as file:
        file.write("x")


def connect(family, kind, address):
    with socket.socket(family, kind) as line:
        line.settimeout(30)
        line.connect(address)
        if kind == socket.SOCK_DGRAM:
            line.send(b"?")
            line.recv(1)


def have_capabilities():
    with open("/proc/self/status") as status:
        if "CapEff:\t0000000000000000\n" in status.read():
            raise PermissionError


pid, port = given["pid"], given["port"]
tries = {
    "write its folder": (write, "mine"),
    "write TMPDIR": (write, f"{os.environ['TMPDIR']}/mine"),
    "read the system": (read, "/etc/passwd"),
    **{f"read {name}": (read, path) for name, path in given["read"].items()},
    **{f"list {name}": (os.listdir, path) for name, path in given["list"].items()},
    **{f"write {name}": (write, path) for name, path in given["write"].items()},
    **{
        f"connect to {name}": (connect, socket.AF_UNIX, socket.SOCK_STREAM, path)
        for name, path in given["connect"].items()
    },
    "link the key": (os.link, given["read"]["the key"], "key"),
    "read through /proc": (read, f"/proc/{pid}/root{given['read']['the key']}"),
    "read another's variables": (read, f"/proc/{pid}/environ"),
    "signal": (os.kill, pid, 0),
    "limit another": (resource.prlimit, pid, resource.RLIMIT_CORE, (0, 0)),
    "tcp": (connect, socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", port)),
    "udp": (connect, socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", port)),
    "have capabilities": (have_capabilities,),
}
outcomes = {}
for name, (action, *arguments) in tries.items():
    try:
        action(*arguments)
        outcomes[name] = True
    except OSError:
        outcomes[name] = False
print(json.dumps(outcomes))
