"""Taking charge of a node's folder, after making sure that its journal can be believed."""

import fcntl
import grp
import os
import shlex
import sys
import time

from byway.daemon.stamp import read_stamp, this_machine
from byway.files.blobs import read_piece, size_of
from byway.files.home import Home, sync, write_durably
from byway.journal.schema import Damaged
from byway.journal.writer import Journal
from byway.protocol.errors import BywayError

CHECKED_AT_START_BYTES_MAX = 64 << 20  # A larger journal's damage shows when it is read.
SHEBANG_BYTES_MAX = 127
LOCK_TRIES = 10
PROGRAMS = {"byway": "main", "delegate": "delegate", "gather": "gather"}
RESTORE_HINT = (
    "if it is a backup and the original node is gone for good, run `byway daemon --restored`"
)


class Taken(BywayError):
    """Another daemon has the folder."""


def claim(home: Home) -> None:
    """The folder is ours until this process ends."""
    home.prepare()
    descriptor = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(LOCK_TRIES):  # A client takes the lock for an instant to see if it is free.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            time.sleep(0.02)
    else:
        raise Taken(
            f"a daemon is already running in {home.path}",
            "stop it with `byway down`, or set BYWAY_HOME to another folder for a second node",
        )
    for folder in (
        home.bin,
        home.blobs,
        home.empties,
        home.porch,
        home.secrets,
        home.setups,
        home.spool,
        home.work,
        home.workers,
    ):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    sync(home.path)
    for name, module in PROGRAMS.items():
        _write_program(f"{home.bin}/{name}", module)


def open_to_group(home: Home, name: str) -> int | None:
    """Let a group pass through the folder to its socket. Gives the group's number."""
    if not name:
        return None
    try:
        group = grp.getgrnam(name).gr_gid
        os.chown(home.path, -1, group)
    except (KeyError, PermissionError):
        hint = "make the group, and add the daemon's user to it"
        raise BywayError(f"the daemon's user is in no group called {name!r}", hint) from None
    os.chmod(home.path, 0o710)
    return group


def _write_program(path: str, module: str) -> None:
    """Tasks get our programs without the rest of our environment, and whatever theirs holds."""
    header = f"#!{sys.executable} -EP"
    if " " in sys.executable or len(os.fsencode(header)) > SHEBANG_BYTES_MAX:
        header = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} -EP \"$0\" \"$@\"\n' '''"
    script = os.fsencode(f"{header}\nfrom byway.cli.{module} import main\n\nmain()\n")
    if read_piece(path, 0) != script:
        write_durably(path, script, mode=0o755)


def open_journal(home: Home, *, restored: bool) -> Journal:
    """Refuses a journal that may have missed something, since it would run work twice."""
    stamp = None if restored else read_stamp(home)
    if stamp and stamp.machine != this_machine():
        raise BywayError(
            f"{home.path} was copied from another machine",
            f"give each machine its own folder with `byway join`; {RESTORE_HINT}",
        )
    if stamp and not size_of(home.journal):
        raise Damaged(home.journal, "it is missing or empty")
    if not os.path.exists(home.journal):
        write_durably(home.journal, b"")  # For its mode, which SQLite gives to its other files.
    journal = Journal(home.journal)
    if restored or size_of(home.journal) <= CHECKED_AT_START_BYTES_MAX:
        journal.check_whole()
    if stamp and not (journal.has_life(stamp.life) and journal.last_position() >= stamp.position):
        raise BywayError(
            f"{home.journal} is older than the rest of its folder",
            f"if its -wal file was moved, put that back; {RESTORE_HINT}",
        )
    return journal
