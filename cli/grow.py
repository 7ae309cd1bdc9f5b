"""`byway grow slurm` and `ray`: from flags to an order. `borrowed.py` has the other commands."""

import os
from argparse import Namespace

from byway.cli import borrowed
from byway.cli.parsing import (
    Commands,
    Parser,
    add_command,
    add_group,
    add_json,
    duration,
    whole_number,
)
from byway.cli.terminal import print_json, remark
from byway.client.bulk import request
from byway.client.calls import call
from byway.client.connection import NoDaemon
from byway.client.session import Session
from byway.files.home import Home, find_home
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError, Malformed
from byway.protocol.growth import (
    IDLE_SECONDS_DEFAULT,
    LOANS_MAX,
    Grow,
    ListLoans,
    Loans,
    Order,
)
from byway.protocol.limits import GPUS_MAX, SLOTS_MAX
from byway.protocol.text import parse_size, plural

TIME_SECONDS_MIN = 60.0


def register(commands: Commands) -> None:
    summary = "borrow machines from Slurm or Ray, as short-lived nodes"
    actions = add_group(commands, "grow", summary)
    slurm = add_command(actions, "slurm", grow, "borrow nodes with sbatch, one job for each")
    _add_options(slurm)
    slurm.add_argument("options", nargs="*", metavar="OPTION", help="for sbatch, after `--`")
    slurm.set_defaults(engine="slurm", address="")
    ray = add_command(actions, "ray", grow, "borrow nodes through Ray's Jobs API, one job for each")
    ray.add_argument("--address", required=True, metavar="URL", help="such as http://head:8265")
    _add_options(ray)
    ray.set_defaults(engine="ray", options=[])
    borrowed.register(actions)


def _add_options(parser: Parser) -> None:
    add, nodes = parser.add_argument, whole_number(1, LOANS_MAX)
    add("--nodes", type=nodes, metavar="N", help="to have of this kind, counting those there (1)")
    add("--auto", action="store_true", help="borrow while matching tasks queue; needs --max-nodes")
    add("--max-nodes", type=nodes, metavar="N", help="the most that --auto has at once")
    add("--slots", type=whole_number(1, SLOTS_MAX), default=0, metavar="N", help="CPUs of each (1)")
    add("--gpus", type=whole_number(0, GPUS_MAX), default=0, metavar="N", help="GPUs of each (0)")
    add("--memory", default="0", metavar="SIZE", help="of each")
    add("--time", type=duration, metavar="D", help="each one's time limit")
    add("--label", action="append", default=[], metavar="K=V", help="beside engine=…; repeatable")
    add(
        "--idle",
        type=duration,
        default=IDLE_SECONDS_DEFAULT,
        metavar="D",
        help="a node leaves after this long without a task; 0 is never (5m)",
    )
    add("--drain", type=duration, metavar="D", help="take no task this long before the time is up")
    add("--peer", action="append", default=[], metavar="HOST[:PORT]", help="this node, from there")
    add("--python", default="", metavar="PATH", help="the interpreter there")
    add("--scratch", default="", metavar="DIR", help="a local disk there ($TMPDIR)")
    add("--wait", action="store_true", help="until the nodes are alive, or a job has failed")
    add("--dry-run", action="store_true", help="print what would be submitted")
    add_json(parser)


def _count(options: Namespace) -> tuple[int, int]:
    """To have now, and to have at most."""
    if options.auto != bool(options.max_nodes):
        raise BywayError("--auto and --max-nodes go together", "give both, or only --nodes")
    if options.auto and not options.idle:
        raise BywayError("with --idle 0, --auto could never shrink", "give a duration such as 5m")
    nodes = options.nodes or int(not options.auto)
    if options.auto and nodes > options.max_nodes:
        raise BywayError(f"--nodes {nodes} is over --max-nodes", "lower one or raise the other")
    return nodes, options.max_nodes or 0


def _order(options: Namespace, home: Home) -> Order:
    from byway.daemon.growth.slurm import passed_on
    from byway.files.config import TUNNEL_PREFIX, read_flags

    given = read_flags({"label": options.label, "peer": options.peer})
    if "engine" in given["labels"]:
        raise BywayError("the label `engine` is set by Byway", "choose another key")
    if any(seed.startswith(TUNNEL_PREFIX) for seed in given["peers"]):
        raise BywayError("a job cannot join through ssh", "give --peer HOST[:PORT]")
    if options.time is not None and options.time < TIME_SECONDS_MIN:
        raise BywayError("--time is under a minute", "give more: a node needs 20s just to leave")
    order = Order(
        *(options.engine, options.address, options.options, options.slots, options.gpus),
        *(parse_size(options.memory), options.time or 0.0, given["labels"], options.idle),
        *(options.drain, given["peers"], options.python, options.scratch),
    )
    try:
        if options.engine == "slurm" and not home.via:
            order.env, order.cwd = passed_on(os.environ), os.getcwd()
        return Decoder[Order](Order)(encode(order))
    except (Malformed, UnicodeEncodeError) as error:
        hint = "give up to 4 of --peer and 128 options, each up to 4,096 characters of UTF-8"
        raise BywayError(f"that cannot be ordered: {error}", hint) from None


def grow(options: Namespace) -> int:
    home = find_home()
    (nodes, most), order = _count(options), _order(options, home)
    if options.dry_run:
        return _rehearse(home, order, nodes, most, as_json=options.json)
    if not (home.via or home.in_cluster):
        raise BywayError("this node is not in a cluster", "make one with `byway init`")
    session = Session(home, remark)
    try:
        loans = request(session, Grow(order, nodes, most), Loans)
        _tell(loans, order, nodes, most)
        if options.wait:
            loans = borrowed.wait(session, loans, until=("alive", "leaving", "ended", "failed"))
    except KeyboardInterrupt:
        remark("the daemon goes on with the order", "`byway grow release --all` calls it off")
        raise
    borrowed.show(loans, as_json=options.json)
    for loan in loans.nodes:
        if loan.state == "failed":
            hint = "see the job's log in Ray's dashboard"
            if order.engine == "slurm":
                hint = "to keep a job's log, add `-- --output=FILE`"
            raise BywayError(f"{loan.name} failed: {loan.reason}", hint)
        if loan.state == "ended" and not loan.node:
            raise BywayError(f"{loan.name} never came: {loan.reason}", "order it again")
    return 0


def _tell(loans: Loans, order: Order, nodes: int, most: int) -> None:
    if nodes:
        had = len(loans.nodes) - loans.submitted
        besides = f"; it had {had} of this kind already" if had else ""
        remark(f"submitted {loans.submitted} of {plural(nodes, 'job')} to {order.engine}{besides}")
    if most:
        remark(
            f"borrowing up to {plural(most, 'node')} while tasks queue",
            "`byway grow stop` ends that",
        )


def _rehearse(home: Home, order: Order, nodes: int, most: int, *, as_json: bool) -> int:
    from byway.daemon.growth.ledger import pool_id
    from byway.daemon.growth.lenders import lender_for
    from byway.daemon.growth.script import write_script

    lender, name, had = lender_for(order, home), f"{order.engine}-XXXXXXXX", 0
    try:
        if home.via or home.in_cluster:
            ours = [it for it in call(home, ListLoans(), Loans).nodes if it.pool == pool_id(order)]
            had = sum(loan.state in ("pending", "alive", "unreachable") for loan in ours)
    except NoDaemon:
        pass  # Then it cannot be known, and the rest can still be shown.
    count, script = max(0, nodes - had), write_script(order, name, lender.shape())
    if as_json:
        print_json({"jobs": count, "submission": lender.rehearse(name), "script": script})
        return 0
    later = f", and up to {most} while tasks queue" if most else ""
    jobs = plural(count, "such job")
    remark(f"would submit {jobs} now{later}, each with its own name and invitation")
    print(f"{lender.rehearse(name)}\n\n# job.sh, less the invitation:\n{script}", end="")
    return 0
