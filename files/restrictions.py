"""What a process can give up for good, for itself and all that it starts.

These are its capabilities, system calls (by libseccomp), and files, signals and sockets (by
Landlock).
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterable

SECCOMP_LIBRARY = "libseccomp.so.2"
SCOPES_ABI = 6  # From here Landlock can stop signals and abstract Unix sockets,
UNIX_SOCKETS_ABI = 9  # and from here Unix sockets that have a path, such as D-Bus.

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_CAPABILITIES_V3 = 0x20080522

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_ALL = (1 << 17) - 1
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
READ = _EXECUTE | _READ_FILE | _READ_DIR
WRITE = _ALL & ~_MAKE_DEVICES
CONNECT = _RESOLVE_UNIX

_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_NOT_EQUAL, _EQUAL, _GREATER = 1, 4, 6
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
# Keyrings belong to the user, not to a namespace. io_uring makes sockets without calling `socket`.
_NEVER = ("add_key", "keyctl", "request_key", "io_uring_setup")
_SHARED_WITHOUT_NAMESPACES = (
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
)

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def drop_privileges() -> None:
    """Not even root gets them back by running a program."""
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0))
    _checked(_libc.capset(header, bytes(24)))


def filter_calls(*, namespaces: bool, network: bool) -> None:
    """Close what neither namespaces nor Landlock do. Landlock knows only some protocols."""
    seccomp = ctypes.CDLL(SECCOMP_LIBRARY)
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))

    def check(result: int) -> None:
        if result < 0:
            raise OSError(-result, f"seccomp: {os.strerror(-result)}")

    def deny(name: str, comparison: int = 0, first_argument: int = 0) -> None:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        condition = struct.pack("IIQQ", 0, comparison, first_argument, 0)
        action = _FAIL_WITH | errno.EPERM
        check(seccomp.seccomp_rule_add_array(rules, action, number, bool(comparison), condition))

    for name in _NEVER if namespaces else _NEVER + _SHARED_WITHOUT_NAMESPACES:
        deny(name)
    if not namespaces:
        deny("prlimit64", _NOT_EQUAL, 0)  # A limit on another process's time is a way to kill it.
    families = {_UNIX, _INET, _INET6, _NETLINK} if namespaces or network else {_UNIX}
    deny("socket", _GREATER, max(families))
    for family in sorted(set(range(max(families))) - families):
        deny("socket", _EQUAL, family)
    check(seccomp.seccomp_load(rules))


def landlock_abi() -> int:
    """0 if there is no Landlock."""
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)))


def restrict_to(rules: Iterable[tuple[str, int]]) -> None:
    """Only these rights on these paths, and no signal or socket that leads out."""
    ruleset = _ruleset(_ALL, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS)
    for path, rights in rules:
        try:
            descriptor = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _OF_FILES
        rule = struct.pack("=Qi", rights, descriptor)
        _checked(_libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0))
        os.close(descriptor)
    _enforce(ruleset)


def close_abstract_sockets() -> None:
    """They come with the machine's network, and X11 is among them."""
    _enforce(_ruleset(0, _SCOPE_ABSTRACT_SOCKETS))


def _ruleset(file_rights: int, scopes: int) -> int:
    handled = struct.pack("QQQ", file_rights, 0, scopes)
    return _checked(_libc.syscall(_CREATE_RULESET, handled, len(handled), 0))


def _enforce(ruleset: int) -> None:
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
