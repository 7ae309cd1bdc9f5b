"""A worker: runs one attempt at a time, for whichever daemon is there.

Its marker is durable before the program starts. So once a worker is gone, the marker tells an
attempt that is done from one that is lost, and both from one that never started. In a convoy
it is written but not synced, so that holds only until the machine goes down.
"""

import os
import select
import socket
from collections import deque

import msgpack

from byway.daemon.worker.attempt import Attempt
from byway.daemon.worker.folders import SpareFolders
from byway.daemon.worker.interpreter import Interpreter
from byway.daemon.worker.orders import Notice, Run, Stop, notice, write_marker
from byway.daemon.worker.processes import become_subreaper
from byway.protocol.frames import Deframer, frame
from byway.protocol.limits import BRIEF_SECONDS_MAX

RECEIVE_BYTES = 64 << 10


class Line:
    """The connection to a daemon. Sending never blocks, and only the latest notice matters."""

    def __init__(self, listener: socket.socket) -> None:
        self.socket = listener.accept()[0]
        self.unsent = b""
        self.closed = False
        self._latest: Notice | None = None
        self._deframer = Deframer()
        self._payloads: list[bytes] = []

    def tell(self, state: Notice) -> None:
        self._latest = state
        self.flush(socket.MSG_DONTWAIT)

    def insist(self, state: Notice) -> None:
        """No later notice takes this one's place."""
        self.unsent += frame(msgpack.packb(state))
        self.flush(socket.MSG_DONTWAIT)

    def flush(self, flags: int) -> None:
        try:
            while self.unsent or self._latest:
                if not self.unsent:
                    self.unsent, self._latest = frame(msgpack.packb(self._latest)), None
                self.unsent = self.unsent[self.socket.send(self.unsent, flags) :]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent = b""  # Orders that it sent before it died may still be there to read.

    def next_order(self, flags: int) -> Run | Stop | None:
        while not self._payloads and not self.closed:
            try:
                data = self.socket.recv(RECEIVE_BYTES, flags)
            except BlockingIOError:
                return None
            except ConnectionError:
                data = b""
            self._payloads = self._deframer.feed(data)
            self.closed = not data
        return msgpack.unpackb(self._payloads.pop(0)) if self._payloads else None


class Worker:
    def __init__(self, listener: socket.socket, marker: int) -> None:
        self._listener = listener
        self._marker = marker
        self._child_ended = become_subreaper()
        self._line = Line(listener)
        self._warm: Interpreter | None = None
        self._waiting: deque[Run] = deque()
        self._convoy = ""  # That of the latest order,
        self._disbanded = False  # and whether any more of its orders are returned as they come.
        self._spares: SpareFolders | None = None

    def serve(self) -> None:
        """Returns when there is neither an attempt nor a daemon."""
        self._line.tell(notice(""))
        while order := self._next():
            if order["kind"] == "run" and self._begin(order):
                state = self._run(order)
                self._line.tell(state)  # By now it may be the line to another daemon.
            self._line.flush(0)

    def _next(self) -> Run | Stop | None:
        if self._waiting:
            self._take_orders("")
        return self._waiting.popleft() if self._waiting else self._line.next_order(0)

    def _take_orders(self, running: str) -> bool:
        """All that have come. Gives whether the running attempt is to stop."""
        stop = False
        while order := self._line.next_order(socket.MSG_DONTWAIT):
            if order["kind"] == "run":
                self._waiting.append(order)
            else:
                stop |= order.get("attempt", running) == running
                self._return_waiting()
        if self._line.closed:
            self._waiting.clear()  # The next daemon sees from the marker that they never began.
        return stop

    def _return_waiting(self) -> None:
        self._disbanded = True
        if self._waiting:
            state = notice("")
            state["returned"] = [order["attempt"] for order in self._waiting]
            self._waiting.clear()
            self._line.insist(state)

    def _begin(self, order: Run) -> bool:
        if not (convoy := order.get("convoy")):
            write_marker(self._marker, notice(order["attempt"]))
            os.fdatasync(self._marker)
            return True
        if convoy["name"] != self._convoy:
            self._convoy, self._disbanded = convoy["name"], False
        self._spares = self._spares or SpareFolders(convoy["spares"], len(convoy["folders"]))
        if not self._disbanded:
            try:
                for folder in convoy["folders"]:
                    self._spares.make(folder)
                write_marker(self._marker, notice(order["attempt"]), convoy["sector"])
                return True
            except OSError:
                pass  # The disk is full, which the daemon knows how to wait out.
        self._waiting.appendleft(order)
        self._return_waiting()
        return False

    def _run(self, order: Run) -> Notice:
        state, convoy = notice(order["attempt"]), order.get("convoy")
        if self._warm and not self._warm.suits(order):
            self._warm.dismiss()
            self._warm = None
        attempt = Attempt(order, self._warm)
        told = (0, 0, "")
        while not (ended := attempt.advance()):
            news = (attempt.pumps[0].size, attempt.pumps[1].size, attempt.overdue)
            if attempt.overdue:
                state["overdue"] = attempt.overdue
            if news != told:
                told = news
                self._line.tell(state)
            if self._take_orders(order["attempt"]):
                attempt.stop()
                continue
            if attempt.seconds > BRIEF_SECONDS_MAX:
                self._return_waiting()
            self._wait(attempt, state)
        self._warm = attempt.interpreter
        state = notice(order["attempt"])
        state["exit"] = ended
        if ended["code"] or ended["stopped"]:
            self._return_waiting()  # Whatever its owner makes of that may concern them.
        if convoy and self._spares:
            ended["tidy"] = all([*map(self._spares.take_back, convoy["folders"])])
        try:
            write_marker(self._marker, state, convoy["sector"] if convoy else 0)
        except OSError:
            pass  # If the daemon does not hear it either, the attempt counts as lost.
        return state

    def _wait(self, attempt: Attempt, state: Notice) -> None:
        line, poller = self._line, select.poll()
        poller.register(self._child_ended, select.POLLIN)
        if line.closed:
            poller.register(self._listener, select.POLLIN)
        else:
            poller.register(line.socket, select.POLLIN | (select.POLLOUT if line.unsent else 0))
        for pump in attempt.pumps:
            if not (pump.at_end or pump.stuck):
                poller.register(pump.reader, select.POLLIN)
        if (python := attempt.interpreter) and python.listening:
            writing = select.POLLOUT if python.has_unsent else 0
            poller.register(python.socket, select.POLLIN | writing)
        seconds = attempt.patience()
        if self._waiting:
            brief = max(0.0, BRIEF_SECONDS_MAX - attempt.seconds)
            seconds = brief if seconds is None else min(seconds, brief)
        for descriptor, _ in poller.poll(None if seconds is None else seconds * 1000):
            if descriptor == self._child_ended:
                os.read(descriptor, 4096)
            elif descriptor == self._listener.fileno():
                line.socket.close()
                self._line = Line(self._listener)
                self._line.tell(state)
        self._line.flush(socket.MSG_DONTWAIT)
