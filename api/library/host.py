"""The inside of a warm interpreter: it takes calls from its worker, one at a time.

After each it puts back what it can. If a call leaves anything else behind, the interpreter ends
with it, and the next call gets a new one.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

import msgpack

from byway.library import code, context, values
from byway.library.classes import SCRIPT_MODULE
from byway.library.durable import encode_result
from byway.library.errors import Cancelled
from byway.library.failures import account_of
from byway.library.leaks import Baseline
from byway.library.stopping import cancellable
from byway.library.tasks import Remote
from byway.protocol.errors import EXIT_REFUSED, EXIT_SIGNAL_BASE, BywayError
from byway.protocol.frames import Deframer

if TYPE_CHECKING:
    from byway.client.connection import Map

FULL_DISK_RETRY_SECONDS = 0.25
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class Refusal(BywayError):
    """The function cannot even be called here."""


def serve(descriptor: int) -> NoReturn:
    line = socket.socket(fileno=descriptor)
    line.set_inheritable(False)
    host: Host | None = None
    while order := _receive(line):
        host = host or Host(order["call"])
        status = host.call(order)
        for stream in sys.stdout, sys.stderr:
            if stream and not stream.closed:
                stream.flush()
        if not host.fit_for_more():
            os._exit(status)
        for number in 1, 2:  # The worker reads the attempt's pipes to their end.
            os.dup2(0, number)
        line.send(bytes([status]))
    os._exit(0)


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
        sys.argv = [call["module"]]
        sys.stdout, sys.stderr = (
            open(n, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
            for n in (1, 2)
        )

    def fit_for_more(self) -> bool:
        return not self._stopped and self._baseline is not None and self._baseline.restore()

    def call(self, order: Map) -> int:
        call, here = order["call"], context.renew(in_task=True)
        try:
            with cancellable():
                _enter(order)
                task = self._load(call["module"], call["name"], here)
                self._baseline = self._baseline or Baseline()
                arguments = _arguments(order["stdin"], task, call)
                result = task.function(*arguments.args, **arguments.kwargs)
                if inspect.iscoroutine(result):
                    result = _run_async(result, call["loop"] or _loop_of(task.function))
                status, payload = 0, encode_result(result, call["name"])
                here.close()
        except Cancelled:
            self._stopped = True
            return EXIT_SIGNAL_BASE + signal.SIGTERM
        except Refusal as error:
            status = EXIT_REFUSED
            payload = msgpack.packb({"refusal": error.message, "hint": error.hint})
        except BaseException as error:  # noqa: BLE001 - whatever it is, its caller must hear of it
            account = account_of(error, self._folder)
            os.write(2, account["traceback"].encode())
            status, payload = 1, msgpack.packb(account)
            here.close()
        _save(call["value"], payload)
        return status

    def _load(self, module: str, name: str, here: context.Context) -> Remote[Any, Any]:
        if (module, name) not in self._tasks:
            here.importing = module
            try:
                found: Any = self._import(module)
            except ModuleNotFoundError as error:
                raise _missing(error) from None
            except BaseException:
                self._stopped = True  # A module that is half imported is no use to the next call.
                raise
            finally:
                here.importing = ""
            for part in name.split("."):
                found = getattr(found, part, None)
            found = inspect.unwrap(found, stop=lambda it: isinstance(it, Remote)) if found else None
            if found is None:
                hint = 'define it at the top of the module, not under `if __name__ == "__main__":`'
                raise Refusal(f"importing {module} does not define {name}", hint)
            self._tasks[module, name] = found if isinstance(found, Remote) else Remote(found, {})
            if not logging.root.handlers:
                logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
            self._baseline = None  # What a module sets up as it loads is no leak.
        return self._tasks[module, name]

    def _import(self, module: str) -> object:
        path = os.path.join(self._folder, module)
        if not (module.endswith(".py") and os.path.isfile(path)):
            return importlib.import_module(module)
        if SCRIPT_MODULE not in sys.modules:
            spec = importlib.util.spec_from_file_location(SCRIPT_MODULE, path)
            assert spec and spec.loader
            sys.modules[SCRIPT_MODULE] = script = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(script)
            except BaseException:
                del sys.modules[SCRIPT_MODULE]
                raise
        return sys.modules[SCRIPT_MODULE]


def _missing(error: ModuleNotFoundError) -> Refusal:
    node = os.environ["BYWAY_NODE"]
    return Refusal(
        f"{sys.executable} on {node} has no module named {error.name!r}",
        "give the task python=PATH of an environment that has it, or setup= to install it",
    )


def _enter(order: Map) -> None:
    """Become this attempt: its variables, and its folder."""
    for name in set(os.environb) - set(order["env"]):
        del os.environb[name]
    for name, value in order["env"].items():
        if os.environb.get(name) != value:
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


def _arguments(source: bytes | str, task: Remote[Any, Any], call: Map) -> inspect.BoundArguments:
    if isinstance(source, str):
        with open(source, "rb") as file:
            source = file.read()
    try:
        return inspect.BoundArguments(task.signature, values.decode(source, task.classes))
    except ModuleNotFoundError as error:
        raise _missing(error) from None


def _loop_of(function: Callable[..., object]) -> str:
    used = {
        getattr(thing, "__name__", "")
        for thing in inspect.unwrap(function).__globals__.values()
        if inspect.ismodule(thing)
    }
    return "trio" if "trio" in used and "asyncio" not in used else "asyncio"


def _run_async(coroutine: Coroutine[Any, Any, object], loop: str) -> object:
    """A TERM becomes the loop's own kind of cancellation."""
    if loop == "trio":
        import trio

        async def under_trio() -> object:
            with trio.CancelScope() as scope:
                token = trio.lowlevel.current_trio_token()
                signal.signal(signal.SIGTERM, lambda *_: token.run_sync_soon(scope.cancel))
                return await coroutine
            raise Cancelled

        return trio.run(under_trio)
    import asyncio

    async def under_asyncio() -> object:
        task, stopped = asyncio.ensure_future(coroutine), []
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, lambda: stopped.append(task.cancel())
        )
        try:
            return await task
        except asyncio.CancelledError:
            if stopped:
                raise Cancelled from None
            raise

    return asyncio.run(under_asyncio())


def _save(path: str, payload: bytes) -> None:
    """On a full disk it waits, as a command that prints does."""
    while True:
        try:
            with open(path, "wb") as file:
                file.write(payload)
            return
        except OSError:
            time.sleep(FULL_DISK_RETRY_SECONDS)
