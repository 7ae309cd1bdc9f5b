"""`byway grow list`, `release` and `stop`."""

import sys
from argparse import Namespace
from collections.abc import Collection

import msgspec

from byway.cli.parsing import Commands, add_command, add_json
from byway.cli.terminal import print_json, print_table, remark
from byway.client.bulk import request
from byway.client.session import Session
from byway.files.home import find_home
from byway.protocol.errors import BywayError
from byway.protocol.growth import ListLoans, Loans, Release
from byway.protocol.text import plural

OVER = ("ended", "failed")


def register(commands: Commands) -> None:
    parser = add_command(commands, "list", list_loans, "show what this node has borrowed")
    parser.add_argument("--all", action="store_true", help="also the latest that have ended")
    add_json(parser)
    parser = add_command(commands, "release", release, "give nodes back once their tasks end")
    parser.add_argument("names", nargs="*", metavar="NODE", help="its name, or its job's id")
    parser.add_argument("--all", action="store_true", help="every one, and end --auto")
    parser.add_argument("--now", action="store_true", help="stop their tasks, which are then lost")
    parser.add_argument("--no-wait", action="store_true", help="return before they have left")
    add_json(parser)
    add_command(commands, "stop", stop, "end --auto; its nodes leave when they are idle")


def show(loans: Loans, *, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins({"nodes": loans.nodes, "pools": loans.pools}))
        return
    rows = [["NAME", "STATE", "JOB", "HOST", "ENDS", ""]]
    for loan in loans.nodes:
        ends = f"{loan.ends[:19]}Z" if loan.ends else ""
        partial = "; not all of it was copied" if loan.copy == "partial" else ""
        note = (loan.reason or "") + partial
        rows.append([loan.name, loan.state, loan.job or "", loan.host or "", ends, note])
    if loans.nodes:
        print_table(rows)
        sys.stdout.flush()


def wait(session: Session, loans: Loans, until: Collection[str]) -> Loans:
    """For these nodes to reach one of those states, or for one of them to fail on its way up."""
    names, told = {loan.name for loan in loans.nodes}, set()
    while waiting := [loan for loan in loans.nodes if loan.state not in until]:
        if "alive" in until and any(loan.state == "failed" for loan in loans.nodes):
            break
        for loan in waiting:
            news = f"{loan.name} is {loan.state}" + (f": {loan.reason}" if loan.reason else "")
            if news not in told and (loan.reason or loan.state == "unreachable"):
                told.add(news)
                stuck = "alive" not in until and loan.state == "unreachable"
                remark(news, "--now gives it up, with whatever only it has" if stuck else "")
        loans = request(session, ListLoans(loans.edition), Loans)
        loans.nodes = [loan for loan in loans.nodes if loan.name in names]
    return loans


def list_loans(options: Namespace) -> int:
    loans = request(Session(find_home(), remark), ListLoans(), Loans)
    ended = [loan for loan in loans.nodes if loan.state in OVER]
    if not options.all:
        loans.nodes = [loan for loan in loans.nodes if loan not in ended]
    show(loans, as_json=options.json)
    if options.json:
        return 0
    if not loans.nodes:
        remark("nothing is borrowed", "--all shows what was, and how it ended" if ended else "")
    for pool in loans.pools:
        if pool.max_nodes:
            most = plural(pool.max_nodes, "node")
            remark(f"{pool.description}: borrowing up to {most} while tasks queue")
        if pool.problem:
            again = f"it tries again at {pool.retry_at[:19]}Z" if pool.retry_at else ""
            remark(f"{pool.description}: {pool.problem}", again)
    return 0


def release(options: Namespace) -> int:
    if bool(options.names) == options.all:
        raise BywayError("name the nodes to release, or give --all", "see `byway grow list`")
    session = Session(find_home(), remark)
    order = Release(options.names, options.all, options.now, stop=options.all)
    loans = request(session, order, Loans)
    if not options.no_wait:
        loans = wait(session, loans, until=OVER)
    show(loans, as_json=options.json)
    if not loans.nodes:
        remark("nothing is borrowed")
    return 0


def stop(options: Namespace) -> int:
    request(Session(find_home(), remark), Release(stop=True), Loans)
    remark("no more nodes will be borrowed", "`byway grow release --all` gives back the rest")
    return 0
