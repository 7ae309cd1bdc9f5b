"""What `drift`, `diff`, `why`, `query` and `failures` share.

They import the graph's modules only when they run, so that other commands start quickly.
"""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from byway.cli.parsing import Parser, add_json
from byway.cli.terminal import remark
from byway.files.home import find_home

if TYPE_CHECKING:
    from byway.graph.model import Graph

EXIT_FOUND = 1
RUN_HELP = "a run's or task's id, a prefix, `last`, or a gathered file"
LINES_MAX = 20  # Of one kind. The rest are counted, and `--json` has them all.


def add_sources(parser: Parser) -> None:
    parser.add_argument(
        "--from",
        dest="paths",
        metavar="PATH",
        action="append",
        default=[],
        help="also read a node's folder, a journal.db, a gathered file or ssh://HOST",
    )
    add_json(parser)


def load(options: Namespace, run: str, *, contents: bool = False) -> Graph:
    from byway.graph.locate import gather

    graph = gather(find_home(), run, options.paths, contents=contents)
    for gap in graph.gaps:
        remark(f"gap: {gap.detail}")
    return graph
