"""`--setup`, as the first thing that an attempt runs: see that the prepared folder exists, copy
it, and become the task's command.

Being part of the attempt gives it output, limits, stopping and recovery for nothing. The prepared
folder stays where it was made, since things like virtual environments remember their own path.
"""

import errno
import fcntl
import json
import os
import signal
import subprocess
import sys
from typing import NoReturn

from byway.files.home import Home, write_durably
from byway.protocol.errors import EXIT_CANNOT_EXECUTE, EXIT_NOT_FOUND, BywayError


def _build(home: Home, folder: str, layers: str, command: str, sandbox: list[str]) -> None:
    import msgspec

    from byway.files.blobs import Blobs
    from byway.files.removal import remove_tree
    from byway.files.staging import sync_file_system
    from byway.files.trees import read_entries
    from byway.files.unpack import unpack
    from byway.protocol.tasks import Data

    remove_tree(folder)  # What an attempt that was cut off left.
    os.mkdir(folder, 0o700)
    blobs = Blobs(home)
    unpack(read_entries(msgspec.json.decode(layers, type=list[Data]), blobs), blobs, folder)
    argv = [*sandbox, "/bin/sh", "-c", command]
    if code := subprocess.call(argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        raise BywayError(f"--setup exited with {code}")
    sync_file_system(folder)
    write_durably(f"{folder}.done", b"")


def hold_prepared(home: Home, folder: str, layers: str, command: str, sandbox: list[str]) -> int:
    """Gives a lock, which is shared while the folder is used, and exclusive while it is made or
    removed."""
    lock = os.open(f"{folder}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_SH)
    while not os.path.exists(f"{folder}.done"):
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(f"{folder}.done"):
            _build(home, folder, layers, command, sandbox)
        fcntl.flock(lock, fcntl.LOCK_SH)
    os.utime(f"{folder}.done")
    return lock


def _become(argv: tuple[str, ...]) -> NoReturn:
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *argv])  # A script with no `#!`.


def main(
    home: str, folder: str, unprepared: str, layers: str, command: str, sandbox: str, *argv: str
) -> int:
    code, doing = EXIT_CANNOT_EXECUTE, "--setup"
    try:
        # Held until the command starts.
        hold_prepared(Home(home), folder, layers, command, json.loads(sandbox))
        if subprocess.call(["/bin/cp", "-a", f"{folder}/.", "."], stdin=subprocess.DEVNULL):
            raise BywayError("what --setup made could not be copied")
        os.unlink(unprepared)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them.
            signal.signal(number, signal.SIG_DFL)
        doing = argv[0]
        _become(argv)
    except BywayError as error:
        problem = error.message
    except OSError as error:
        if isinstance(error, FileNotFoundError) and doing == argv[0]:
            code = EXIT_NOT_FOUND
        problem = f"cannot execute {doing}: {error.strerror}"
    print(f"byway: {problem}", file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
