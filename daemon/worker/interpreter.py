"""A worker's warm Python process, which calls one function after another from the same code.

It is kept only while it leaves nothing behind: in any doubt it ends with its attempt.
"""

import gc
import importlib
import os
import signal
import socket
import sys
import traceback

import msgpack

from byway.daemon.worker.orders import Run
from byway.daemon.worker.processes import die_with_parent
from byway.protocol.errors import EXIT_CANNOT_EXECUTE
from byway.protocol.frames import frame
from byway.protocol.limits import SMALL_VALUE_BYTES_MAX

LAUNCHER_MODULE = "byway.daemon.launcher"
AGENT_LAUNCHER_MODULE = "byway.daemon.agent_launcher"
ANSWER_BYTES_MAX = 1 + SMALL_VALUE_BYTES_MAX
LINE = 3  # The descriptor on which the interpreter hears from its worker.


class Interpreter:
    def __init__(self, order: Run, streams: list[int]) -> None:
        """What it prints as it starts belongs to the first attempt."""
        self.key = order["call"]["key"]
        self._unsent = b""
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.pid = os.fork()
            if not self.pid:
                _become(LAUNCHER_MODULE, order, [*streams, theirs.fileno()])

    def call(self, order: Run, streams: list[int]) -> None:
        request = frame(msgpack.packb(order))
        try:
            socket.send_fds(self.socket, [request[:1]], streams)
        except OSError:
            return  # It is dead, and the attempt will find that out.
        self._unsent = request[1:]
        self.flush()

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def flush(self) -> None:
        """Never blocks: a `--setup` may run for long before the request is read."""
        try:
            while self._unsent:
                self._unsent = self._unsent[self.socket.send(self._unsent, socket.MSG_DONTWAIT) :]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = b""

    def answer(self) -> tuple[int, bytes] | None:
        """The exit code of a call after which it is fit for another, and its result if small."""
        self.flush()
        try:
            said = (
                self.socket.recv(ANSWER_BYTES_MAX, socket.MSG_DONTWAIT) if self.listening else b""
            )
        except BlockingIOError:
            return None
        except OSError:
            said = b""
        if not said:
            self.socket.close()
        return (said[0], said[1:]) if said else None

    @property
    def listening(self) -> bool:
        return self.socket.fileno() >= 0

    def suits(self, order: Run) -> bool:
        """Between attempts it has nothing to say, so a readable socket means that it has died."""
        same = "call" in order and order["call"]["key"] == self.key
        return same and self.answer() is None and self.listening

    def dismiss(self) -> None:
        """Only between attempts, when it is the worker's one child."""
        self.socket.close()
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def fork_agent(order: Run, streams: list[int]) -> int:
    """An agent's process is warm too, but serves one attempt only."""
    if not (pid := os.fork()):
        _become(AGENT_LAUNCHER_MODULE, order, [*streams, streams[0]])
    return pid


def _become(launcher: str, order: Run, descriptors: list[int]) -> None:
    try:
        gc.freeze()  # The worker's sockets must not be collected, and close our new descriptors.
        die_with_parent()
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, descriptor in enumerate(descriptors, 1):
            os.dup2(descriptor, number)
        os.closerange(LINE + 1, os.sysconf("SC_OPEN_MAX"))
        importlib.import_module(launcher).launch(order, LINE)
    except BaseException:  # noqa: BLE001 - a fork must never return into the worker's loop
        traceback.print_exc()
        sys.stderr.flush()
    os._exit(EXIT_CANNOT_EXECUTE)
