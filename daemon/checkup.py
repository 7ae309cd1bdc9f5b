"""What `byway doctor` and `byway service check` test. It changes nothing.

The daemon does the doctor's part if it can, since it may read what its users may not; otherwise the
client does.
"""

import grp
import os
import shlex
import socket
from typing import TYPE_CHECKING

import trio

from byway.daemon.engine import RESERVE_BYTES_MAX
from byway.daemon.folder import RESTORE_HINT
from byway.daemon.stamp import read_stamp, this_machine
from byway.files.config import Config, join_address, load_config
from byway.files.home import Home, user_name
from byway.files.policy import read_node_policy
from byway.files.sandbox import mechanism
from byway.peers.diagnosis import diagnose, judge_interfaces
from byway.peers.identity import load_identity
from byway.peers.interfaces import check_names, find_interfaces
from byway.peers.roster import Roster
from byway.peers.survey import Outlook, Survey
from byway.protocol.errors import BywayError
from byway.protocol.limits import PORT_DEFAULT
from byway.protocol.operating import Finding
from byway.protocol.text import format_size

if TYPE_CHECKING:
    from byway.peers.mesh import Mesh


async def examine(home: Home, mesh: "Mesh | None") -> list[Finding]:
    if not os.path.isdir(home.path):
        fix = "run `byway init` or `byway join`, or set BYWAY_HOME"
        return [Finding("folder", "fail", f"{home.path} is not a folder", fix), _disk(home)]
    if not os.access(home.path, os.R_OK | os.W_OK | os.X_OK) and not _is_ours(home):
        owner = user_name(os.stat(home.path).st_uid)
        detail = f"only {owner} may read {home.path}, so its files and its peers were not tested"
        folder = Finding("folder", "warn", detail, f"run `sudo -u {owner} byway doctor`")
        return [folder, judge_interfaces(find_interfaces([]), []), _disk(home)]
    sandbox = await trio.to_thread.run_sync(_sandbox)
    return [_folder(home), *await _network(home, mesh), sandbox, _disk(home)]


def check_config(home: Home) -> None:
    """Refuse what a daemon would on this host. A taken port may be the running daemon's own."""
    config = load_config(home, {})
    check_names(config.interfaces, Roster(home, None, set()).interfaces)
    if config.group and not _is_group(config.group):
        hint = "make it, or change `group` in config.toml"
        raise BywayError(f"there is no group called {config.group!r}", hint)
    if config.metrics:
        host = config.metrics[0]
        try:
            family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
            with socket.socket(family, kind) as trial:
                trial.bind(address)
        except (OSError, UnicodeError) as error:
            hint = "change `metrics` in config.toml"
            raise BywayError(f"cannot serve metrics on {host}: {error}", hint) from None


def _is_group(name: str) -> bool:
    try:
        return bool(grp.getgrnam(name))
    except KeyError:
        return False


def _is_ours(home: Home) -> bool:
    return os.stat(home.path).st_uid == os.geteuid()


def _folder(home: Home) -> Finding:
    try:
        if os.path.exists(home.format):
            home.prepare()
        load_config(home, {})
        read_node_policy(home)
        stamp = read_stamp(home)
        owners = {entry.path: entry.stat(follow_symlinks=False) for entry in os.scandir(home.path)}
    except BywayError as error:
        return Finding("folder", "fail", error.message, error.hint)
    except OSError as error:
        return Finding("folder", "fail", f"{error.filename}: {error.strerror}", "fix that")
    folder, quoted = os.stat(home.path), shlex.quote(home.path)
    if stamp and stamp.machine != this_machine():
        detail = f"{home.path} was copied from another machine"
        return Finding("folder", "fail", detail, f"join with a new folder; {RESTORE_HINT}")
    if folder.st_mode & 0o022:
        detail = f"other users may write in {home.path}"
        return Finding("folder", "fail", detail, f"run `chmod go-w {quoted}`")
    for path, found in sorted(owners.items()):
        if found.st_uid != folder.st_uid and folder.st_uid and not found.st_mode & 0o044:
            fix = f"run `chown -R {user_name(folder.st_uid)} {quoted}`"
            return Finding("folder", "fail", f"{path} belongs to {user_name(found.st_uid)}", fix)
    return Finding("folder", "ok", home.path)


async def _network(home: Home, mesh: "Mesh | None") -> list[Finding]:
    if not home.in_cluster:
        return [Finding("certificate", "ok", "none: this node is private, and opens no port")]
    try:
        identity = load_identity(home)
        outlook = mesh.outlook() if mesh else _remembered(home, identity.cluster)
        survey = Survey(home, identity, outlook)
    except BywayError as error:
        return [Finding("certificate", "fail", error.message, error.hint)]
    await survey.run()
    return list(diagnose(survey))


def _remembered(home: Home, cluster: str | None) -> Outlook:
    try:
        config = load_config(home, {})
    except BywayError:
        config = Config()  # The folder's finding has the error.
    roster = Roster(home, cluster, set())
    port = config.port or roster.port or PORT_DEFAULT
    addresses = [join_address(each.ip, port) for each in find_interfaces(config.interfaces)]
    return Outlook(config, addresses, [peer.report([]) for peer in roster.peers.values()], None)


def _sandbox() -> Finding:
    # A daemon keeps to its first choice, which a look must not make for it.
    choose = mechanism if mechanism.cache_info().currsize else mechanism.__wrapped__
    try:
        found = choose()
    except BywayError as error:
        return Finding("sandbox", "warn", error.message, error.hint)
    return Finding("sandbox", "ok", f"{found.name}: {found.why}")


def _disk(home: Home) -> Finding:
    path = home.path
    while not os.path.exists(path):
        path = os.path.dirname(path)
    disk = os.statvfs(path)
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    fix = "make room there, or run `byway gc`"
    if disk.f_flag & os.ST_RDONLY:
        return Finding("disk", "fail", f"{path} is read-only", "see `dmesg`, and mount it again")
    if disk.f_files and not disk.f_favail:
        return Finding("disk", "fail", f"the disk of {path} has no inodes left", fix)
    if free < min(RESERVE_BYTES_MAX, size // 20):
        return Finding("disk", "fail", f"the disk of {path} is full, so no new work is taken", fix)
    return Finding("disk", "ok", f"{format_size(free)} free")
