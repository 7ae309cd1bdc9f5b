"""Starting and stopping a daemon in the background. It lies above us, so we run it by name."""

import fcntl
import os
import subprocess
import sys
import time

from byway.client.connection import Connection, NoDaemon
from byway.files.home import Home
from byway.protocol.errors import BywayError

READY_VARIABLE = "BYWAY_READY_FD"  # A pipe for READY, TAKEN, or an error and its hint.
READY = "ready"
TAKEN = "taken"
WAIT_SECONDS_MAX = 60.0
LOG_BYTES_MAX = 8 << 20  # A larger log is set aside as daemon.log.1 at the next start.


def is_running(home: Home) -> bool:
    try:
        Connection(home).close()
    except NoDaemon:
        return False
    return True


def start_daemon(home: Home, flags: list[str]) -> bool:
    """Returns once a daemon answers. False if it is not one that this call started."""
    deadline = time.monotonic() + WAIT_SECONDS_MAX
    while not is_running(home):
        if not _is_locked(home) and _spawn(home, flags):
            return True
        if time.monotonic() > deadline:
            raise BywayError(f"the daemon in {home.path} does not answer", f"see {home.log}")
        time.sleep(0.02)  # Another one is starting or ending.
    return False


def _spawn(home: Home, flags: list[str]) -> bool:
    home.prepare()
    if os.path.exists(home.log) and os.path.getsize(home.log) > LOG_BYTES_MAX:
        os.replace(home.log, f"{home.log}.1")
    reader, writer = os.pipe()
    with open(home.log, "ab") as log:
        subprocess.Popen(
            [sys.executable, "-P", "-m", "byway.cli.main", "daemon", *flags],
            env={**os.environ, "BYWAY_HOME": home.path, READY_VARIABLE: str(writer)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[writer],
            cwd="/",
            start_new_session=True,
        )
    os.close(writer)
    with open(reader, errors="replace") as pipe:
        word, _, hint = pipe.read().partition("\n")
    if word not in (READY, TAKEN):
        raise BywayError(word or "the daemon ended as it started", hint or f"see {home.log}")
    return word == READY


def stop_daemon(home: Home) -> bool:
    """Returns once the folder is free. False if no daemon was running."""
    try:
        with Connection(home) as connection:
            connection.set_timeout(WAIT_SECONDS_MAX)
            connection.call({"kind": "shutdown"})
    except NoDaemon:
        return False
    except TimeoutError:
        raise BywayError(f"the daemon in {home.path} does not answer", "kill it") from None
    deadline = time.monotonic() + WAIT_SECONDS_MAX
    while _is_locked(home) and not is_running(home):
        if time.monotonic() > deadline:
            raise BywayError(f"the daemon in {home.path} has not ended", f"see {home.log}")
        time.sleep(0.01)
    return True


def _is_locked(home: Home) -> bool:
    try:
        with open(home.lock, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass  # If it matters, starting the daemon will say what is wrong with the folder.
    return False
