"""`byway demo`. Every `byway` command loads this, so the work is in `demo_tour`."""

import argparse

from byway.cli.parsing import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "demo", demo, "run a recursive job on three throwaway nodes, and show its graph"
    )
    parser.add_argument(
        "folder",
        nargs="?",
        metavar="FOLDER",
        help="whose lines to count (default: Python's standard library)",
    )
    parser.add_argument(
        "-o", dest="page", metavar="FILE", help="write the run's page here (./byway-demo.html)"
    )


def demo(options: argparse.Namespace) -> int:
    from byway.cli.demo_tour import tour

    tour(options.folder, options.page)
    return 0
