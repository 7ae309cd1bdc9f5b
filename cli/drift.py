"""`byway drift` and `byway diff`: a run held against itself, its expectations or another run."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from byway.cli.debugging import EXIT_FOUND, LINES_MAX, RUN_HELP, add_sources, load
from byway.cli.parsing import Commands, add_command
from byway.cli.terminal import print_json, print_table, remark
from byway.client.calls import exchange, on_every_node
from byway.files.home import find_home
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.queries import Done
from byway.protocol.requests import Ask
from byway.protocol.text import clip, plural, printable
from byway.protocol.upkeep import Reconcile

if TYPE_CHECKING:
    from byway.graph.findings import Finding
    from byway.graph.trail import Trail

PATH_CHARS_MAX = 40  # Of each name in it.


def register(commands: Commands) -> None:
    parser = add_command(commands, "drift", drift, "find where a run's records and facts differ")
    parser.epilog = "Exits with 1 if it finds something."
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "--expect",
        metavar="FILE",
        action="append",
        default=[],
        help="also check a policy file's [[expect]] tables, or compare with a good run",
    )
    parser.add_argument(
        "--reconcile",
        action="store_true",
        help="first have each node check the run's processes, files and peers, and repair them",
    )
    add_sources(parser)
    parser = add_command(commands, "diff", diff, "show how the second run differs from the first")
    parser.epilog = "Exits with 1 if they differ."
    parser.add_argument("runs", metavar="RUN", nargs=2, help=RUN_HELP)
    parser.add_argument(
        "--ignore",
        choices=("state", "work", "output", "files", "time"),
        action="append",
        default=[],
        help="do not compare this",
    )
    parser.add_argument(
        "--similar", action="store_true", help="say how far each changed output's meaning moved"
    )
    add_sources(parser)


def drift(options: Namespace) -> int:
    from byway.graph.drift import drift
    from byway.graph.trail import Trail

    if options.reconcile:
        _reconcile(options.run)
    trail = Trail(load(options, options.run, contents=True))
    result = drift(
        trail, [one for text in options.expect for one in _expected(options, trail, text)]
    )
    if options.json:
        head = {"run": trail.graph.run, "complete": not trail.graph.gaps}
        print_json(head | msgspec.to_builtins(result))
    else:
        _print_findings(trail, result.findings)
        summary = plural(len(result.findings), "finding") if result.findings else "no findings"
        if result.not_seen:
            summary += f"; {len(result.not_seen):,} not seen, or not yet (see --json)"
        print(f"run {short(trail.graph.run)}: {summary}")
    return EXIT_FOUND if result.findings else 0


def _reconcile(text: str) -> None:
    from byway.graph.locate import find_run, names_a_file

    if names_a_file(text):
        raise BywayError("--reconcile is for a run on live nodes", "give its id, and not a file")
    order = Reconcile(find_run(home := find_home(), text))
    answers = on_every_node(home, lambda line, peer: exchange(line, Ask(peer.id, order), Done))
    if absent := [peer.name for peer, done in answers if done is None]:
        remark(f"not reconciled, for want of an answer: {', '.join(absent)}")


def _expected(options: Namespace, trail: Trail, text: str) -> Iterator[Finding]:
    from byway.files.policy import read_policy
    from byway.graph.expectations import against_baseline, expectations
    from byway.graph.schema import application_of
    from byway.graph.trail import Trail

    if application_of(text) is not None or not (os.path.exists(text) or text.endswith(".toml")):
        yield from against_baseline(trail, Trail(load(Namespace(paths=[]), text)))
    elif not (expects := read_policy(text).expects):
        hint = "--expect takes a policy file with at least one, or a good run"
        raise BywayError(f"{text} has no [[expect]] table", hint)
    elif root := trail.tasks.get(trail.graph.run):
        yield from expectations(trail, root, expects)
    else:
        remark(f"{text} was not checked, since the run's root was not seen")


def _print_findings(trail: Trail, findings: list[Finding]) -> None:
    counts: Counter[str] = Counter()
    for finding in findings:
        counts[finding.kind] += 1
        if counts[finding.kind] <= LINES_MAX:
            print(printable(f"{finding.kind}: task {trail.label(finding.task)}"))
            print(printable(f"    {finding.detail}"))
            print(printable(f"    records: {' '.join(finding.evidence)}"))
    for kind, count in counts.items():
        if count > LINES_MAX:
            print(printable(f"{kind}: … {count - LINES_MAX:,} more"))


def diff(options: Namespace) -> int:
    from byway.graph.diff import ASPECTS, diff
    from byway.graph.meaning import Embedder, rate_outputs
    from byway.graph.trail import Trail

    embedder = Embedder() if options.similar else None
    before, after = (Trail(load(options, run, contents=True)) for run in options.runs)
    result = diff(before, after, [aspect for aspect in ASPECTS if aspect not in options.ignore])
    if embedder:
        rate_outputs(result, before, after, embedder)
    status = EXIT_FOUND if result.differences else 0
    if options.json:
        runs = {"before": before.graph.run, "after": after.graph.run}
        print_json(runs | msgspec.to_builtins(result))
        return status
    rows, counts = [], Counter[str]()
    for one in sorted(result.differences, key=lambda one: one.similarity or 0.0):
        counts[group := f"{one.kind} {one.aspect}" if one.kind == "changed" else one.kind] += 1
        if counts[group] <= LINES_MAX:
            path = "/".join(clip(name, PATH_CHARS_MAX) for name in one.path) or "(root)"
            rows.append([one.kind, short(one.after or one.before or ""), path, one.detail])
    print_table(rows)
    tally = ", ".join(f"{count:,} {group}" for group, count in counts.items()) or "no differences"
    tally += "; --json has them all" if len(rows) < counts.total() else ""
    tally += f"; {len(result.not_seen):,} not seen, or not yet" if result.not_seen else ""
    print(f"runs {short(before.graph.run)} and {short(after.graph.run)}: {tally}")
    return status
