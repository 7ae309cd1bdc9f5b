"""`byway why`: the chain of causes behind one task."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

import msgspec

from byway.cli.debugging import add_sources, load
from byway.cli.parsing import Commands, add_command
from byway.cli.terminal import print_json
from byway.client.calls import UnknownId
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.text import printable

if TYPE_CHECKING:
    from byway.cli.explaining import Explanation
    from byway.graph.model import TaskRow
    from byway.graph.trail import Trail
    from byway.graph.why import Link

CANDIDATES_SHOWN = 4


def register(commands: Commands) -> None:
    summary = "trace a task back to the first failure, or to what it waits for"
    parser = add_command(commands, "why", why, summary)
    parser.add_argument(
        "run", metavar="TASK", help="a task's id, a prefix, `last`, or a gathered file"
    )
    parser.add_argument(
        "task",
        metavar="WITHIN",
        nargs="?",
        help="instead, the task of its run with this id or name",
    )
    parser.add_argument(
        "--explain", action="store_true", help="also have an agent explain it, citing records"
    )
    parser.add_argument("--model", metavar="NAME", default="", help="for that agent")
    add_sources(parser)


def why(options: Namespace) -> int:
    from byway.graph.locate import names_a_file
    from byway.graph.trail import Trail
    from byway.graph.why import why

    if options.model and not options.explain:
        raise BywayError("--model is for --explain", "add that, or leave it out")
    try:
        trail = Trail(load(options, options.run, contents=True))
    except UnknownId as error:
        hint = f"{error.hint}; a name goes after its run, as in `byway why last NAME`"
        raise BywayError(error.message, hint) from None
    names_a_run = options.run == "last" or names_a_file(options.run)
    task = _find(trail, options.task or (trail.graph.run if names_a_run else options.run))
    chain = why(trail, task)
    if options.json:
        report = {"run": trail.graph.run, "task": task.id, "chain": chain}
        explained = (
            {"explanation": _explain(trail, chain, options.model)} if options.explain else {}
        )
        print_json(msgspec.to_builtins(report | explained))
        return 0
    for depth, link in enumerate(chain):
        lead = "   " * (depth - 1) + "└─ " if depth else ""
        print(printable(f"{lead}{trail.label(link.task)} {link.detail}"))
    if chain[-1].evidence:
        print(printable(f"records: {' '.join(chain[-1].evidence)}"))
    if options.explain:
        sys.stdout.flush()
        explanation = _explain(trail, chain, options.model)
        print(f"\nas an agent sees it (task {short(explanation.task)}):")
        for claim in explanation.claims:
            print(printable(f"- {' '.join(claim.text.split())} [{' '.join(claim.records)}]"))
    return 0


def _explain(trail: Trail, chain: list[Link], model: str) -> Explanation:
    from byway.cli.explaining import explain
    from byway.graph.dossier import dossier

    return explain(dossier(trail, chain), model)


def _find(trail: Trail, text: str) -> TaskRow:
    tasks, prefix = trail.tasks.values(), text.strip().lower()
    found = [task for task in tasks if text in (task.name, task.key, task.input)]
    found = found or [task for task in tasks if prefix and task.id.startswith(prefix)]
    if not found:
        hint = "`gather` shows its tasks, and any gaps"
        raise BywayError(f"no task {text!r} was seen in run {short(trail.graph.run)}", hint)
    if len(found) > 1:
        some = ", ".join(short(task.id) for task in found[:CANDIDATES_SHOWN])
        raise BywayError(f"{text!r} fits {len(found):,} tasks, such as {some}", "give one's id")
    return found[0]
