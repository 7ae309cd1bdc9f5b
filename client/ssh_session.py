"""An ssh login made with asyncssh, behind blocking calls that any thread may make.

asyncssh needs asyncio, so all sessions share one side thread, and bytes cross to it through socket
pairs. It is slow to import: load this module only when it is needed.
"""

import asyncio
import functools
import logging
import os
import socket
import threading
import warnings
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, BinaryIO, TypeVar

from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.text import clip, printable
from byway.protocol.via import SshAddress, ssh_by_hand

with warnings.catch_warnings(action="ignore"):  # Of its own use of DSA.
    import asyncssh

T = TypeVar("T")
LOGIN_SECONDS_MAX = 15.0
OPEN_SECONDS_MAX = 5.0
KEEPALIVE_SECONDS = 3.0
KEEPALIVES_MISSED_MAX = 3  # Then the session ends, and with it all that goes through it.
PIECE_BYTES = 256 << 10
STDERR_BYTES_MAX = 64 << 10  # Only the end is kept.
KNOWN_HOSTS = ["~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"]

logging.getLogger("asyncssh").setLevel(logging.WARNING)
_starting = threading.Lock()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="ssh", daemon=True).start()
    return loop


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop())


class RemoteCommand:
    """Close `stdin` to end the command's input, and read `stdout` to its end before `wait`."""

    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        (writing, inward), (reading, outward) = socket.socketpair(), socket.socketpair()
        self.stdin: BinaryIO = os.fdopen(writing.detach(), "wb")
        self.stdout: BinaryIO = os.fdopen(reading.detach(), "rb")
        self._ended = _submit(_attend(process, inward, outward))

    def wait(self) -> tuple[int, bytes]:
        """Its exit code, or minus its signal, and the end of its stderr."""
        with suppress(OSError):
            self.stdin.close()
        self.stdout.close()
        code, stderr = self._ended.result()
        if code is None:
            raise Unreachable("the ssh connection broke", "try again")
        return code, stderr


class SshSession:
    """Follows `~/.ssh/config`, uses keys and the agent, and never prompts or trusts a new host."""

    def __init__(self, address: SshAddress, *, for_daemon: bool = False) -> None:
        as_whom = "as the daemon's user, " if for_daemon else ""
        self._connection = _submit(_log_in(address, as_whom)).result()

    def __enter__(self) -> "SshSession":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return not self._connection.is_closed()

    def close(self) -> None:
        _loop().call_soon_threadsafe(self._connection.close)

    def open_tcp(self, host: str, port: int) -> socket.socket:
        """A socket that leads to where the ssh host finds `host` and `port`."""
        ours, theirs = socket.socketpair()
        opening = _submit(self._connection.open_connection(host, port))
        _submit(_bridge(opening, theirs))
        try:
            self._opened(opening)
        except BywayError:
            ours.close()  # Which also ends a channel that opens too late.
            raise
        return ours

    def run(self, command: str) -> RemoteCommand:
        """`command` is a line for the login shell. sshd allows ten at once."""

        async def start() -> asyncssh.SSHClientProcess[bytes]:
            return await self._connection.create_process(command, encoding=None, request_pty=False)

        return RemoteCommand(self._opened(_submit(start())))

    def _opened(self, opening: Future[T]) -> T:
        try:
            return opening.result(OPEN_SECONDS_MAX)
        except TimeoutError:
            raise Unreachable("no answer") from None
        except (OSError, asyncssh.Error) as error:
            if getattr(error, "code", 0) == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
                hint = "set AllowTcpForwarding in its sshd_config, and `port-forwarding` on the key"
                raise BywayError("its sshd does not allow this", hint) from None
            raise Unreachable(_cause(error)) from None


async def _log_in(address: SshAddress, as_whom: str) -> asyncssh.SSHClientConnection:
    target: dict[str, Any] = {"port": address.port or (), "username": address.user or ()}
    by_hand = ssh_by_hand(address)
    try:
        configured = asyncssh.SSHClientConnectionOptions(
            config=(), host=address.host, client_keys=None, **target
        )
        # Named here, since asyncssh takes `UserKnownHostsFile none` to mean that any key will do.
        named = configured.known_hosts if isinstance(configured.known_hosts, list) else []
        paths = map(os.path.expanduser, map(str, named or KNOWN_HOSTS))
        known_hosts = [path for path in paths if os.access(path, os.R_OK)]
        return await asyncssh.connect(
            address.host,
            known_hosts=known_hosts,
            connect_timeout=LOGIN_SECONDS_MAX,
            keepalive_interval=KEEPALIVE_SECONDS,
            keepalive_count_max=KEEPALIVES_MISSED_MAX,
            agent_forwarding=False,
            ignore_encrypted=True,
            **target,
        )
    except asyncssh.HostKeyNotVerifiable as error:
        accept = f"{as_whom}run `{by_hand}` and check the fingerprint"
        raise _distrust(error, configured, known_hosts, accept) from None
    except asyncssh.PermissionDenied as error:
        hint = f"{as_whom}see that `{by_hand}` needs no password or passphrase"
        raise BywayError(f"ssh refused the login: {_cause(error)}", hint) from None
    except (OSError, asyncssh.Error) as error:
        raise Unreachable(_cause(error), f"check that `{by_hand}` works") from None
    except ValueError as error:
        raise BywayError(f"ssh cannot be set up: {_cause(error)}", "check ~/.ssh") from None


def _distrust(
    error: asyncssh.Error,
    configured: asyncssh.SSHClientConnectionOptions,
    known_hosts: list[str],
    accept: str,
) -> BywayError:
    host, port = configured.host_key_alias or configured.host, configured.port
    if not error.reason.endswith(f" {configured.host}"):  # It is about a jump host.
        return BywayError(f"{_cause(error)}: it is unknown, or has changed", accept)
    if known_hosts and any(
        asyncssh.match_known_hosts(known_hosts, host, "", None if port == 22 else port)
    ):
        entry = host if port == 22 else f"[{host}]:{port}"
        return BywayError(
            f"the host key of {host} has changed",
            f"if it was reinstalled, run `ssh-keygen -R '{entry}'`; then, {accept}",
        )
    return BywayError(f"the host key of {host} is unknown", accept)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return f"{error.filename}: {error.strerror}" if error.filename else os.strerror(error.errno)
    return clip(printable(str(error)), 200) or "no answer"


async def _inward(near: socket.socket, far: asyncssh.SSHWriter[bytes]) -> None:
    near.setblocking(False)
    with suppress(OSError, asyncssh.Error):
        while piece := await _loop().sock_recv(near, PIECE_BYTES):
            far.write(piece)
            await far.drain()
        far.write_eof()


async def _outward(far: asyncssh.SSHReader[bytes], near: socket.socket) -> bool:
    """Whether it all went through."""
    near.setblocking(False)
    with suppress(OSError, asyncssh.Error):
        while piece := await far.read(PIECE_BYTES):
            await _loop().sock_sendall(near, piece)
        return True
    return False


async def _bridge(
    opening: Future[tuple[asyncssh.SSHReader[bytes], asyncssh.SSHWriter[bytes]]],
    near: socket.socket,
) -> None:
    """The end of either direction is the end of both."""
    with near, suppress(OSError, asyncssh.Error):  # `open_tcp` reports those.
        reader, writer = await asyncio.wrap_future(opening)
        async with asyncio.TaskGroup() as group:
            both = (
                group.create_task(_inward(near, writer)),
                group.create_task(_outward(reader, near)),
            )
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            for task in both:
                task.cancel()
        writer.close()


async def _attend(
    process: asyncssh.SSHClientProcess[bytes], inward: socket.socket, outward: socket.socket
) -> tuple[int | None, bytes]:
    async def read_stderr() -> bytes:
        end = b""
        with suppress(OSError, asyncssh.Error):
            while piece := await process.stderr.read(PIECE_BYTES):
                end = (end + piece)[-STDERR_BYTES_MAX:]
        return end

    with inward:
        async with asyncio.TaskGroup() as group:
            feeding = group.create_task(_inward(inward, process.stdin))
            stderr = group.create_task(read_stderr())
            with outward:
                if not await _outward(process.stdout, outward):
                    process.close()
            await process.wait_closed()
            feeding.cancel()
    return process.returncode, stderr.result()
