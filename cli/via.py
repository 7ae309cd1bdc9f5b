"""Both ends of `--via`: the option, and `byway relay`, which ssh runs on the other side."""

import os
import socket
import threading
from argparse import Namespace, _SubParsersAction

from byway.cli.parsing import Commands, Parser, add_command
from byway.cli.terminal import write_all
from byway.client.connection import RECEIVE_BYTES, connect
from byway.files.home import VIA_VARIABLE, find_home

# These are about this machine, or the calling task. The variable means nothing to them.
LOCAL = (
    *("demo", "init", "join", "authority", "service", "daemon", "up", "down", "doctor", "journal"),
    *("step", "sleep", "completion", "relay"),
)


def register(commands: Commands) -> None:
    add_command(commands, "relay", relay, "what --via runs on the other side of ssh")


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


def obey_via(options: Namespace) -> None:
    if "via" not in options:
        os.environ.pop(VIA_VARIABLE, None)
    elif options.via is not None:
        os.environ[VIA_VARIABLE] = options.via


def relay(options: Namespace) -> int:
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
