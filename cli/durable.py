"""`byway step` and `byway sleep`: what a script does itself, remembered across its attempts."""

import errno
import hashlib
import os
import selectors
import signal
import subprocess
import tempfile
import time
from argparse import REMAINDER, Namespace
from typing import IO

from byway.cli.parsing import Commands, add_command, duration
from byway.cli.terminal import remark, write_all
from byway.client import cells
from byway.client.session import Session
from byway.files.home import find_home
from byway.protocol import errors
from byway.protocol.errors import BywayError
from byway.protocol.ids import without_folders
from byway.protocol.limits import CHUNK_BYTES, TEXT_CHARS_MAX
from byway.protocol.masking import SECRETS_VARIABLE, Mask

FULL_DISK_RETRY_SECONDS = 0.25


def register(commands: Commands) -> None:
    parser = add_command(commands, "step", step, "in a task: run a command here once, and remember")
    parser.usage = "%(prog)s [--repeatable] KEY -- COMMAND [ARG...]"
    parser.add_argument(
        "--repeatable",
        action="store_true",
        help="if an earlier attempt was cut off in it, run it again instead of exiting 122",
    )
    parser.add_argument("key", metavar="KEY", help="names the step within its task")
    parser.add_argument("argv", nargs=REMAINDER, metavar="COMMAND", help="gets our stdin")
    parser = add_command(commands, "sleep", sleep, "in a task: wait without a slot, and remember")
    parser.add_argument("seconds", type=duration, metavar="DURATION", help="like 90s, 5m or 2h")


def _session() -> Session:
    session = Session(find_home(), remark)
    if not session.in_task:
        raise BywayError("this works only inside a task", "run the script with `delegate`")
    return session


def sleep(options: Namespace) -> int:
    cells.sleep(_session(), options.seconds)
    return 0


def step(options: Namespace) -> int:
    key, argv = options.key, options.argv
    if argv[:1] == ["--repeatable"]:
        options.repeatable, argv = True, argv[1:]
    argv = argv[1:] if argv[:1] == ["--"] else argv
    if not argv or not key.isprintable() or not 0 < len(key) <= TEXT_CHARS_MAX:
        hint = "write `byway step KEY -- COMMAND`"
        raise BywayError(
            f"a step needs a key of up to {TEXT_CHARS_MAX} characters and a command", hint
        )
    session = _session()
    command = without_folders(b"\0".join(map(os.fsencode, argv)), [os.getenv("BYWAY_TASK", "")])
    digest = hashlib.sha256(command).hexdigest()
    earlier = cells.begin_step(session, key, digest, repeatable=options.repeatable)
    if earlier == cells.CUT_OFF:
        remark(
            f"the step {key!r} began earlier and did not report back, so it may have run",
            "if it is safe to run twice, give it --repeatable",
        )
        return errors.EXIT_LOST
    if earlier:
        for descriptor, stream in enumerate(("stdout", "stderr"), 1):
            for piece in session.download(earlier.get(stream, {})):
                write_all(descriptor, piece)
        return int(earlier.get("exit_code", 0))
    session.disconnect()
    told_to_stop: list[int] = []  # Its command has been told too, and may need us to read on.
    signal.signal(signal.SIGTERM, lambda number, _: told_to_stop.append(number))
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        code = _run(argv, stdout, stderr)
        if code and told_to_stop:
            return code  # It was cut off, which is not the same as having failed.
        outcome = {
            "state": "failed" if code else "succeeded",
            "exit_code": code,
            "stdout": session.upload(stdout.fileno()),
            "stderr": session.upload(stderr.fileno()),
        }
    cells.end_step(session, key, digest, outcome)
    return code


def _run(argv: list[str], stdout: IO[bytes], stderr: IO[bytes]) -> int:
    """Show the command's output as it comes, and keep a copy."""
    try:
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        remark(f"cannot execute {argv[0]}: {error.strerror}")
        missing = isinstance(error, FileNotFoundError)
        return errors.EXIT_NOT_FOUND if missing else errors.EXIT_CANNOT_EXECUTE
    assert process.stdout and process.stderr
    names = os.environ.get(SECRETS_VARIABLE, "").split()
    secrets = [os.fsencode(os.environ.get(name, "")) for name in names]
    with process, selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, (1, stdout, Mask(secrets)))
        selector.register(process.stderr, selectors.EVENT_READ, (2, stderr, Mask(secrets)))
        # Something that it left in the background may hold the pipes open for good.
        while selector.get_map():
            ended = process.poll() is not None
            if not (ready := selector.select(0 if ended else 0.1)) and ended:
                break
            for source, _ in ready:
                if not (content := os.read(source.fd, CHUNK_BYTES)):
                    selector.unregister(source.fd)
                _keep_copy(source.data[1], source.data[2].apply(content))
                try:
                    write_all(source.data[0], content)
                except BrokenPipeError:
                    pass  # The step must still finish, and be remembered.
    code = process.returncode
    return code if code >= 0 else errors.EXIT_SIGNAL_BASE - code


def _keep_copy(copy: IO[bytes], content: bytes) -> None:
    """On a full disk the command waits, as a task does. Giving up would cut it off for good."""
    while content:
        try:
            content = content[os.write(copy.fileno(), content) :]
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            time.sleep(FULL_DISK_RETRY_SECONDS)
