"""`byway top`: a live view of nodes and tasks. However it ends, the terminal is as it was."""

import os
import select
import signal
import sys
import termios
import threading
import time
import tty
from argparse import Namespace

import msgspec

from byway.cli.board import draw, fit
from byway.cli.parsing import Commands, add_command, add_json
from byway.cli.survey import LISTED_DEFAULT, Survey, survey
from byway.cli.terminal import print_json, write_all
from byway.files.home import Home, find_home
from byway.protocol.errors import EXIT_SIGNAL_BASE, BywayError
from byway.protocol.text import printable

REFRESH_SECONDS = 1.0  # From one answer to the next question, so a busy daemon is asked less.
SIZE_DEFAULT = (80, 24)  # For a terminal that does not know its own.

# The other screen, with no cursor and no wrapping; and back.
_ENTER, _LEAVE = b"\x1b[?1049h\x1b[?25l\x1b[?7l", b"\x1b[?7h\x1b[?25h\x1b[?1049l"
_FATAL = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_NEWS = b"\0"  # In the pipe that wakes the view, where any other byte is a signal's number.


def register(commands: Commands) -> None:
    add_json(add_command(commands, "top", top, "watch nodes and open tasks; q leaves"))


def top(options: Namespace) -> int:
    home = find_home()
    first = survey(home, LISTED_DEFAULT)
    if options.json:
        print_json(msgspec.to_builtins(first))
    elif os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb":
        return View(home, first).run()
    else:
        print("\n".join(draw(first, sys.maxsize, sys.maxsize)))
    return 0


class View:
    """A thread does the asking, so that `q` works even if the daemon has stopped answering."""

    def __init__(self, home: Home, first: Survey) -> None:
        self._home = home
        self._survey = first
        self._problem = ""
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK)
        self._modes = termios.tcgetattr(0)

    def run(self) -> int:
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for caught in (*_FATAL, signal.SIGWINCH, signal.SIGTSTP):
            signal.signal(caught, lambda *_: None)
        threading.Thread(target=self._keep_asking, daemon=True).start()
        self._enter()
        try:
            while True:
                self._paint()
                ready = select.select([0, self._woken], [], [])[0]
                for number in os.read(self._woken, 4096) if self._woken in ready else b"":
                    if number in _FATAL:
                        return EXIT_SIGNAL_BASE + number
                    if number == signal.SIGTSTP:
                        self._suspend()
                if 0 in ready and _says_quit(os.read(0, 4096)):
                    return 0
        finally:
            self._leave()

    def _keep_asking(self) -> None:
        while True:
            time.sleep(REFRESH_SECONDS)
            try:
                self._survey, self._problem = survey(self._home, LISTED_DEFAULT), ""
            except BywayError as error:
                self._problem = error.message
            write_all(self._wake, _NEWS)

    def _enter(self) -> None:
        tty.setcbreak(0, termios.TCSADRAIN)
        write_all(1, _ENTER)

    def _leave(self) -> None:
        try:
            write_all(1, _LEAVE)
            termios.tcsetattr(0, termios.TCSADRAIN, self._modes)
        except (OSError, termios.error):
            pass  # The terminal has hung up.

    def _suspend(self) -> None:
        self._leave()
        os.kill(os.getpid(), signal.SIGSTOP)
        self._enter()

    def _paint(self) -> None:
        size = os.get_terminal_size(1)
        columns, rows = size if all(size) else SIZE_DEFAULT
        footer = f"out of date: {printable(self._problem)}" if self._problem else "q leaves"
        lines = draw(self._survey, columns, rows - 1)
        lines += [""] * (rows - 1 - len(lines)) + [fit(footer, columns)]
        frame = "\x1b[H" + "\r\n".join(f"\x1b[2K{line}" for line in lines)
        write_all(1, frame.encode(sys.stdout.encoding, errors="replace"))


def _says_quit(keys: bytes) -> bool:
    return not keys or b"q" in keys
