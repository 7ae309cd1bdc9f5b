"""`gather --follow`: a run's tree as it grows, until nothing in it is open.

A terminal has the tree drawn again in place. Anything else gets a line for each change.
"""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import closing

from byway.cli.terminal import remark, use_colour, write_all
from byway.client.calls import exchange, on_every_node
from byway.client.connection import Connection, NoDaemon
from byway.files.home import Home
from byway.graph.locate import find_run, gather
from byway.graph.model import Graph
from byway.graph.tree import NAME_CHARS_MAX, NOTE_CHARS_MAX, render_tree
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.operating import PeerReport
from byway.protocol.requests import Ask
from byway.protocol.text import clip, printable
from byway.protocol.upkeep import Activities, ReadActivity

PAUSE_SECONDS_MIN = 0.5
PAUSE_FACTOR = 3  # Times as long as the last look took, so that a large run is looked at less.


def follow(home: Home, text: str, paths: Sequence[str]) -> str:
    """Gives the run's id, once it is over."""
    run = find_run(home, text)
    view = _Screen() if os.isatty(1) and os.environ.get("TERM") != "dumb" else _Log()
    shown, waiting = None, False
    while True:
        began = time.monotonic()
        try:
            if (news := _positions(home, run)) != shown:
                with closing(gather(home, run, paths)) as graph:
                    view.show(graph)
                    if _is_over(graph):
                        view.clear()
                        return run
                shown, waiting = news, False
        except NoDaemon as error:
            if not waiting:
                view.clear()
                remark(f"waiting: {error.message}", error.hint)
            shown, waiting = None, True
        time.sleep(max(PAUSE_SECONDS_MIN, PAUSE_FACTOR * (time.monotonic() - began)))


def _positions(home: Home, run: str) -> dict[str, int | None]:
    """Of each node's latest record of the run. This costs far less than a gathering."""

    def visit(connection: Connection, peer: PeerReport) -> int | None:
        try:
            runs = exchange(connection, Ask(peer.id, ReadActivity([run])), Activities).runs
        except NoDaemon:
            raise
        except BywayError:
            return None  # A gathering will name it as a gap, if it is one.
        return runs[run].position if run in runs else 0

    return {peer.id: position for peer, position in on_every_node(home, visit)}


def _is_over(graph: Graph) -> bool:
    """Detached tasks may outlast the root. Those whose owners are down are not waited for."""
    root = graph.root
    if not (root and root.state.final):
        return bool(graph.collected)
    up = {node.name for node in graph.nodes if node.reached and not node.collected}
    return all(task.state.final or task.owner not in up for task in graph.tasks())


class _Screen:
    def __init__(self) -> None:
        self._height = 0

    def show(self, graph: Graph) -> None:
        room = max(3, shutil.get_terminal_size().lines - 1)
        lines = list(render_tree(graph, colour=use_colour()))
        if len(lines) > room:
            lines = list(render_tree(graph, colour=use_colour(), brief=True))
        if len(lines) > room:
            lines[room - 2 : -1] = [f"… {len(lines) - room + 1:,} more lines"]
        self._draw(lines)

    def clear(self) -> None:
        self._draw([])

    def _draw(self, lines: list[str]) -> None:
        """One write, which turns wrapping on again: however we end, the terminal is as it was."""
        up = f"\x1b[{self._height}F" if self._height else ""
        frame = "".join(f"\x1b[2K{line}\n" for line in lines)
        text = f"{up}\x1b[?7l{frame}\x1b[?7h\x1b[J"
        write_all(1, text.encode(sys.stdout.encoding, errors="replace"))
        self._height = len(lines)


class _Log:
    def __init__(self) -> None:
        self._told: dict[str, str] = {}

    def show(self, graph: Graph) -> None:
        for task in graph.tasks():
            note = f"[{clip(task.note, NOTE_CHARS_MAX)}]" if task.note else ""
            name = clip(task.shown_name, NAME_CHARS_MAX)
            parts = (short(task.id), task.shown_state, task.node, name, note)
            line = printable("  ".join(filter(None, parts)))
            if self._told.get(task.id) != line:
                self._told[task.id] = line
                write_all(1, f"{line}\n".encode())

    def clear(self) -> None:
        """What is written stays."""
