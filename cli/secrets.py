"""`byway secret set`, `remove` and `list`."""

import os
import sys
from argparse import Namespace

from byway.cli.parsing import Commands, Parser, add_command, add_group, add_json
from byway.cli.terminal import print_json, print_table, remark
from byway.client.calls import call, exchange, on_every_node
from byway.files.home import Home, find_home
from byway.files.secrets import check_secret_name, check_secret_value
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.ids import is_called
from byway.protocol.limits import SECRET_BYTES_MAX
from byway.protocol.operating import PeerReport, Peers, Roster
from byway.protocol.queries import ListSecrets, Secrets, SetSecret
from byway.protocol.requests import Ask


def register(commands: Commands) -> None:
    summary = "keep values that tasks get with `delegate --secret`"
    actions = add_group(commands, "secret", summary)
    _add_targets(add_command(actions, "set", set_secret, "read a value from stdin, and keep it"))
    _add_targets(add_command(actions, "remove", remove_secret, "forget a value"))
    add_json(add_command(actions, "list", list_secrets, "show which nodes have which names"))


def _add_targets(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the variable in which a task finds it")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--on", metavar="NODE", help="on that node instead of this one")
    where.add_argument("--all", action="store_true", help="on every node")


def _targets(home: Home, options: Namespace) -> list[PeerReport]:
    peers = call(home, Peers(), Roster).peers
    if not options.on:
        return peers if options.all else peers[:1]
    if named := [peer for peer in peers if is_called(peer, options.on)]:
        return named
    raise BywayError(f"no node is called {options.on!r}", "see `byway peers`")


def set_secret(options: Namespace) -> int:
    home, name = find_home(), check_secret_name(options.name)
    targets = _targets(home, options)
    if os.isatty(0):
        import getpass

        value = os.fsencode(getpass.getpass(f"{name}: "))
    else:  # `echo` and editors add a line end that is no part of the value.
        value = sys.stdin.buffer.read(SECRET_BYTES_MAX + 3).removesuffix(b"\n").removesuffix(b"\r")
    return _apply(home, targets, SetSecret(name, check_secret_value(value)), "is set on")


def remove_secret(options: Namespace) -> int:
    home, name = find_home(), check_secret_name(options.name)
    targets = _targets(home, options)
    if not (holders := [peer for peer in targets if _may_have(home, peer, name)]):
        names = ", ".join(peer.name for peer in targets)
        raise BywayError(f"there is no secret {name} on {names}", "see `byway secret list`")
    return _apply(home, holders, SetSecret(name, None), "is gone from")


def _may_have(home: Home, peer: PeerReport, name: str) -> bool:
    try:
        return name in call(home, Ask(peer.id, ListSecrets()), Secrets).names
    except Unreachable:
        return True


def _apply(home: Home, targets: list[PeerReport], change: SetSecret, done: str) -> int:
    reached, missed = [], []
    for peer in targets:
        try:
            call(home, Ask(peer.id, change), Secrets)
            reached.append(peer.name)
        except Unreachable:
            missed.append(peer.name)
    if reached:
        remark(f"{change.name} {done} {', '.join(reached)}")
    if missed:
        hint = "repeat this when they are back: nothing keeps the value for them"
        raise BywayError(f"{change.name} is unchanged on unreachable {', '.join(missed)}", hint)
    return 0


def list_secrets(options: Namespace) -> int:
    answers = on_every_node(
        find_home(), lambda line, peer: exchange(line, Ask(peer.id, ListSecrets()), Secrets)
    )
    holders: dict[str, list[str]] = {}
    for peer, secrets in answers:
        if secrets is None:
            remark(f"not seen: {peer.name}")
        for name in secrets.names if secrets else ():
            holders.setdefault(name, []).append(peer.name)
    listed = [(name, sorted(nodes)) for name, nodes in sorted(holders.items())]
    if options.json:
        print_json([{"name": name, "nodes": nodes} for name, nodes in listed])
    else:
        print_table([["NAME", "NODES"], *([name, ", ".join(nodes)] for name, nodes in listed)])
    return 0
