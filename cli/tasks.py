"""`byway ps`, `logs`, `wait`, `fetch` and `cancel`. Each works from any node."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

import msgspec

from byway.cli.attach import Destination, Screen, cancel, follow
from byway.cli.parsing import Commands, add_command, add_json, whole_number
from byway.cli.survey import LISTED_DEFAULT, elapsed, submitted, survey
from byway.cli.terminal import print_json, print_table, remark
from byway.client.calls import find_task
from byway.client.session import Session, Watcher
from byway.files.home import find_home
from byway.protocol.errors import EXIT_REFUSED, BywayError
from byway.protocol.ids import short
from byway.protocol.queries import Match, TaskReport
from byway.protocol.text import clip

if TYPE_CHECKING:
    from byway.client.connection import Map

ID_HELP = "a task's id, the start of it, or `last`"
NAME_CHARS_MAX = 60


def register(commands: Commands) -> None:
    parser = add_command(commands, "ps", ps, "list the cluster's open tasks")
    parser.add_argument("--all", action="store_true", help="also those that have ended")
    parser.add_argument(
        "--limit",
        type=whole_number(1, 1_000_000),
        default=LISTED_DEFAULT,
        metavar="N",
        help=f"at most this many open tasks, and this many ended ones ({LISTED_DEFAULT})",
    )
    add_json(parser)
    parser = add_command(commands, "logs", logs, "print a task's output so far")
    parser.add_argument("id", metavar="ID", help=ID_HELP)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the task ends")
    add_json(parser)
    parser = add_command(commands, "wait", wait, "print a task's output, and exit as it does")
    parser.add_argument("id", metavar="ID", help=ID_HELP)
    add_json(parser)
    parser = add_command(commands, "fetch", fetch, "wait for a task, and write its fetched files")
    parser.add_argument("id", metavar="ID", help=ID_HELP)
    parser.add_argument("--out", metavar="DIR", default=".", help="where they go (.)")
    parser.add_argument("--patch", metavar="FILE", default="", help="also write its patch")
    parser = add_command(commands, "cancel", cancel_task, "stop a task and everything below it")
    parser.add_argument("id", metavar="ID", help=ID_HELP)
    parser.add_argument("--no-wait", action="store_true", help="return before it has stopped")
    add_json(parser)


def locate(text: str) -> tuple[Session, Match]:
    session = Session(find_home(), remark)
    return session, session.persist(lambda: find_task(session.home, text))


def ps(options: Namespace) -> int:
    tasks = _list(options.limit, finished=False)
    if options.all:
        tasks = {**tasks, **_list(options.limit, finished=True)}
    ordered = sorted(tasks.values(), key=submitted)
    if options.json:
        print_json(msgspec.to_builtins(ordered))
        return 0
    rows = [["ID", "RUN", "STATE", "NODE", "TIME", "NAME", ""]]
    for task in ordered:
        note = task.reason or (f"exit {task.exit_code}" if task.exit_code else "")
        ids, name = [short(task.id), short(task.run)], clip(task.name, NAME_CHARS_MAX)
        rows.append([*ids, task.state, task.node or "", elapsed(task), name, note])
    print_table(rows)
    return 0


def _list(limit: int, *, finished: bool) -> dict[str, TaskReport]:
    found = survey(find_home(), limit, finished=finished)
    if not finished and found.unreached:
        remark(f"not seen: the tasks that are owned by {', '.join(found.unreached)}")
    if found.truncated:
        which = "ended" if finished else "open"
        remark(f"showing {limit} of the {which} tasks", "raise --limit for more")
    return {task.id: task for task in found.tasks}


def logs(options: Namespace) -> int:
    session, match = locate(options.id)
    watcher = Watcher(session, msgspec.to_builtins(match), wait=options.follow)
    screen = Screen(as_json=options.json)
    while True:
        screen.show(output := watcher.next())
        if "batch" in output:
            from byway.cli.batch import Viewer

            viewer = Viewer(
                session, msgspec.to_builtins(match), output["batch"], as_json=options.json
            )
            viewer.show(wait=options.follow)
            return 0
        if "verdict" in output or "idle" in output:
            screen.close({"id": match.task})
            return 0


def wait(options: Namespace) -> int:
    session, match = locate(options.id)
    plain = msgspec.to_builtins(match)
    return follow(session, plain, as_json=options.json, cancel_on_interrupt=False)


def _verdict(session: Session, match: Map) -> Map:
    watcher = Watcher(session, match, wait=True, skip_output=True)
    while "verdict" not in (output := watcher.next()):
        if "remark" in output:
            remark(output["remark"])
    verdict: Map = output["verdict"]
    return verdict


def fetch(options: Namespace) -> int:
    from byway.cli.batch import Viewer
    from byway.cli.fetching import bring_files

    session, match = locate(options.id)
    plain, destination = msgspec.to_builtins(match), Destination(options.out, options.patch)
    first = Watcher(session, plain, wait=False).next()
    session.disconnect()
    if "batch" in first:
        viewer = Viewer(session, plain, first["batch"], destination=destination, quiet=True)
        viewer.show()
        written = viewer.all_written
    else:
        written = bring_files(session, match.owner, _verdict(session, plain), destination)
    if not destination.offered or (options.patch and "patch" not in destination.offered):
        what, flag = ("patch", "--patch") if options.patch else ("files", "--fetch")
        hint = f"a task keeps that only if it was delegated with {flag}, and ran"
        raise BywayError(f"task {short(match.task)} has no {what} to fetch", hint)
    if destination.offered == {"patch"} and not options.patch:
        raise BywayError(f"task {short(match.task)} has only a patch", "add --patch FILE")
    return 0 if written else EXIT_REFUSED


def cancel_task(options: Namespace) -> int:
    session, match = locate(options.id)
    plain, state = msgspec.to_builtins(match), None
    if cancel(session, {"match": plain}) and not options.no_wait:
        state = _verdict(session, plain)["report"]["state"]
        ended = "is cancelled" if state == "cancelled" else f"had already ended ({state})"
        remark(f"task {short(match.task)} {ended}")
    if options.json:
        print_json({"id": match.task, "state": state})
    return 0
