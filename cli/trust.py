"""`byway init`, `invite`, `join` and `revoke`.

Every command loads this, so handlers do their own imports.
"""

import argparse
import sys
from typing import TYPE_CHECKING

from byway.cli.authority import as_owner
from byway.cli.parsing import Commands, add_command, duration, whole_number
from byway.cli.service import UNIT, service_of
from byway.cli.terminal import remark
from byway.files.home import Home, find_home
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.text import format_duration, printable

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

USES_MAX = 1024
STDIN_BYTES_MAX = 64 << 10  # No more is read in search of a token or an authority.


def register(commands: Commands) -> None:
    name_help = "this node's name in the cluster (default: the host's name)"

    parser = add_command(
        commands, "init", init, "make a cluster, with this node as its first member"
    )
    parser.add_argument("--name", help=name_help)

    parser = add_command(commands, "invite", invite, "print a token that lets another node join")
    parser.add_argument(
        "--uses",
        type=whole_number(1, USES_MAX),
        default=1,
        metavar="N",
        help="how many nodes it admits (default: 1)",
    )
    parser.add_argument(
        "--expires",
        type=duration,
        default="15m",
        metavar="DURATION",
        help="how long it is good for (default: 15m)",
    )

    parser = add_command(commands, "join", join, "become a member of a cluster")
    parser.add_argument("token", metavar="TOKEN", help="from `byway invite`; - reads it from stdin")
    parser.add_argument("--name", help=name_help)

    parser = add_command(commands, "revoke", revoke, "expel a node from the cluster, for good")
    parser.add_argument("node", metavar="NODE", help="its name or id")
    parser.add_argument("--why", default="", metavar="TEXT", help="told to it, and to all members")
    parser.add_argument(
        "--authority",
        metavar="FILE",
        help="sign with this, from `byway authority export`, and not the node's own; - is stdin",
    )


def init(options: argparse.Namespace) -> int:
    from byway.peers.identity import found_cluster

    with as_owner(find_home()) as home:
        me = found_cluster(home, options.name)
    remark(f"made cluster {short(me.cluster or '')}, with this node as {me.name}")
    _say_what_is_next(home, "`byway invite` for each further node")
    return 0


def invite(options: argparse.Namespace) -> int:
    from byway.client.calls import call
    from byway.protocol.operating import Invitation, Invite

    home = find_home()
    if not (home.via or home.in_cluster):
        raise BywayError("this node is not in a cluster", "make one with `byway init`")
    print(call(home, Invite(options.uses, options.expires), Invitation).token, flush=True)
    if sys.stdout.isatty():
        nodes = "one node" if options.uses == 1 else f"{options.uses} nodes"
        within = format_duration(options.expires)
        remark(f"this admits {nodes} within {within}", "there, run `byway join TOKEN`")
    return 0


def join(options: argparse.Namespace) -> int:
    import trio

    from byway.peers import joining

    token = _read_token() if options.token == "-" else options.token
    try:
        with as_owner(find_home()) as home:
            me = trio.run(joining.join, home, token, options.name)
    except* KeyboardInterrupt:
        raise KeyboardInterrupt from None
    remark(f"joined cluster {short(me.cluster or '')} as {me.name}")
    _say_what_is_next(home)
    return 0


def revoke(options: argparse.Namespace) -> int:
    from byway.client.calls import call
    from byway.protocol import operating

    why, most = printable(options.why), operating.WHY_REVOKED_CHARS_MAX
    if len(why) > most:
        raise BywayError(f"--why is over the limit of {most} characters", "shorten it")
    home = find_home()
    found = call(home, operating.Identify(printable(options.node)), operating.Identified)
    revocation = operating.Revocation(found.node, found.name, why, signature=b"")
    if options.authority:
        from byway.peers.revocations import sign_revocation

        key = _read_authority(options.authority, found.cluster)
        revocation = sign_revocation(key, found.node, found.name, why)
    expelled = call(home, operating.Revoke(revocation), operating.Expelled)
    done = "was already revoked" if expelled.already else "is revoked"
    remark(f"{found.name or 'node'} ({short(found.node)}) {done}")
    if expelled.away:
        remark(f"{', '.join(expelled.away)} will hear of it from the first member in reach")
    return 0


def _read_authority(path: str, cluster: str) -> "Ed25519PrivateKey":
    from byway.peers.signing import Pem, check_authority, parse_authority

    with open(0 if path == "-" else path, "rb") as file:
        pem = Pem(file.read(STDIN_BYTES_MAX), "the input" if path == "-" else path)
    authority = parse_authority(pem)
    check_authority(authority, cluster)
    return authority.key


def _read_token() -> str:
    if sys.stdin is None:
        return ""
    read = sys.stdin.buffer.readline if sys.stdin.isatty() else sys.stdin.buffer.read
    return read(STDIN_BYTES_MAX).decode(errors="replace")


def _say_what_is_next(home: Home, *steps: str) -> None:
    """A daemon that is running stays private until it starts again."""
    from byway.client.launch import stop_daemon

    service = service_of(home)
    try:
        if stop_daemon(home):
            remark("stopped the private daemon; its tasks run on")
        steps = (service.by_hand("start") if service else "`byway up`", *steps)
    except BywayError as refusal:  # As when systemd runs it.
        if not service:
            remark(f"{refusal.message}; restart it, since it is private until then")
        elif service.is_ours:
            service.systemctl("restart", UNIT)
            remark("the service has restarted as a member; its tasks run on")
        else:
            steps = (service.by_hand("restart"), *steps)
    if steps:
        remark(f"next, run {', then '.join(steps)}")
