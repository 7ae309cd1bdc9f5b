"""Moves this program into network, mount and pid namespaces of its own.

From then on no packet reaches the machine's interfaces, and no process or mount outlives it.
"""

import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import sys
from contextlib import contextmanager

from byway.files.home import SYSTEM_HOME

CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
MS_NOSUID_NODEV_NOEXEC = 0xE
MS_REC_PRIVATE = 0x44000
PR_SET_PDEATHSIG = 1
SIOCSIFFLAGS = 0x8914
IFF_UP = 1

MARK = "LAB_ENCLOSED"  # Tells child processes that they are inside: "root" or "user".
PRIVATE_PREFIXES = ("BYWAY_", "XDG_", "ANTHROPIC_")

_libc = ctypes.CDLL(None, use_errno=True)


class Unavailable(Exception):
    """This machine lacks a tool or a privilege. Tests skip, except in CI, where they fail."""


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        raise Unavailable(f"not installed: {', '.join(missing)}")


def require_enclosure():
    if MARK not in os.environ:
        raise Unavailable("this user may not make namespaces, and tests use no real interface")


def require_real_root(purpose):
    require_enclosure()
    if os.environ[MARK] != "root":
        raise Unavailable(f"{purpose} needs root")


def enclose():
    """Carry on in a child process inside the namespaces, and say whether that was possible.

    Call it before starting a thread. The original process only waits, and exits as the child does.
    """
    _clean_environment()
    sys.stdout.flush()
    sys.stderr.flush()
    # Some systems allow the namespaces and then refuse the mounts, when there is no way back.
    if (rehearsal := os.fork()) == 0:
        try:
            _enter()
        except OSError:
            os._exit(1)
        os._exit(0)
    if os.waitpid(rehearsal, 0)[1]:
        return False
    _enter()
    return True


def own_network():
    """Give this thread, and all that it starts, a fresh network with only a loopback."""
    _check(_libc.unshare(CLONE_NEWNET))
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@contextmanager
def children_among(pid):
    """Meanwhile, this thread's children are born in the pid namespace of that process."""
    with open("/proc/self/ns/pid") as ours, open(f"/proc/{pid}/ns/pid") as theirs:
        _check(_libc.setns(theirs.fileno(), CLONE_NEWPID))
        try:
            yield
        finally:
            _check(_libc.setns(ours.fileno(), CLONE_NEWPID))


def listen_among(pid, port):
    """A listening socket on the loopback of that process's network."""
    with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{pid}/ns/net") as theirs:
        _check(_libc.setns(theirs.fileno(), CLONE_NEWNET))
        try:
            return socket.create_server(("127.0.0.1", port), backlog=128)
        finally:
            _check(_libc.setns(ours.fileno(), CLONE_NEWNET))


def _clean_environment():
    for name in list(os.environ):
        if name.startswith(PRIVATE_PREFIXES):
            del os.environ[name]
    # pytest names its temporary folder after the user, and inside, everyone is root.
    os.environ.setdefault("LOGNAME", str(os.geteuid()))
    programs = os.path.dirname(sys.executable)
    os.environ["PATH"] = f"{programs}:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def _enter():
    uid, gid = os.geteuid(), os.getegid()
    if uid:
        _check(_libc.unshare(CLONE_NEWUSER))
        maps = {"setgroups": "deny", "uid_map": f"0 {uid} 1", "gid_map": f"0 {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _check(_libc.unshare(CLONE_NEWNS | CLONE_NEWPID))
    _continue_in_child()  # It is process 1, whose end is the end of all the others.
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    _check(_libc.mount(None, b"/", None, MS_REC_PRIVATE, None))
    _check(_libc.mount(b"proc", b"/proc", b"proc", MS_NOSUID_NODEV_NOEXEC, None))
    if os.path.isdir(SYSTEM_HOME):
        _check(_libc.mount(b"tmpfs", SYSTEM_HOME.encode(), b"tmpfs", 0, None))
    own_network()
    _continue_in_child()
    os.environ.setdefault(MARK, "user" if uid else "root")


def _continue_in_child():
    """Fork. The parent reaps whatever it adopts until that child ends, and then ends too."""
    if (child := os.fork()) == 0:
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal tells the child as well.
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
