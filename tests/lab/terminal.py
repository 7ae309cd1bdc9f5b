"""A real terminal to run a program in."""

import fcntl
import os
import pty
import re
import select
import termios

from lab.waiting import PATIENCE_SECONDS


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.shown = b""
        self._read_to = 0
        self.resize(100, 24)

    def start(self, host, argv, **env):
        def take_control():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs)
        return host.spawn(argv, env={"TERM": "xterm"} | env, preexec_fn=take_control, **streams)

    def resize(self, columns, rows):
        termios.tcsetwinsize(self.ours, (rows, columns))

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def expect(self, pattern):
        """Read on until the pattern comes, and give its match."""
        __tracebackhide__ = True
        while not (match := re.compile(pattern, re.DOTALL).search(self.shown, self._read_to)):
            ready = select.select([self.ours], [], [], PATIENCE_SECONDS)[0]
            assert ready, f"waited for {pattern!r}; saw {self.shown[self._read_to :]!r}"
            self.shown += os.read(self.ours, 1 << 16)
        self._read_to = match.end()
        return match
