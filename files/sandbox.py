"""Confining a program to its folder, by bubblewrap or else by Landlock. Never by less."""

import ctypes
import functools
import glob
import json
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from byway.files import restrictions, visible
from byway.files.home import KEEPER_MODULE, Home
from byway.files.keeper import SEALED_PREFIX, Plan
from byway.files.visible import is_inside, links_to, outermost
from byway.protocol.errors import BywayError
from byway.protocol.text import printable

TRIAL_SECONDS_MAX = 10.0
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
GPU_DEVICES = ("/dev/nvidia*", "/dev/kfd", "/dev/dri")
_ISOLATION = ("--unshare-all", "--as-pid-1", "--cap-drop", "ALL")
_FRESH = ("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")


class Mechanism(NamedTuple):
    name: Literal["bubblewrap", "landlock"]
    why: str
    bwrap: str = ""


@functools.cache
def mechanism() -> Mechanism:
    """What confines our children. If nothing can, it raises, and looks again next time."""
    try:
        ctypes.CDLL(restrictions.SECCOMP_LIBRARY)
    except OSError:
        problem = f"a sandbox needs {restrictions.SECCOMP_LIBRARY}, which is not installed"
        raise BywayError(problem, "install libseccomp2") from None
    bwrap = shutil.which("bwrap")
    if bwrap and not (obstacle := _try_out(bwrap)):
        return Mechanism("bubblewrap", f"{bwrap} can make namespaces", os.path.abspath(bwrap))
    lack = f"bubblewrap fails ({obstacle})" if bwrap else "bubblewrap is not installed"
    abi, needed = restrictions.landlock_abi(), restrictions.UNIX_SOCKETS_ABI
    if abi >= needed:
        return Mechanism("landlock", f"{lack}; Landlock does not guard files' modes and times")
    unstopped = "Unix sockets" if abi >= restrictions.SCOPES_ABI else "signals or Unix sockets"
    landlock = f"Landlock ABI {abi} cannot stop {unstopped}" if abi else "there is no Landlock"
    remedy = "let bwrap make user namespaces" if bwrap else "install bubblewrap"
    raise BywayError(
        f"no sandbox is possible: {lack}, and {landlock}",
        f"{remedy}, or use a kernel with Landlock ABI {needed}",
    )


def _try_out(bwrap: str) -> str:
    """What stands in its way, if anything."""
    argv = [bwrap, *_ISOLATION, "--ro-bind", "/", "/", *_FRESH, "--", "/bin/sh", "-c", ":"]
    try:
        trial = subprocess.run(argv, env={}, capture_output=True, timeout=TRIAL_SECONDS_MAX)
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    said = printable(trial.stderr.strip()) or f"it exited with {trial.returncode}"
    return said if trial.returncode else ""


def confine(
    home: Home,
    folder: str,
    temporary: str,
    *,
    network: bool,
    socket: bool,
    gpus: bool = False,
    readable: Sequence[str] = (),
    writable: Sequence[str] = (),
    descriptors: int = 3,
    linger: bool = True,
) -> list[str]:
    """The words to put before a command, so that it runs in `folder` and writes nowhere else.

    They start a process that is not yet confined, so variables that a stranger chose must be
    `sealed`. That process leads a group: signal the group. With `socket`, the command can make the
    requests that a sandboxed task may, provided that it is part of one. Without `linger`, what it
    leaves running is killed at once.
    """
    readable = [*visible.shared(home), *readable, *([home.bin, home.porch] if socket else [])]
    writable = [folder, temporary, *writable]
    devices = [path for pattern in GPU_DEVICES for path in glob.glob(pattern)] if gpus else []
    plan: Plan = {
        "bwrap": [],
        "rules": [],
        "folder": folder,
        "env": variables(home, temporary),
        "network": network,
        "descriptors": descriptors,
        "linger": linger,
    }
    if bwrap := mechanism().bwrap:
        shared_network = ["--share-net"] if network else []
        mounts = _mounts(readable, writable, devices)
        plan["bwrap"] = [bwrap, *_ISOLATION, *shared_network, *mounts, "--chdir", "/"]
    else:
        plan["rules"] = [
            *((path, restrictions.READ) for path in outermost([*readable, "/proc"])),
            *((path, restrictions.WRITE) for path in (*writable, *DEVICES, *devices)),
            *([(home.porch, restrictions.CONNECT)] if socket else []),
        ]
    return [sys.executable, "-EPm", KEEPER_MODULE, home.porch if socket else "", json.dumps(plan)]


def _mounts(readable: list[str], writable: list[str], devices: list[str]) -> list[str]:
    """Everything keeps its path, in a root that is otherwise empty."""
    words, mounted = list(_FRESH), outermost([*readable, *writable])
    for option, paths in ("--ro-bind-try", readable), ("--bind", writable), ("--dev-bind", devices):
        for path in outermost(paths):
            words += [option, path, path]
    links = {link: to for path in (*readable, *writable) for link, to in links_to(path).items()}
    for link, target in links.items():
        if not any(is_inside(link, path) for path in mounted):
            words += ["--symlink", target, link]
    return [*words, "--remount-ro", "/"]


def variables(home: Home, temporary: str) -> dict[str, str]:
    """Those that differ inside a sandbox."""
    changed = {"HOME": temporary, "TMPDIR": temporary, "BYWAY_HOME": home.porch}
    if site.getusersitepackages() in sys.path:  # Byway may be there, and HOME no longer says so.
        changed["PYTHONUSERBASE"] = site.getuserbase()
    return changed


def sealed(home: Home, env: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Gives a confined command exactly `env`, of which nothing like LD_PRELOAD acts any earlier."""
    marks = {name: value for name, value in env.items() if name.startswith(b"BYWAY_")}
    hidden = {SEALED_PREFIX + name: value for name, value in env.items()}
    return {**marks, b"BYWAY_HOME": os.fsencode(home.path), **hidden}


def check_writable(home: Home, folder: str) -> None:
    """Refuse a folder, of someone's choosing, whose writer would be as good as unconfined."""
    real = os.path.realpath(folder)
    held = {
        "the node's folder": [home.path],
        "a home folder": visible.home_folders(),
        "Byway's own install": visible.install(),
        "the system's files": visible.SYSTEM_FOLDERS,
    }
    faults = [
        f"holds {what}"
        for what, paths in held.items()
        if any(is_inside(os.path.realpath(path), real) for path in paths)
    ]
    for what in "the node's folder", "Byway's own install":
        if any(is_inside(real, os.path.realpath(path)) for path in held[what]):
            faults.append(f"is in {what}")
    if any(is_inside(link, real) for link in links_to(folder)):
        faults.append("is reached by a link inside itself")
    if faults:
        raise BywayError(
            f"a sandbox cannot be given {printable(folder)}, which {faults[0]}",
            "name another folder, or use --send and --patch",
        )
