"""One attempt, from its program's start until the last of its processes is gone."""

import os
import signal
import time

from byway.daemon.worker.interpreter import Interpreter, fork_agent
from byway.daemon.worker.memory import WATCH_SECONDS, MemoryLimit
from byway.daemon.worker.orders import REASON_BYTES_MAX, Exit, Run, Stopped
from byway.daemon.worker.processes import (
    boot_id,
    children,
    own_children,
    reap,
    signal_all,
    with_descendants,
)
from byway.daemon.worker.pump import Pump
from byway.daemon.worker.spawn import CannotStart, spawn
from byway.protocol.errors import EXIT_SIGNAL_BASE
from byway.protocol.text import format_size

RETRY_SECONDS = 0.05  # For a full disk, and for processes that are slow to die.
NAP_SECONDS_MAX = 1.0  # `poll` does not count time spent suspended, and our limits do.


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


class Attempt:
    def __init__(self, order: Run, warm: Interpreter | None = None) -> None:
        self._order = order
        self._began = _now()
        self.interpreter = warm  # Still set at the end only if it is fit for another attempt.
        self._spared = False
        self.pumps = [Pump(order["stdout"], order["masks"]), Pump(order["stderr"], order["masks"])]
        self._memory = MemoryLimit(order["memory_max"], order["cgroup"], order["attempt"])
        self._measure_at = _now() + WATCH_SECONDS if order["memory_max"] else None
        self._stopped: Stopped = ""
        self._hurried = False  # Told to stop, even if too late to change how it ended.
        self._code: int | None = None
        self._reason = ""
        self._value = b""
        self._pid: int | None = None
        self._warned: set[int] = set()
        self._kill_at: float | None = None
        self._limit_at = None if order["limit"] is None else _now() + order["limit"]
        try:
            with self._memory.confining():
                self._pid = self._start([pump.writer for pump in self.pumps])
        except CannotStart as failure:
            self._code, self._reason = failure.code, failure.reason
        for pump in self.pumps:
            os.close(pump.writer)

    def _start(self, streams: list[int]) -> int:
        if "brief" in self._order:
            return fork_agent(self._order, streams)
        if "call" not in self._order:
            return spawn(self._order, *streams)
        self.interpreter = self.interpreter or Interpreter(self._order, streams)
        self.interpreter.call(self._order, streams)
        return self.interpreter.pid

    @property
    def overdue(self) -> str:
        return self._reason if self._stopped == "overdue" else ""

    @property
    def seconds(self) -> float:
        return _now() - self._began

    def stop(self) -> None:
        self._hurried = True
        self._reap()
        if self._pid and not self._stopped:
            self._stopped = "told"
            self._warn()

    def _cut_short(self, how: Stopped, reason: str) -> None:
        if not self._stopped:
            self._stopped, self._reason, self._hurried = how, reason, True
            self._warn()

    def _allowance(self) -> int:
        return self._order["output_max"] - sum(pump.size for pump in self.pumps)

    def _warn(self) -> None:
        """TERM goes to each process once. Whatever a trap then starts has until the KILL."""
        fresh = [pid for pid in with_descendants(children(os.getpid())) if pid not in self._warned]
        self._warned.update(fresh)
        signal_all(fresh, signal.SIGTERM)
        signal_all(fresh, signal.SIGCONT)
        if self._kill_at is None:
            self._kill_at = _now() + self._order["grace"]

    def _hear_interpreter(self) -> None:
        if self.interpreter and (answer := self.interpreter.answer()) and self._pid:
            alone = own_children() == [self._pid]
            (self._code, self._value), self._pid = answer, None
            confined = self._order["memory_max"] or self._order["call"]["sandbox"]
            self._spared = alone and not (self._warned or confined)
            if not self._spared:
                self._warn()

    def _reap(self) -> bool:
        self._hear_interpreter()
        if self._spared:
            return False
        ended, any_left = reap()
        if self._pid in ended:
            code = os.waitstatus_to_exitcode(ended[self._pid])
            self._pid = None
            self._code = code if code >= 0 else EXIT_SIGNAL_BASE - code
            if code < 0 and not self._stopped:
                self._reason = f"killed by signal {-code} ({signal.strsignal(-code)})"
            if any_left:
                self._warn()
        return any_left

    def patience(self) -> float | None:
        """How long `advance` may wait if nothing happens."""
        if any(pump.stuck for pump in self.pumps):
            return RETRY_SECONDS
        stop_at = self._limit_at if self._kill_at is None else self._kill_at
        if not (dues := [due for due in (stop_at, self._measure_at) if due is not None]):
            return None
        left = min(dues) - _now()
        return min(left, NAP_SECONDS_MAX) if left > 0 else RETRY_SECONDS

    def advance(self) -> Exit | None:
        """Do what is due. Gives the Exit once no process and no output is left."""
        any_left = self._reap()
        if self._measure_at is not None and (self._measure_at <= _now() or not any_left):
            self._measure_at = _now() + WATCH_SECONDS
            if self._memory.exceeded():
                # No TERM and no grace period, in which it could take the machine down.
                signal_all(with_descendants(children(os.getpid())), signal.SIGKILL)
                limit = format_size(self._order["memory_max"])
                self._cut_short("exceeded", f"it used more than its --memory of {limit}")
                self._kill_at = _now()
        if self._kill_at is None:
            if self._pid and self._limit_at is not None and self._limit_at <= _now():
                self._cut_short("overdue", self._order["limit_reason"])
        elif any_left and self._kill_at <= _now():
            signal_all(with_descendants(children(os.getpid())), signal.SIGKILL)
        for pump in self.pumps:
            while pump.move(self._allowance(), may_drop=self._hurried) and not any_left:
                pass
            if pump.overflowed:
                limit = format_size(self._order["output_max"])
                self._cut_short("exceeded", f"it wrote more than its --max-output of {limit}")
        if any_left or any(pump.stuck for pump in self.pumps):
            return None
        for pump in self.pumps:
            pump.close()
        self._memory.close()
        if self.interpreter and (self._warned or not self._spared):
            if self._spared:
                self.interpreter.dismiss()
            self.interpreter.socket.close()
            self.interpreter = None
        in_file = "call" in self._order and not self._value
        return {
            "value": _size_of(self._order["call"]["value"]) if in_file else 0,
            "small": b"" if self._reason else self._value,  # The marker has no room for both.
            "code": self._code,
            "stopped": self._stopped,
            "reason": self._reason.encode()[:REASON_BYTES_MAX].decode(errors="ignore"),
            "stdout": self.pumps[0].size,
            "stderr": self.pumps[1].size,
            "boot": boot_id(),
            "seconds": self.seconds,
        }
