"""`gather`: recover a run's graph from the nodes' journals, and print or save it."""

import argparse
import gc
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, NoReturn

from byway.cli.parsing import Parser
from byway.cli.terminal import remark, run_program, use_colour
from byway.cli.via import add_via, obey_via
from byway.files.home import find_home
from byway.files.trees import read_file
from byway.graph.document import render_json
from byway.graph.locate import gather
from byway.graph.model import Graph
from byway.graph.schema import application_of
from byway.graph.tree import render_tree
from byway.journal.schema import APPLICATION_ID as JOURNAL_APPLICATION_ID
from byway.protocol.errors import EXIT_GAPS, BywayError
from byway.protocol.tracing import trace_id

FORMATS = ("tree", "json", "html", "dot", "mermaid", "perfetto", "otlp", "db")
_WITHOUT_CONTENTS = ("tree", "json")  # These show no output or files, which take time to read.
_SUFFIXES = {
    ".perfetto.json": "perfetto",
    ".otlp.json": "otlp",
    ".json": "json",
    ".html": "html",
    ".htm": "html",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".db": "db",
    ".sqlite": "db",
}
_PICTURES = (".svg", ".png", ".pdf")

_HINTS = {
    "unreached": "gather again if it comes back, or add a copy of its folder with --from",
    "missing": "add a later copy of its journal with --from, if there is one",
    "collected": "add a file that was gathered before that, or a backup, with --from",
    "uncopied": "they are gone, but no task or message is missing for that",
    "unreadable": "--from takes a node's folder, a journal.db, a gathered file or ssh://HOST",
}


def main() -> NoReturn:
    gc.set_threshold(100_000)  # A large run is millions of objects, and next to no cycles.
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
    formats.add_argument(
        "--format", choices=FORMATS, help=f"tree, unless FILE ends in one of {' '.join(_SUFFIXES)}"
    )
    formats.add_argument(
        "--json", dest="format", action="store_const", const="json", help="--format json"
    )
    parser.add_argument("--endpoint", metavar="URL", help="send the run to this OTLP/HTTP receiver")
    parser.add_argument("-o", dest="output", metavar="FILE", help="write here, not to stdout")
    parser.add_argument(
        "--from",
        dest="paths",
        metavar="PATH",
        action="extend",
        nargs="+",
        default=[],
        help="also read a node's folder, journal.db, gathered file or ssh://HOST; needs no daemon",
    )
    add_via(parser)
    parser.add_argument(
        "--unfold", action="store_true", help="show every task of a wide tree or diagram"
    )
    parser.add_argument(
        "--follow",
        action="store_true",
        help="first show the tree as it grows, until the run is over",
    )
    return parser


def run(argv: list[str]) -> int:
    options = make_parser().parse_args(argv)
    obey_via(options)
    options.output = None if options.output == "-" else options.output
    options.format = options.format or ("otlp" if options.endpoint else _format_of(options.output))
    _check(options)
    write = _sender(options.endpoint) if options.endpoint else partial(_write, options)
    home = find_home()
    if options.follow:
        from byway.cli.follow import follow

        options.run = follow(home, options.run, options.paths)
    contents = options.format not in _WITHOUT_CONTENTS
    routine = options.format != "tree"
    graph = gather(home, options.run, options.paths, contents=contents, routine=routine)
    write(graph)
    for gap in graph.gaps:
        remark(f"gap: {gap.detail}", _HINTS.get(gap.kind, ""))
    return EXIT_GAPS if graph.gaps else 0


def _format_of(path: str | None) -> str:
    name = (path or "").lower()
    if name.endswith(_PICTURES):
        hint = f"Graphviz does: pipe `--format dot` into `dot -T{name.rpartition('.')[2]}`"
        raise BywayError(f"gather draws no pictures like {path}", hint)
    return next((form for end, form in _SUFFIXES.items() if name.endswith(end)), "tree")


def _check(options: argparse.Namespace) -> None:
    if options.endpoint and (options.output or options.format != "otlp"):
        raise BywayError("--endpoint sends OTLP, and writes no file", "leave out --format and -o")
    if options.output and application_of(options.output) == JOURNAL_APPLICATION_ID:
        raise BywayError(f"{options.output} is a node's journal", "name another file with -o")
    if options.follow and application_of(options.run):
        raise BywayError(
            f"{options.run} is a file, and will not change",
            "leave out --follow, or give a run's id",
        )
    if options.output or options.endpoint:
        return
    if options.format in ("db", "html") and sys.stdout.isatty():
        raise BywayError(f"--format {options.format} is not for a terminal", "name a file with -o")
    if options.follow and options.format != "tree":
        raise BywayError("--follow needs stdout for its tree", "name a file with -o")


def _sender(url: str) -> Callable[[Graph], None]:
    from byway.graph.otlp import HEADERS_VARIABLE, Endpoint

    endpoint = Endpoint(url, os.environ.get(HEADERS_VARIABLE, ""))
    return lambda graph: remark(f"sent {endpoint.send(graph):,} spans of {trace_id(graph.run)}")


def _write(options: argparse.Namespace, graph: Graph) -> None:
    with _destination(options.output) as file:
        file.writelines(_render(graph, options))
        file.flush()


def _render(graph: Graph, options: argparse.Namespace) -> Iterable[bytes]:
    """The rarer formats are imported only here, so that a tree does not wait for them."""
    match options.format:
        case "tree":
            colour = not options.output and use_colour()
            return _ended(render_tree(graph, colour=colour, unfold=options.unfold))
        case "json":
            return render_json(graph)
        case "html":
            from byway.graph.page import render_page

            return render_page(graph)
        case "dot" | "mermaid":
            from byway.graph.diagrams import render_dot, render_mermaid

            render = render_dot if options.format == "dot" else render_mermaid
            return _ended(render(graph, unfold=options.unfold))
        case "perfetto":
            from byway.graph.perfetto import render_perfetto

            return render_perfetto(graph)
        case "otlp":
            from byway.graph.otlp import render_otlp

            return render_otlp(graph)
        case _:
            return _database(graph)


def _ended(lines: Iterable[str]) -> Iterator[bytes]:
    return (f"{line}\n".encode() for line in lines)


def _database(graph: Graph) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        graph.save(path := f"{folder}/gathered.db")
        yield from read_file(path)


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
                if os.path.exists(target):  # It holds output and variables, and may be private.
                    shutil.copymode(target, temporary)
                yield file
            os.replace(temporary, target)
        except OSError as error:
            raise BywayError(
                f"cannot write {path}: {error.strerror}", "check its folder, or name another file"
            ) from None
        finally:
            if os.path.exists(temporary):
                os.unlink(temporary)
