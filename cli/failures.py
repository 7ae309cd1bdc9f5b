"""`byway failures`: what went wrong in a run, by cause, and which items to run again."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import msgspec

from byway.cli.debugging import LINES_MAX, RUN_HELP, add_sources, load
from byway.cli.parsing import Commands, add_command
from byway.cli.survey import survey
from byway.cli.terminal import print_json, remark, write_all
from byway.client.connection import NoDaemon
from byway.files.home import find_home
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.readable import timestamp
from byway.protocol.text import clip, plural, printable

if TYPE_CHECKING:
    from byway.graph.failures import Group, Sighting
    from byway.graph.model import Graph
    from byway.graph.trail import Trail

EARLIER_TASKS_MAX = 10_000  # Beyond the run's own: how far back the cluster's tasks are searched.
EARLIER_RUNS_READ_MAX = 5
TASKS_SHOWN = 3


def register(commands: Commands) -> None:
    parser = add_command(commands, "failures", failures, "group a run's failures by cause")
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "--inputs", action="store_true", help="print only the items that did not succeed"
    )
    parser.add_argument("-0", dest="null", action="store_true", help="end each item with a NUL")
    parser.add_argument(
        "--earlier",
        metavar="RUN",
        action="append",
        default=[],
        help="look for each cause in this run, instead of in the cluster's recent ones",
    )
    parser.add_argument(
        "--similar", action="store_true", help="join causes whose words mean much the same"
    )
    add_sources(parser)


def failures(options: Namespace) -> int:
    from byway.graph.failures import failures, note_sightings
    from byway.graph.meaning import Embedder, join_similar
    from byway.graph.trail import Trail

    if options.null and not options.inputs:
        raise BywayError("-0 is for --inputs", "add that, or leave it out")
    graph = load(options, options.run, contents=not options.inputs)
    if options.inputs:
        return _print_inputs(options, graph)
    groups, consequences = failures(trail := Trail(graph))
    note_sightings(groups, _earlier(options, trail, groups) if groups else ())
    if options.similar:
        groups = join_similar(groups, Embedder())
    if options.json:
        plain = msgspec.to_builtins(groups)
        print_json({"run": graph.run, "groups": plain, "consequences": consequences})
        return 0
    for group in groups[:LINES_MAX]:
        for line in _describe(trail, group):
            print(printable(line))
    count = sum(group.count for group in groups)
    summary = f"{plural(count, 'failure')} with {plural(len(groups), 'cause')}"
    summary += ", all of which are in --json" * (len(groups) > LINES_MAX)
    summary += f"; {consequences:,} more followed from them" * bool(consequences)
    print(f"run {short(graph.run)}: {summary if groups or consequences else 'no failures'}")
    return 0


def _earlier(options: Namespace, trail: Trail, groups: list[Group]) -> list[tuple[str, Sighting]]:
    if options.earlier:
        graphs = (load(Namespace(paths=[]), run, contents=True) for run in options.earlier)
        return [one for graph in graphs if graph.run != trail.graph.run for one in _causes(graph)]
    try:
        return [] if trail.graph.path else list(_in_the_cluster(trail, groups))
    except NoDaemon:
        return []


def _in_the_cluster(trail: Trail, groups: list[Group]) -> Iterator[tuple[str, Sighting]]:
    """A listing has only the first line of stderr. Where that is no cause, its run is read."""
    from byway.graph.failures import Sighting, cause_of, is_failure
    from byway.graph.locate import gather

    if not ((root := trail.graph.root) and root.submitted):
        return
    rows = (trail.tasks[task] for group in groups for task in group.tasks)
    openings = {cause_of(row, row.error) for row in rows} - {group.cause for group in groups}
    listed = survey(home := find_home(), len(trail.tasks) + EARLIER_TASKS_MAX, finished=True)
    began, alike = timestamp(root.submitted), {}
    for task in reversed(listed.tasks):
        if task.run != root.id and task.submitted and task.submitted < began and is_failure(task):
            yield (cause := cause_of(task, task.error)), Sighting(task.run, task.submitted)
            if cause in openings:
                alike[task.run] = True
    for run in list(alike)[:EARLIER_RUNS_READ_MAX]:
        yield from _causes(gather(home, run, contents=True))


def _causes(graph: Graph) -> list[tuple[str, Sighting]]:
    from byway.graph.failures import Sighting, failures
    from byway.graph.trail import Trail

    with closing(graph):
        groups, _ = failures(trail := Trail(graph))
    return [
        (group.cause, Sighting(graph.run, timestamp(trail.tasks[group.tasks[-1]].submitted or 0.0)))
        for group in groups
    ]


def _describe(trail: Trail, group: Group) -> Iterator[str]:
    yield f"{group.count:>5,}  {group.cause}"
    margin = " " * 7
    for other in group.similar:
        yield f"{margin}{other.count:,} are only similar ({other.similarity:.2f}): {other.cause}"
    if group.example and not group.cause.endswith(group.example):
        yield f"{margin}such as: {group.example}"
    tasks = ", ".join(map(trail.label, group.tasks[:TASKS_SHOWN]))
    nodes = ", ".join(f"{count:,} on {node}" for node, count in sorted(group.nodes.items()))
    yield f"{margin}{tasks}{', …' * (group.count > TASKS_SHOWN)}{f'; {nodes}' * bool(nodes)}"
    if group.earlier:
        latest, runs = group.earlier[0], plural(len(group.earlier), "earlier run")
        yield f"{margin}seen in {runs}, last in {short(latest.run)} on {latest.submitted[:10]}"


def _print_inputs(options: Namespace, graph: Graph) -> int:
    from byway.graph.failures import failed_inputs

    inputs, batches = failed_inputs(graph), [task for task in graph.tasks() if task.batch]
    if not batches:
        hint = "without --inputs its failures are shown, and `byway resume` runs them again"
        raise BywayError(f"run {short(graph.run)} has no batch, and so no items", hint)
    if not batches[0].state.final:
        remark("the batch is still going, so more items may fail")
    elif not batches[0].list_whole:
        remark("the batch stopped before its list ended, and the rest of that is not known")
    if options.json:
        print_json([item.decode(errors="backslashreplace") for item in inputs])
        return 0
    for item in () if options.null else inputs:
        if b"\n" in item or b"\r" in item or not item.strip():
            shown = clip(printable(item), 60)
            raise BywayError(f"the item [{shown}] is not one line", "add -0, here and to --each")
    if os.isatty(1):
        inputs = [printable(item).encode() for item in inputs]
    write_all(1, b"".join(item + (b"\0" if options.null else b"\n") for item in inputs))
    return 0
