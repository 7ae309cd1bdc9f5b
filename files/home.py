"""Where a node's folder is, and what is in it. `delegate` loads this, so it imports little."""

import os

from byway.protocol.errors import BywayError
from byway.protocol.versions import FOLDER_FORMAT

SYSTEM_HOME = "/var/lib/byway"
VIA_VARIABLE = "BYWAY_VIA"
WORKER_MODULE = "byway.daemon.worker.forkserver"
KEEPER_MODULE = "byway.files.keeper"
SOCKET_PATH_BYTES_MAX = 107


class Home:
    def __init__(self, path: str, via: str = "") -> None:
        self.via = via  # If set, requests go through ssh to that node, instead of to this one.
        self.path = os.path.abspath(path)
        self.format = f"{self.path}/format"
        self.config = f"{self.path}/config.toml"
        self.policy = f"{self.path}/policy.toml"
        self.key = f"{self.path}/node.key"
        self.certificate = f"{self.path}/node.crt"
        self.authority_certificate = f"{self.path}/authority.crt"
        self.authority_key = f"{self.path}/authority.key"
        self.invitations = f"{self.path}/invitations.json"
        self.peers = f"{self.path}/peers.json"
        self.machine = f"{self.path}/machine"
        self.drained = f"{self.path}/drained"
        self.journal = f"{self.path}/journal.db"
        self.socket = f"{self.path}/socket"
        self.lock = f"{self.path}/lock"
        self.log = f"{self.path}/daemon.log"
        self.bin = f"{self.path}/bin"
        self.blobs = f"{self.path}/blobs"
        self.borrowed = f"{self.path}/borrowed"
        self.loans = f"{self.borrowed}/loans.json"
        self.lease = f"{self.path}/lease.json"
        # A sandbox's BYWAY_HOME. It holds only a socket, which each new daemon makes anew.
        self.porch = f"{self.path}/porch"
        self.secrets = f"{self.path}/secrets"
        self.setups = f"{self.path}/setups"
        self.spool = f"{self.path}/spool"
        self.empties = f"{self.path}/empties"
        self.work = f"{self.path}/work"
        self.workers = f"{self.path}/workers"

    @property
    def in_cluster(self) -> bool:
        return os.path.exists(self.certificate)

    def prepare(self) -> None:
        """Make the folder if it is new, and refuse one that a later release has written."""
        try:
            os.makedirs(self.path, mode=0o700, exist_ok=True)
            if not os.path.exists(self.format):
                write_durably(self.format, f"{FOLDER_FORMAT}\n".encode())
            with open(self.format, "rb") as file:
                found = file.read(64).decode(errors="replace").strip()
        except OSError as error:
            raise BywayError(
                f"cannot use {self.path} as a node's folder: {error.strerror}",
                "set BYWAY_HOME to a folder that you can write to",
            ) from None
        if found != str(FOLDER_FORMAT):
            raise BywayError(
                f"{self.path} has format {found!r}, and this release reads {FOLDER_FORMAT}",
                "upgrade Byway, or set BYWAY_HOME to another folder",
            )


def find_home() -> Home:
    path = os.environ.get("BYWAY_HOME") or enclosing_home()
    if not path:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        path = SYSTEM_HOME if os.path.isdir(SYSTEM_HOME) else f"{state}/byway"
    return Home(path, os.environ.get(VIA_VARIABLE, ""))


def enclosing_home() -> str | None:
    """The folder of the node whose worker is above this process, whatever the environment says.

    In a sandbox, whose init may be process 1 and all that can be seen, it is the node's porch.
    """
    pid = os.getppid()
    while pid:
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                argv = file.read(8192).split(b"\0")[:-1]
        except OSError:
            return None
        if argv[-3:-1] == [b"-m", WORKER_MODULE.encode()]:
            return os.fsdecode(argv[-1])
        if argv[1:3] == [b"-EPm", KEEPER_MODULE.encode()]:
            return os.fsdecode(argv[3]) or None
        pid = parent_pid(pid)
    return None


def parent_pid(pid: int) -> int:
    """0 if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return 0


class SocketAddress:
    """A context that gives an address for a socket file, however long the path to it is."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._folder: int | None = None

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) <= SOCKET_PATH_BYTES_MAX:
            return self._path
        folder, name = os.path.split(self._path)
        self._folder = os.open(folder, os.O_PATH)
        return f"/proc/self/fd/{self._folder}/{name}"

    def __exit__(self, *exception: object) -> None:
        if self._folder is not None:
            os.close(self._folder)


def write_durably(path: str, content: bytes, mode: int = 0o600) -> None:
    """Replace a file so that a power cut leaves the old content or the new."""
    temporary = f"{path}.{os.getpid()}.tmp"
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        remove(temporary)
        raise
    sync(os.path.dirname(path))


def sync(path: str) -> None:
    """Make a file's content, or a folder's names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass


def check_readable(path: str, hint: str = "use sudo") -> None:
    """Of a file in a node's folder, which the group that may use the socket cannot read."""
    folder = os.path.dirname(path)
    shut = os.path.exists(path) and not os.access(path, os.R_OK)
    if os.path.isdir(folder) and (shut or not os.access(folder, os.X_OK)):
        owner = user_name(os.stat(folder).st_uid)
        raise BywayError(f"only {owner} and root may read {path}", hint)


def user_name(uid: int) -> str:
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
