"""`byway query`: read-only SQL over a run."""

import base64
import itertools
import json
import math
from argparse import Namespace

from byway.cli.debugging import RUN_HELP, add_sources, load
from byway.cli.parsing import Commands, add_command, duration
from byway.cli.terminal import print_table, remark
from byway.protocol.text import clip

TIMEOUT_SECONDS_DEFAULT = 60.0
TABLE_ROWS_MAX = 10_000  # A table waits for its widest cell. JSON is printed as it comes.
CELL_CHARS_MAX = 200


def register(commands: Commands) -> None:
    parser = add_command(commands, "query", query, "run read-only SQL over a run")
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "sql",
        metavar="SQL",
        help="one SELECT, over the tables or views such as results, events, messages and lineage",
    )
    parser.add_argument(
        "--timeout",
        type=duration,
        default=TIMEOUT_SECONDS_DEFAULT,
        metavar="D",
        help="give the query up after this long (1m)",
    )
    add_sources(parser)


def query(options: Namespace) -> int:
    from byway.graph.query import query

    graph = load(options, options.run, contents=True)
    with query(graph, options.sql, options.timeout) as (columns, rows):
        if options.json:
            names, lead = _distinct(columns), "["
            for row in rows:
                print(lead + json.dumps(dict(zip(names, map(_as_json, row), strict=True))), end="")
                lead = ",\n "
            print("[]" if lead == "[" else "]")
            return 0
        shown = [list(map(_as_cell, row)) for row in itertools.islice(rows, TABLE_ROWS_MAX)]
        print_table([columns, *shown])
        if next(rows, None) is not None:
            remark(f"showing the first {TABLE_ROWS_MAX:,} rows", "--json gives them all")
    return 0


def _distinct(columns: list[str]) -> list[str]:
    """A join may give two columns one name, and an object would keep only the last."""
    names: list[str] = []
    for column in columns:
        spellings = itertools.chain([column], (f"{column}_{n}" for n in itertools.count(2)))
        names.append(next(name for name in spellings if name not in names))
    return names


def _as_json(value: object) -> object:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _as_cell(value: object) -> str:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    return "" if value is None else clip(str(value).removesuffix("\n"), CELL_CHARS_MAX)
