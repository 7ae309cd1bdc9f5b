"""`byway init`, `invite` and `join`. Every command loads this, so handlers do their own imports."""

import argparse
import sys

from byway.cli.parsing import Commands, add_command, duration, whole_number
from byway.cli.terminal import remark
from byway.files.home import Home, find_home
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.text import format_duration

USES_MAX = 1024
STDIN_BYTES_MAX = 64 << 10  # No more is read in search of a token.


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


def init(options: argparse.Namespace) -> int:
    from byway.peers.identity import found_cluster

    home = find_home()
    me = found_cluster(home, options.name)
    remark(f"made cluster {short(me.cluster or '')}, with this node as {me.name}")
    _say_what_is_next(home, "run `byway up`, then `byway invite` for each further node")
    return 0


def invite(options: argparse.Namespace) -> int:
    from byway.client.calls import call
    from byway.protocol.requests import Invitation, Invite

    home = find_home()
    if not home.in_cluster:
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
    home = find_home()
    try:
        me = trio.run(joining.join, home, token, options.name)
    except* KeyboardInterrupt:
        raise KeyboardInterrupt from None
    remark(f"joined cluster {short(me.cluster or '')} as {me.name}")
    _say_what_is_next(home, "run `byway up`")
    return 0


def _read_token() -> str:
    if sys.stdin is None:
        return ""
    read = sys.stdin.buffer.readline if sys.stdin.isatty() else sys.stdin.buffer.read
    return read(STDIN_BYTES_MAX).decode(errors="replace")


def _say_what_is_next(home: Home, step: str) -> None:
    from byway.client.launch import stop_daemon

    if stop_daemon(home):
        remark("stopped the private daemon; its tasks run on")
    remark(f"next, {step}")
