"""`byway daemon`, `up`, `down`, `status` and `peers`."""

import os
import sys
from argparse import Namespace

import msgspec

from byway.cli.parsing import Commands, Parser, add_command, add_json, duration, whole_number
from byway.cli.terminal import print_json, print_table, remark
from byway.client import launch
from byway.client.calls import call, exchange
from byway.client.connection import Connection, NoDaemon
from byway.files.home import SYSTEM_HOME, find_home, user_name
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.limits import GPUS_MAX, PORT_DEFAULT, SLOTS_MAX
from byway.protocol.operating import NodeReport, Peers, Roster, Status
from byway.protocol.text import format_duration, printable

CONFIG_FLAGS = (
    "slots",
    "gpus",
    "memory",
    "label",
    "peer",
    "port",
    "interface",
    "discovery",
    "group",
    "metrics",
)


def register(commands: Commands) -> None:
    _add_daemon_flags(add_command(commands, "daemon", daemon, "run this node in the foreground"))
    _add_daemon_flags(add_command(commands, "up", up, "run this node in the background"))
    add_command(commands, "down", down, "stop this node's daemon; running tasks carry on")
    add_json(add_command(commands, "status", status, "show this node"))
    parser = add_command(commands, "peers", peers, "show the nodes of the cluster")
    parser.add_argument(
        "--wait",
        type=whole_number(1, 100_000),
        default=0,
        metavar="N",
        help="until N nodes, this one included, are alive",
    )
    parser.add_argument(
        "--timeout", type=duration, default=30.0, metavar="D", help="for --wait (30s)"
    )
    add_json(parser)


def _add_daemon_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--slots", type=whole_number(0, SLOTS_MAX), metavar="N", help="tasks at once (the CPUs)")
    add("--gpus", type=whole_number(0, GPUS_MAX), metavar="N", help="for `delegate --gpus` (0)")
    add("--memory", metavar="SIZE", help="what `delegate --memory` may reserve (all of it)")
    add("--label", action="append", metavar="K=V", help="for `delegate --where`; repeatable")
    add("--peer", action="append", metavar="HOST[:PORT]", help="a node to contact; repeatable")
    add("--port", type=whole_number(0, 65535), metavar="P", help=f"to listen on ({PORT_DEFAULT})")
    add("--interface", action="append", metavar="NAME", help="use only this one; repeatable")
    add("--discovery", metavar="LIST", help="mdns,multicast (the default), one of them, or none")
    add("--group", metavar="NAME", help="let this group's members use the node")
    add("--metrics", metavar="[HOST:]PORT", help="serve Prometheus there; HOST is the loopback")
    add("--restored", action="store_true", help="accept a backup, and mark its open work lost")


def _given(options: Namespace) -> dict[str, object]:
    return {name: value for name in CONFIG_FLAGS if (value := getattr(options, name)) is not None}


def daemon(options: Namespace) -> int:
    from byway.daemon.folder import Taken
    from byway.daemon.main import run_daemon
    from byway.daemon.systemd import start_logging

    start_logging()
    pipes = [int(pipe)] if (pipe := os.environ.pop(launch.READY_VARIABLE, "")) else []

    def tell_launcher(text: str) -> None:
        if pipes:
            try:
                with open(pipes.pop(), "w", errors="replace") as pipe:
                    pipe.write(text)
            except BrokenPipeError:
                pass  # It did not stay to hear.

    try:
        run_daemon(
            find_home(),
            _given(options),
            restored=options.restored,
            ready=lambda: tell_launcher(launch.READY),
        )
    except Taken:
        if not pipes:
            raise
        tell_launcher(launch.TAKEN)
    except BywayError as error:
        tell_launcher(f"{printable(error.message)}\n{error.hint}")
        raise
    except OSError as error:
        tell_launcher(f"the daemon cannot start: {printable(str(error))}")
        raise
    return 0


def up(options: Namespace) -> int:
    flags = ["--restored"] if options.restored else []
    for name, value in _given(options).items():
        flags += [f"--{name}={item}" for item in (value if isinstance(value, list) else [value])]
    home = find_home()
    if home.path == SYSTEM_HOME and not launch.is_running(home):
        if not options.restored:
            raise NoDaemon(home)
        if (owner := os.stat(home.path).st_uid) != os.geteuid():
            hint = f"run this with `sudo -u {user_name(owner)}`"
            raise BywayError(f"{home.path} is the system service's folder", hint)
    started = launch.start_daemon(home, flags)
    node = call(home, Status(), NodeReport)
    if started:
        where = f"on port {node.port}" if node.cluster else "in private, with no network port"
        remark(f"{node.name} is up {where}")
    else:
        hint = "to apply other flags, run `byway down` first" if flags else ""
        remark(f"{node.name} is already up", hint)
    return 0


def down(options: Namespace) -> int:
    stopped = launch.stop_daemon(find_home())
    remark("the daemon is down; running tasks carry on" if stopped else "no daemon is running")
    return 0


def status(options: Namespace) -> int:
    node = call(find_home(), Status(), NodeReport)
    if options.json:
        print_json({name: getattr(node, name) for name in node.__struct_fields__})
        return 0
    cluster = f"{short(node.cluster or '')}, port {node.port}, {node.peers_alive} peers alive"
    disk = "" if node.disk == "ok" else "; its disk is full, so it takes no new work"
    print_table(
        [
            ["node", f"{node.name} ({short(node.id)}), byway {node.version}"],
            ["folder", node.home + disk],
            ["daemon", f"pid {node.pid}, since {node.started[:19]}Z"],
            ["cluster", cluster if node.cluster else "none: private, with no network port"],
            ["slots", f"{node.free} of {node.slots} free" + (", drained" if node.drained else "")],
            ["tasks", f"{node.running} running here, {node.queued} queued"],
        ]
    )
    return 0


def peers(options: Namespace) -> int:
    home = find_home()
    try:
        with Connection(home) as connection:
            connection.set_timeout(max(options.timeout, 0.1))
            roster = exchange(connection, Peers(options.wait), Roster).peers
    except TimeoutError:
        if not options.wait:
            raise BywayError("the daemon does not answer", "run `byway doctor`") from None
        roster = call(home, Peers(), Roster).peers
    if options.json:
        print_json(msgspec.to_builtins(roster))
    else:
        rows = [["NAME", "STATE", "FREE", "ADDRESS", "FOUND BY", "LABELS"]]
        for peer in roster:
            labels = ",".join(f"{key}={value}" for key, value in sorted(peer.labels.items()))
            found_by = "(this node)" if peer.self else ",".join(peer.found_by)
            address = peer.addresses[0] if peer.addresses else ""
            free = "drained" if peer.drained else f"{peer.free}/{peer.slots}"
            rows.append([peer.name, peer.state, free, address, found_by, labels])
        print_table(rows)
        sys.stdout.flush()
        for peer in roster:
            if peer.problem:
                remark(f"{peer.name}: {peer.problem}")
    if (alive := sum(peer.state == "alive" for peer in roster)) < options.wait:
        raise BywayError(
            f"only {alive} of {options.wait} nodes are alive after "
            f"{format_duration(options.timeout)}",
            "check that the others have joined and are up; without multicast, give them --peer",
        )
    return 0
