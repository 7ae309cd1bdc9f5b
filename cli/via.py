"""Both ends of `--via`: the option, and `byway relay`, which ssh runs on the other side."""

import os
import socket
import sys
import threading
from argparse import REMAINDER, SUPPRESS, Namespace, _SubParsersAction
from functools import partial

from byway.cli.parsing import Commands, Handler, Parser, add_command
from byway.cli.terminal import write_all
from byway.client.connection import RECEIVE_BYTES, connect
from byway.files.home import VIA_VARIABLE, find_home
from byway.protocol.errors import BywayError

# These are about this machine, or the calling task. The variable means nothing to them.
LOCAL = (
    *("demo", "init", "join", "authority", "service", "daemon", "up", "down"),
    *("step", "sleep", "completion", "relay"),
)
# These read the node's folder and need no daemon, so the whole command runs on the other side.
RUN_THERE = ("doctor", "journal")


def register(commands: Commands) -> None:
    summary = "what --via runs on the other side of ssh"
    parser = add_command(commands, "relay", partial(relay, commands), summary)
    parser.add_argument("--journal", action="store_true", help=SUPPRESS)
    parser.add_argument("--run", nargs=REMAINDER, help=SUPPRESS)


def add_via(parser: Parser) -> None:
    """To the parser, or to each of its commands."""
    nested = [action for action in parser._actions if isinstance(action, _SubParsersAction)]
    for commands in nested:
        for command in commands.choices.values():
            add_via(command)
    if not nested:
        parser.add_argument("--via", metavar="ssh://HOST", help="use the node there")


def offer_via(commands: Commands) -> None:
    for name, parser in commands.choices.items():
        if name not in LOCAL:
            add_via(parser)
        if name in RUN_THERE:
            parser.set_defaults(handler=partial(_here_or_there, parser.get_default("handler")))


def _here_or_there(handler: Handler, options: Namespace) -> int:
    if not (via := find_home().via):
        return handler(options)
    from byway.client.ssh import run_there

    return run_there(via, sys.argv[1:], partial(write_all, 1))


def obey_via(options: Namespace) -> None:
    if "via" not in options:
        os.environ.pop(VIA_VARIABLE, None)
    elif options.via is not None:
        os.environ[VIA_VARIABLE] = options.via


def relay(commands: Commands, options: Namespace) -> int:
    if options.run:
        return _run(commands, *options.run)
    if options.journal:
        from byway.graph.distant import serve_journal

        serve_journal(find_home(), sys.stdin.buffer, sys.stdout.buffer)
        return 0
    return _join_to_socket()


def _run(commands: Commands, name: str, *arguments: str) -> int:
    """Start when the client says so, and end when it goes: with no terminal, ssh sends no HUP."""
    from byway.client.ssh import RELAY_READY

    def end_with_client() -> None:
        os.read(0, 1)
        os._exit(0)

    if name not in RUN_THERE:
        raise BywayError(f"a relay does not run {name!r}", "use the same release on both sides")
    options = commands.choices[name].parse_args(arguments)
    write_all(1, RELAY_READY)
    os.read(0, 1)
    threading.Thread(target=end_with_client, daemon=True).start()
    return int(options.handler(options))


def _join_to_socket() -> int:
    """Our standard streams become a connection to the node."""
    from byway.client.ssh import RELAY_READY

    node = connect(find_home())

    def inward() -> None:
        try:
            while data := os.read(0, RECEIVE_BYTES):
                node.sendall(data)
            node.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass  # The other direction passes on the daemon's last words, and ends us.

    write_all(1, RELAY_READY)
    threading.Thread(target=inward, daemon=True).start()
    try:
        while data := node.recv(RECEIVE_BYTES):
            write_all(1, data)
    except ConnectionError:
        pass  # The client hears of it by our end.
    return 0
