"""`--via`: the way to a distant node's socket, through the user's own ssh and `byway relay`.

A command may open many connections. They share one ssh login, so a password is asked for once.
"""

import functools
import hashlib
import os
import shlex
import socket
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from byway.protocol.errors import EXIT_NOT_FOUND, BywayError, Unreachable
from byway.protocol.text import clip, printable
from byway.protocol.via import SshAddress, parse_ssh, ssh_by_hand

RELAY_READY = b"\nbyway relay: ready\n"  # Whatever a login script prints before this is skipped.
NOISE_BYTES_MAX = 1 << 20
PIECE_BYTES = 256 << 10
REDIAL_SECONDS = 2.0  # Hosts ban clients that fail faster.
SSH_FAILED = 255

# A login that is not interactive often lacks these folders.
_LAUNCH = 'PATH="$PATH:$HOME/.local/bin:/usr/local/bin" BYWAY_VIA= exec byway "$@"'
_OPTIONS = ("RemoteCommand=none", "ClearAllForwardings=yes", "EscapeChar=none")
_PROXY_FAILED = "Connection closed by UNKNOWN"  # A shared login discards what the proxy says.
_UNLESS_CONFIGURED = {
    "serveraliveinterval": ("0", ["ServerAliveInterval=5"]),
    "connecttimeout": ("none", ["ConnectTimeout=15"]),
}

_failed_at: dict[str, float] = {}
_children: list["subprocess.Popen[bytes]"] = []


def remote_command(address: SshAddress, arguments: list[str]) -> str:
    """A line for any login shell, that runs `byway` there."""
    home = ["env", f"BYWAY_HOME={address.home}"] if address.home else []
    return shlex.join([*home, "sh", "-c", _LAUNCH, "sh", *arguments])


@functools.cache
def _ssh(via: str) -> list[str]:
    address = parse_ssh(via)
    target = ["-l", address.user] if address.user else []
    target += ["-p", str(address.port)] if address.port else []
    target += ["--", address.host]
    try:
        shown = subprocess.run(["ssh", "-G", *target], capture_output=True, errors="replace").stdout
    except FileNotFoundError:
        raise BywayError("--via needs ssh, which is not on PATH", "install OpenSSH") from None
    theirs = {line.partition(" ")[0]: line.partition(" ")[2] for line in shown.splitlines()}
    options = list(_OPTIONS)
    for key, (unset, ours) in _UNLESS_CONFIGURED.items():
        options += ours if theirs.get(key, unset) == unset else []
    if "controlpath" not in theirs and (folder := _private_folder()):
        # Not ssh's own %C, which is the same for one address behind two jump hosts.
        login = hashlib.sha256(shown.encode()).hexdigest()[:32]
        options += ["ControlMaster=auto", f"ControlPath={folder}/{login}", "ControlPersist=10"]
    return ["ssh", "-T", *(f"-o{option}" for option in options), *target]


def _private_folder() -> str:
    """Empty if someone else has made it."""
    folder = f"/tmp/byway-ssh-{os.getuid()}"  # Short, since it holds sockets.
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        found = os.lstat(folder)
    except OSError:
        return ""
    return folder if (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700) else ""


def open_relay(via: str) -> socket.socket:
    """A socket that behaves as the distant node's own. ssh ends when it is closed."""
    with tempfile.TemporaryFile() as complaints:
        return _start_relay(via, [], complaints)[0]


def run_there(via: str, arguments: list[str], show: Callable[[bytes], None]) -> int:
    """Run one of the commands that read the node's folder. It ends if we do."""
    with tempfile.TemporaryFile() as complaints:
        line, ssh = _start_relay(via, ["--run", *arguments], complaints)
        with line, suppress(ConnectionResetError):
            line.send(b"\n", socket.MSG_NOSIGNAL)
            while piece := line.recv(PIECE_BYTES):
                show(piece)
        if (code := ssh.wait()) not in (0, 1):
            raise _complaint(via, code, complaints)
        return code


def _start_relay(
    via: str, flags: list[str], complaints: IO[bytes]
) -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    argv = [*_ssh(via), remote_command(parse_ssh(via), ["relay", *flags])]
    if failed_at := _failed_at.pop(via, 0.0):
        time.sleep(max(0.0, failed_at + REDIAL_SECONDS - time.monotonic()))
    _children[:] = [child for child in _children if child.poll() is None]
    ours, theirs = socket.socketpair()
    with theirs:
        line = theirs.fileno()
        ssh = subprocess.Popen(argv, stdin=line, stdout=line, stderr=complaints)
    _children.append(ssh)
    if _skip_noise(ours):
        return ours, ssh
    ours.close()
    code = ssh.wait()
    _failed_at[via] = time.monotonic()
    raise _complaint(via, code, complaints)


def _complaint(via: str, code: int, complaints: IO[bytes]) -> Unreachable:
    complaints.seek(max(0, complaints.seek(0, os.SEEK_END) - NOISE_BYTES_MAX))
    return failure(via, code, complaints.read())


def _skip_noise(line: socket.socket) -> bool:
    """The relay says nothing more until it is asked, so this cannot read too far."""
    heard = b""
    while not heard.endswith(RELAY_READY):
        if len(heard) > NOISE_BYTES_MAX or not (piece := line.recv(4096)):
            return False
        heard += piece
    return True


def failure(via: str, code: int, complaints: bytes) -> Unreachable:
    lines = [clip(printable(line.strip()), 300) for line in complaints.splitlines() if line.strip()]
    if code == EXIT_NOT_FOUND:
        return Unreachable(f"Byway is not installed at {via}", "install it there, on PATH")
    hint = f"check that `{ssh_by_hand(parse_ssh(via))}` works" if code == SSH_FAILED else ""
    if lines and lines[-1].startswith("hint: "):
        hint = f"there, {lines.pop().removeprefix('hint: ')}"
    if code == SSH_FAILED and lines and lines[-1].startswith(_PROXY_FAILED):
        lines.append("its jump host or proxy gave no connection")
    cause = lines[-1].removeprefix("byway: ") if lines else f"ssh exited with {code}"
    return Unreachable(f"cannot use {via}: {cause}", hint)
