"""The daemon's workers: making them, reusing them, and finding those of an earlier life."""

import os
import resource
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import msgpack
import trio

from byway.daemon.lines import Line, listen_at
from byway.daemon.worker.orders import (
    MARKER_BYTES,
    PRELOAD_VARIABLE,
    SECTORS_MAX,
    Notice,
    Run,
    Stop,
    read_marker,
)
from byway.files.config import Config
from byway.files.home import WORKER_MODULE, Home, remove, write_durably
from byway.files.removal import remove_tree
from byway.protocol.errors import Malformed

IDLE_WORKERS_SPARE = 2  # For commands, beyond one for each slot: these are kept for good.
IDLE_WORKERS_MAX = 64  # Beyond one for each slot: these are kept while a deep tree may want them,
IDLE_SECONDS = 15.0  # which is from this long to twice as long.
PYTHON_NEEDS = ("PYTHON", "LD_LIBRARY_PATH", "LANG", "LC_", "HOME")

_pack = msgpack.Packer().pack


class WorkerHandle:
    """A worker, dead or alive. What it would have said is in its marker."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.pid = 0
        self.damaged = False
        self.reusable = True
        self.attempts: dict[str, int] = {}  # Those of a convoy, with the sectors that they hold.
        self._sectors: list[int] | None = None  # The free ones, once its marker has any.
        self.code_folder = f"{path}.code"
        self.preload = self.key = ""
        self.idle_since = 0.0
        try:
            self._line: Line | None = Line.connect(f"{path}.socket")
        except (ConnectionError, FileNotFoundError):
            self._line = None

    @property
    def alive(self) -> bool:
        return self._line is not None

    def widen_marker(self) -> None:
        if self._sectors is None:
            with open(f"{self.path}.marker", "r+b") as marker:
                os.posix_fallocate(marker.fileno(), 0, SECTORS_MAX * MARKER_BYTES)
            self._sectors = list(range(1, SECTORS_MAX))

    def reserve(self, attempt: str) -> int | None:
        """A sector for the attempt, until its end is committed."""
        if self._sectors:
            self.attempts[attempt] = self._sectors.pop()
        return self.attempts.get(attempt)

    def forget(self, attempt: str) -> None:
        if (sector := self.attempts.pop(attempt, 0)) and self._sectors is not None:
            self._sectors.append(sector)

    async def send(self, *orders: Run | Stop) -> None:
        if self._line:
            await self._line.send(*map(_pack, orders))

    async def wait_for_notices(self) -> None:
        if self._line:
            with suppress(trio.ClosedResourceError):  # Another task has seen that it is dead.
                await self._line.wait_readable()

    def notices(self) -> list[Notice]:
        """Those that have come."""
        payloads = self._line.receive_now(to_the_last=True) if self._line else []
        if self._line and self._line.at_end:
            self._hang_up()
        return [msgpack.unpackb(payload) for payload in payloads]

    async def listen(self) -> Notice | None:
        """Its next notice, or None once it is no longer `alive`."""
        if self._line and (payload := await self._line.receive()):
            heard: Notice = msgpack.unpackb(payload)
            self.pid = heard["pid"]
            return heard
        self._hang_up()
        return None

    def marked(self) -> dict[str, Notice]:
        for _ in range(2):  # One read may meet a sector that is just being written.
            with suppress(Malformed, OSError):
                return {state["attempt"]: state for state in read_marker(f"{self.path}.marker")}
        self.damaged = True
        return {}

    def _hang_up(self) -> None:
        if self._line:
            self._line.close()
        self._line = None

    def dismiss(self) -> None:
        self._hang_up()
        remove(f"{self.path}.socket")
        remove(f"{self.path}.marker")
        for folder in filter(
            os.path.exists, (self.code_folder, f"{self.path}.0", f"{self.path}.1")
        ):
            threading.Thread(target=remove_tree, args=[folder], daemon=True).start()


class Pool:
    """Has a fork server for each preload list. Commands need none, and theirs stays."""

    def __init__(self, home: Home, config: Config, open_files: tuple[int, int]) -> None:
        self._home = home
        self._config = config
        self._open_files = open_files  # The limit that tasks get: the daemon's, before it rose.
        self._idle: list[WorkerHandle] = []  # The latest to be released is last.
        self._servers: dict[str, tuple[subprocess.Popen[bytes], socket.socket]] = {}
        self._forking = trio.Lock()
        self._released = trio.Event()

    def leftovers(self) -> list[WorkerHandle]:
        folder = self._home.workers
        stems = sorted({f"{folder}/{name.partition('.')[0]}" for name in os.listdir(folder)})
        workers = [WorkerHandle(stem) for stem in stems]
        for worker, stem in zip(list(workers), stems, strict=True):
            if not os.path.exists(f"{stem}.marker"):  # It was being made or dismissed.
                workers.remove(worker)
                worker.dismiss()
        return workers

    async def acquire(
        self, preload: str = "", key: str = "", *, for_convoy: bool = False
    ) -> WorkerHandle:
        """Best of all, one whose interpreter has the same key."""
        fitting = [worker for worker in reversed(self._idle) if worker.preload == preload]
        warm = [worker for worker in fitting if worker.key == key]
        if warm or len(fitting) >= self._config.slots + IDLE_WORKERS_SPARE:
            self._idle.remove(worker := warm[0] if warm else fitting[-1])
        else:
            async with self._forking:
                worker = WorkerHandle(await trio.to_thread.run_sync(self._fork, preload))
            await worker.listen()
        worker.preload, worker.key = preload, key
        if for_convoy:
            try:
                worker.widen_marker()
            except OSError:
                self.release(worker)
                raise
        return worker

    def release(self, worker: WorkerHandle) -> None:
        if worker.reusable and worker.alive:
            worker.idle_since = trio.current_time()
            self._idle.append(worker)
        else:
            worker.dismiss()
        if len(self._idle) > self._config.slots + IDLE_WORKERS_MAX:
            self._idle.pop(0).dismiss()
        self._released.set()

    async def tidy(self) -> None:
        """Warm workers leave when they have been idle for a while, and their server with them."""
        while True:
            await self._released.wait()
            self._released = trio.Event()
            await trio.sleep(IDLE_SECONDS)
            cold = [worker for worker in self._idle if not worker.preload]
            kept = cold[-(self._config.slots + IDLE_WORKERS_SPARE) :]
            for worker in list(self._idle):
                if worker not in kept and worker.idle_since <= trio.current_time() - IDLE_SECONDS:
                    self._idle.remove(worker)
                    worker.dismiss()
            async with self._forking:
                for preload in set(self._servers) - {"", *(w.preload for w in self._idle)}:
                    process, line = self._servers.pop(preload)
                    line.close()  # It stays for as long as any of its workers does.
                    threading.Thread(target=process.wait, daemon=True).start()

    def _fork(self, preload: str) -> str:
        path = f"{self._home.workers}/{os.urandom(6).hex()}"
        write_durably(f"{path}.marker", bytes(MARKER_BYTES))
        with open(f"{path}.marker", "r+b") as marker, listen_at(f"{path}.socket", 16) as listener:
            socket.send_fds(self.fork_server(preload), [b"w"], [listener.fileno(), marker.fileno()])
        return path

    def fork_server(self, preload: str = "") -> socket.socket:
        """The way to a running fork server."""
        if server := self._servers.get(preload):
            if server[0].poll() is None:
                return server[1]
            server[1].close()
        ours, theirs = socket.socketpair()
        # Interpreters are forked from it, so it must not have our secrets in its environment.
        env = {name: value for name, value in os.environ.items() if name.startswith(PYTHON_NEEDS)}
        # It outlives us, so it must hold neither our terminal nor a pipe that someone reads.
        with theirs, open(self._home.log, "ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", WORKER_MODULE, self._home.path],
                env={**env, PRELOAD_VARIABLE: preload},
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, self._open_files)
        self._servers[preload] = (process, ours)
        return ours
