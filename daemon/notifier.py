"""The node's `notify` command, for when a task reaches a gate or a run ends. Best effort."""

import logging
import os
import subprocess

import msgspec
import trio

from byway.daemon.core.events import Notify
from byway.files.config import Config

WAITING_MAX = 256  # Further notices are dropped, with a warning.
COMMAND_SECONDS_MAX = 30.0
INHERITED = ("PATH", "HOME", "LANG", "USER")

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._sender, self._receiver = trio.open_memory_channel[Notify](WAITING_MAX)

    def post(self, notice: Notify) -> None:
        try:
            if self._config.notify:
                self._sender.send_nowait(notice)
        except trio.WouldBlock:
            log.warning("the notify command is too slow, and misses task %s", notice.task)

    async def run(self) -> None:
        async for notice in self._receiver:
            if argv := self._config.notify:
                await self._deliver(argv, notice)

    async def _deliver(self, argv: list[str], notice: Notify) -> None:
        """Tasks' text goes in variables and on stdin, never in a command line."""
        env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        for name, value in msgspec.structs.asdict(notice).items():
            env[f"BYWAY_NOTICE_{name.upper()}"] = str(value).replace("\0", "")
        try:
            with trio.fail_after(COMMAND_SECONDS_MAX):
                await trio.run_process(argv, stdin=msgspec.json.encode(notice) + b"\n", env=env)
        except (OSError, subprocess.CalledProcessError, trio.TooSlowError) as error:
            log.warning("the notify command failed: %s", str(error) or "it took too long")
