"""`byway authority`: keep a cluster's authority in a file, and admit nodes with it.

Every command loads this, so handlers do their own imports.
"""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from byway.cli.parsing import Commands, add_command, add_group
from byway.cli.terminal import remark, write_all
from byway.files.home import SYSTEM_HOME, Home, find_home, remove, sync
from byway.protocol.errors import BywayError
from byway.protocol.ids import short

if TYPE_CHECKING:
    from byway.peers.signing import Pem

INPUT_BYTES_MAX = 64 << 10  # More is refused.


def register(commands: Commands) -> None:
    summary = "back up or move the cluster's authority, or admit nodes without a daemon"
    actions = add_group(commands, "authority", summary)
    written, read = "a new file; - is stdout", "- is stdin"

    parser = add_command(actions, "export", export, "write this node's authority to a file")
    parser.add_argument("file", metavar="FILE", help=written)
    parser = add_command(actions, "import", import_, "let this node invite and revoke")
    parser.add_argument("file", metavar="FILE", help=f"from `export` or `new`; {read}")

    parser = add_command(actions, "new", new, "make a cluster that has no member yet")
    parser.add_argument("file", metavar="FILE", help=written)
    parser = add_command(actions, "request", request, "print this node's signing request")
    parser.add_argument("--name", help="this node's name in the cluster (default: the host's name)")
    parser = add_command(actions, "sign", sign, "print the certificate for a signing request")
    parser.add_argument("file", metavar="FILE", help=f"the authority; {read}")
    parser.add_argument("request", metavar="REQUEST", help=f"{read}, which may hold both")
    parser = add_command(actions, "accept", accept, "become a member with that certificate")
    parser.add_argument("file", metavar="CERTIFICATE", help=f"from `sign`; {read}")


def export(options: Namespace) -> int:
    from byway.peers.signing import export_authority

    with as_owner(find_home()) as home:
        authority = export_authority(home)
    _write_new(options.file, authority.pem())
    remark(f"whoever holds this can admit nodes to cluster {short(authority.cluster)}")
    return 0


def import_(options: Namespace) -> int:
    from byway.peers.signing import import_authority, parse_authority

    authority = parse_authority(_read(options.file))
    with as_owner(find_home()) as home:
        import_authority(home, authority)
    remark(f"this node now holds the authority of cluster {short(authority.cluster)}")
    return 0


def new(options: Namespace) -> int:
    from byway.peers.signing import new_authority

    authority = new_authority()
    _write_new(options.file, authority.pem())
    remark(f"made cluster {short(authority.cluster)}; keep its authority private, and backed up")
    return 0


def request(options: Namespace) -> int:
    from byway.peers.signing import make_request

    with as_owner(find_home()) as home:
        write_all(1, make_request(home, options.name))
    return 0


def sign(options: Namespace) -> int:
    from byway.peers.signing import parse_authority, sign_request

    given = _read(options.file)
    asked = given if options.request == options.file else _read(options.request)
    authority = parse_authority(given)
    name, chain = sign_request(authority, asked)
    write_all(1, chain)
    remark(f"admitted {name} to cluster {short(authority.cluster)}")
    return 0


def accept(options: Namespace) -> int:
    from byway.client.launch import is_running
    from byway.peers.signing import accept_certificate

    chain = _read(options.file)
    with as_owner(find_home()) as home:
        me = accept_certificate(home, chain)
        remark(f"joined cluster {short(me.cluster or '')} as {me.name}")
        if is_running(home):
            remark("restart the daemon, which is private until then; its tasks will run on")
    return 0


@contextmanager
def as_owner(home: Home) -> Iterator[Home]:
    """Under sudo, what we write in the service's folder must still be the service's to read."""
    if home.path == SYSTEM_HOME and os.geteuid() and not os.access(home.path, os.W_OK):
        hint = "use sudo, or set BYWAY_HOME to a folder of your own for a second node"
        raise BywayError(f"{home.path} is the system service's folder", hint)
    if os.geteuid() != 0 or not os.path.isdir(home.path):
        yield home
        return
    owner, group = os.stat(home.path), os.getegid()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield home
    finally:
        os.seteuid(0)
        os.setegid(group)


def _read(path: str) -> "Pem":
    from byway.peers.signing import Pem

    origin = "the input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            text = file.read(INPUT_BYTES_MAX + 1)
    except OSError as error:
        raise BywayError(f"cannot read {origin}: {error.strerror}", "check the name") from None
    if len(text) > INPUT_BYTES_MAX:
        raise BywayError(f"{origin} is over the limit of {INPUT_BYTES_MAX} bytes", "check the name")
    return Pem(text, origin)


def _write_new(path: str, content: bytes) -> None:
    """Never over an existing file, which may be the only copy of another authority."""
    if path == "-":
        write_all(1, content)
        return
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise BywayError(f"cannot make {path}: {error.strerror}", "name a new file") from None
    try:
        write_all(descriptor, content)
        os.fsync(descriptor)
    except OSError as error:
        remove(path)
        raise BywayError(f"cannot write {path}: {error.strerror}", "fix that and retry") from None
    finally:
        os.close(descriptor)
    sync(os.path.dirname(os.path.abspath(path)))
