"""`gather`: recover a run's graph from the nodes' journals, and print or save it."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NoReturn

from byway.cli.parsing import Parser
from byway.cli.terminal import remark, run_program, use_colour
from byway.cli.via import add_via, obey_via
from byway.files.home import find_home
from byway.graph.document import render_json
from byway.graph.locate import gather
from byway.graph.model import Graph
from byway.graph.schema import application_of
from byway.graph.tree import render_tree
from byway.journal.schema import APPLICATION_ID as JOURNAL_APPLICATION_ID
from byway.protocol.errors import EXIT_GAPS, BywayError

FORMATS = ("tree", "json", "db")

_HINTS = {
    "unreached": "gather again when it is up, or add a copy of its folder with --from",
    "missing": "add a later copy of its journal with --from, if there is one",
    "collected": "add a file that was gathered before that, or a backup, with --from",
    "unreadable": "--from takes a node's folder, a journal.db or a gathered file",
}


def main() -> NoReturn:
    run_program(lambda: run(sys.argv[1:]))


def make_parser() -> Parser:
    parser = Parser(
        prog="gather",
        description="Recover a run's graph from the journals of the nodes that took part.",
        epilog="Exits with 0 for a whole graph, and with 3 for one that has gaps.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "run", metavar="RUN", help="a run's or task's id, a prefix, `last`, or a gathered file"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=FORMATS, help="tree, unless FILE ends in .json or .db")
    formats.add_argument(
        "--json", dest="format", action="store_const", const="json", help="--format json"
    )
    parser.add_argument("-o", dest="output", metavar="FILE", help="write here, not to stdout")
    parser.add_argument(
        "--from",
        dest="paths",
        metavar="PATH",
        action="extend",
        nargs="+",
        default=[],
        help="also read a node's folder, a journal.db or a gathered file; needs no daemon",
    )
    add_via(parser)
    parser.add_argument("--unfold", action="store_true", help="show every task of a wide tree")
    return parser


def run(argv: list[str]) -> int:
    options = make_parser().parse_args(argv)
    obey_via(options)
    options.format = options.format or _format_of(options.output or "")
    if options.format == "db" and not options.output and sys.stdout.isatty():
        raise BywayError("a database is not for a terminal", "name a file with -o")
    if options.output and application_of(options.output) == JOURNAL_APPLICATION_ID:
        raise BywayError(f"{options.output} is a node's journal", "name another file with -o")
    graph = gather(find_home(), options.run, options.paths, contents=options.format == "db")
    with _destination(options.output) as file:
        _write(graph, options, file)
    for gap in graph.gaps:
        remark(f"gap: {gap.detail}", _HINTS.get(gap.kind, ""))
    return EXIT_GAPS if graph.gaps else 0


def _format_of(path: str) -> str:
    suffix = os.path.splitext(path)[1][1:]
    return suffix if suffix in FORMATS else "tree"


def _write(graph: Graph, options: argparse.Namespace, file: BinaryIO) -> None:
    if options.format == "json":
        file.writelines(render_json(graph))
    elif options.format == "tree":
        colour = not options.output and use_colour()
        lines = render_tree(graph, colour=colour, unfold=options.unfold)
        file.writelines(f"{line}\n".encode() for line in lines)
    else:
        with tempfile.TemporaryDirectory() as folder:
            graph.save(path := f"{folder}/gathered.db")
            with open(path, "rb") as saved:
                shutil.copyfileobj(saved, file)
    file.flush()


@contextmanager
def _destination(path: str | None) -> Iterator[BinaryIO]:
    """A file is replaced only once its successor is whole, since it may also be a source."""
    if not path:
        yield sys.stdout.buffer
    elif os.path.exists(path) and (not os.path.isfile(path) or path.startswith("/dev/")):
        with open(path, "wb") as file:
            yield file
    else:
        target = os.path.realpath(path)
        temporary = f"{target}.{os.getpid()}.tmp"
        try:
            with open(temporary, "wb") as file:
                yield file
            os.replace(temporary, target)
        except OSError as error:
            raise BywayError(
                f"cannot write {path}: {error.strerror}", "check its folder, or name another file"
            ) from None
        finally:
            if os.path.exists(temporary):
                os.unlink(temporary)
