"""The inside of a warm interpreter: it takes calls from its worker, one at a time.

After each it puts back what it can. If a call leaves anything else behind, the interpreter ends
with it, and the next call gets a new one.
"""

from __future__ import annotations

import errno
import inspect
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from typing import TYPE_CHECKING, Any, NoReturn

import msgpack

from byway.library import code, context
from byway.library.durable import encode_result
from byway.library.errors import Cancelled
from byway.library.failures import account_of
from byway.library.leaks import Baseline
from byway.library.loading import ExplainingMsgspec, Refusal, load_arguments, load_task
from byway.library.loops import loop_of, run_async
from byway.library.stopping import cancellable, uncancellable
from byway.library.tasks import Remote
from byway.protocol.errors import EXIT_REFUSED, EXIT_SIGNAL_BASE
from byway.protocol.frames import Deframer
from byway.protocol.limits import SMALL_VALUE_BYTES_MAX

if TYPE_CHECKING:
    from byway.client.connection import Map

FULL_DISK_RETRY_SECONDS = 0.25
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"

try:
    import ctypes

    _libc: Any = ctypes.CDLL(None)
except ImportError:  # A Python can be built without it.
    _libc = None


def serve(descriptor: int) -> NoReturn:
    line = socket.socket(fileno=descriptor)
    line.set_inheritable(False)
    # `multiprocessing` ends its processes with TERM, which is no cancel of theirs.
    os.register_at_fork(after_in_child=uncancellable)
    host: Host | None = None
    while order := _receive(line):
        host = host or Host(order["call"])
        status, value = host.call(order)
        _flush()
        fit = host.fit_for_more()
        if value and (not fit or status or len(value) > SMALL_VALUE_BYTES_MAX):
            _save(order["call"]["value"], value)
            value = b""
        if not fit:
            os._exit(status)
        for number in 1, 2:  # The worker reads the attempt's pipes to their end.
            os.dup2(0, number)
        line.send(bytes([status]) + value)
    os._exit(0)


def _flush() -> None:
    """What is left in a buffer, C's included, would be lost or become the next call's output."""
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        if stream and not stream.closed:
            stream.flush()
    if _libc:
        _libc.fflush(None)


def _receive(line: socket.socket) -> Map | None:
    """The next order. Its streams become ours."""
    data, streams, _, _ = socket.recv_fds(line, 1, 2)
    deframer = Deframer()
    while data and not (payloads := deframer.feed(data)):
        data = line.recv(1 << 16)
    if not data:
        return None
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
        os.close(stream)
    order: Map = msgpack.unpackb(payloads[0])
    return order


class Host:
    def __init__(self, call: Map) -> None:
        self._folder = call["code_folder"]
        self._tasks: dict[tuple[str, str], Remote[Any, Any]] = {}
        self._baseline: Baseline | None = None
        self._stopped = False
        code.arrived_with = (self._folder, code.Code(json.loads(call["code"])))
        os.dup2(null := os.open(os.devnull, os.O_RDWR), 0)
        os.close(null)
        sys.path[:] = [self._folder, *filter(None, sys.path), *filter(None, [call["prepared"]])]
        sys.meta_path.append(ExplainingMsgspec())
        sys.argv = [call["module"]]
        sys.stdout, sys.stderr = (
            open(n, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
            for n in (1, 2)
        )

    def fit_for_more(self) -> bool:
        return not self._stopped and self._baseline is not None and self._baseline.restore()

    def call(self, order: Map) -> tuple[int, bytes]:
        """Its exit status, and its result or the account of its failure."""
        call, here = order["call"], context.renew(in_task=True)
        try:
            with cancellable():
                _enter(order)
                task = self._load(call["module"], call["name"])
                arguments = load_arguments(order["stdin"], task)
                result = task.function(*arguments.args, **arguments.kwargs)
                if inspect.iscoroutine(result):
                    result = run_async(result, call["loop"] or loop_of(task.function))
                status, payload = 0, encode_result(result, call["name"])
                here.close()
        except Cancelled:
            self._stopped = True
            return EXIT_SIGNAL_BASE + signal.SIGTERM, b""
        except Refusal as error:
            status = EXIT_REFUSED
            payload = msgpack.packb({"refusal": error.message, "hint": error.hint})
        except BaseException as error:  # noqa: BLE001 - whatever it is, its caller must hear of it
            account = account_of(error, self._folder)
            os.write(2, account["traceback"].encode())
            status, payload = 1, msgpack.packb(account)
            here.close()
        return status, payload

    def _load(self, module: str, name: str) -> Remote[Any, Any]:
        if (module, name) not in self._tasks:
            # What a module sets up as it loads is no leak, and one that fails to load is no use.
            self._baseline = None
            self._tasks[module, name] = load_task(self._folder, module, name)
            if not logging.root.handlers:
                logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
            self._baseline = Baseline()
        return self._tasks[module, name]


def _enter(order: Map) -> None:
    """Become this attempt: its variables, and its folder."""
    present = dict(os.environb._data)  # type: ignore[attr-defined]  # Its own methods are slow.
    for name in present.keys() - order["env"].keys():
        del os.environb[name]
    for name, value in order["env"].items() - present.items():
        os.environb[name] = value
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None  # type: ignore[attr-defined]
    try:
        os.chdir(order["cwd"])
    except OSError as error:
        raise Refusal(f"cannot enter {os.fsdecode(order['cwd'])}: {error.strerror}") from None
    if prepared := order["call"]["prepared"]:
        # The environment is used where it is. Copying it for each call would cost seconds.
        names = [os.path.join(prepared, name) for name in os.listdir(prepared) if name != ".venv"]
        if names:
            subprocess.run(["/bin/cp", "-a", *names, "."], check=True)
        os.unlink(order["call"]["unprepared"])


def _save(path: str, payload: bytes) -> None:
    """On a full disk it waits, as a command that prints does."""
    while True:
        try:
            with open(path, "wb") as file:
                file.write(payload)
            return
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            time.sleep(FULL_DISK_RETRY_SECONDS)
