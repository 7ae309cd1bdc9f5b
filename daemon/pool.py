"""The daemon's workers: making them, reusing them, and finding those of an earlier life."""

import os
import resource
import socket
import subprocess
import sys

import msgpack
import trio

from byway.daemon.lines import Line, listen_at
from byway.daemon.worker.orders import MARKER_BYTES, Notice, Run, Stop, read_marker
from byway.files.home import WORKER_MODULE, Home, remove, write_durably
from byway.protocol.errors import Malformed

IDLE_WORKERS_SPARE = 2  # Kept beyond one for each slot. Others leave when their attempt ends.


class WorkerHandle:
    """A worker, dead or alive. What it would have said is in its marker."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.pid = 0
        self.damaged = False
        try:
            self._line: Line | None = Line.connect(f"{path}.socket")
        except (ConnectionError, FileNotFoundError):
            self._line = None

    @property
    def alive(self) -> bool:
        return self._line is not None

    async def send(self, order: Run | Stop) -> None:
        if self._line:
            await self._line.send(msgpack.packb(order))

    async def listen(self) -> Notice | None:
        """Its next notice; or, once it is no longer `alive`, its last."""
        if self._line and (payload := await self._line.receive()):
            heard: Notice = msgpack.unpackb(payload)
            self.pid = heard["pid"]
            return heard
        self._hang_up()
        try:
            return read_marker(f"{self._path}.marker")
        except (Malformed, OSError):
            self.damaged = True
            return None

    def _hang_up(self) -> None:
        if self._line:
            self._line.close()
        self._line = None

    def dismiss(self) -> None:
        self._hang_up()
        remove(f"{self._path}.socket")
        remove(f"{self._path}.marker")


class Pool:
    def __init__(self, home: Home, slots: int, open_files: tuple[int, int]) -> None:
        self._home = home
        self._idle_max = slots + IDLE_WORKERS_SPARE
        self._open_files = open_files  # The limit that tasks get: the daemon's, before it rose.
        self._idle: list[WorkerHandle] = []
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._forking = trio.Lock()

    def leftovers(self) -> list[WorkerHandle]:
        folder = self._home.workers
        names = [name for name in sorted(os.listdir(folder)) if name.endswith(".marker")]
        return [WorkerHandle(f"{folder}/{name.removesuffix('.marker')}") for name in names]

    async def acquire(self) -> WorkerHandle:
        if self._idle:
            return self._idle.pop()
        async with self._forking:
            path = await trio.to_thread.run_sync(self._fork)
        worker = WorkerHandle(path)
        await worker.listen()
        return worker

    def release(self, worker: WorkerHandle, *, reusable: bool = True) -> None:
        if reusable and worker.alive and len(self._idle) < self._idle_max:
            self._idle.append(worker)
        else:
            worker.dismiss()

    def _fork(self) -> str:
        path = f"{self._home.workers}/{os.urandom(6).hex()}"
        write_durably(f"{path}.marker", bytes(MARKER_BYTES))
        with open(f"{path}.marker", "r+b") as marker, listen_at(f"{path}.socket", 16) as listener:
            socket.send_fds(self.fork_server(), [b"w"], [listener.fileno(), marker.fileno()])
        return path

    def fork_server(self) -> socket.socket:
        """The way to a running fork server."""
        if self._server and self._server[0].poll() is None:
            return self._server[1]
        if self._server:
            self._server[1].close()
        ours, theirs = socket.socketpair()
        # It outlives us, so it must hold neither our terminal nor a pipe that someone reads.
        with theirs, open(self._home.log, "ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", WORKER_MODULE, self._home.path],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, self._open_files)
        self._server = (process, ours)
        return ours
