"""What a daemon owes to systemd, if that started it: its state, signs of life, and tidy logs."""

import logging
import os
import socket
import sys

import trio

from byway.daemon.engine import Engine

FEEDS_PER_PERIOD = 4
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class Supervisor:
    """Does nothing outside systemd. It takes its variables, so that no worker speaks for us."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6

    @property
    def present(self) -> bool:
        return bool(self._address)

    def tell(self, *assignments: str) -> None:
        if not self.present:
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            try:
                line.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, self._address)
            except OSError as error:
                logging.getLogger(__name__).warning("cannot reach systemd: %s", error.strerror)

    async def feed_watchdog(self, engine: Engine) -> None:
        """Only while the engine takes steps, so one that hangs in a commit is restarted too."""
        latest_step = None
        while self._watchdog_seconds:
            if latest_step != (latest_step := engine.node.context.now):
                self.tell("WATCHDOG=1")
            await trio.sleep(self._watchdog_seconds / FEEDS_PER_PERIOD)


class _JournaldFormatter(logging.Formatter):
    """journald stamps each line itself, and reads its priority from a prefix."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_PRIORITIES.get(record.levelno, 7)}>"
        return prefix + super().format(record).replace("\n", f"\n{prefix}")


def start_logging() -> None:
    stream, handler = os.fstat(sys.stderr.fileno()), logging.StreamHandler()
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        handler.setFormatter(_JournaldFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.raiseExceptions = False  # The log may be on the disk that is full.
