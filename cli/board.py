"""A survey as the lines of `byway top`. Every cell is made printable before it is measured."""

import unicodedata
from collections import Counter

from byway.cli.survey import Survey, elapsed
from byway.protocol.ids import short
from byway.protocol.operating import PeerReport
from byway.protocol.queries import TaskReport
from byway.protocol.tasks import State
from byway.protocol.text import printable

NODE_CELLS_MAX = 16
NAME_CELLS_MAX = 60
NAME_CELLS_MIN = 12  # On a narrow screen, a name gives way this far to why its task waits.
_GUTTER = "  "


def draw(survey: Survey, columns: int, rows: int) -> list[str]:
    """At most `rows` lines, of at most `columns` cells."""
    lines = [_summary(survey)]
    if survey.unreached:
        lines.append(printable(f"not seen: tasks owned by {', '.join(survey.unreached)}"))
    nodes = _table(["NODE", "STATE", "FREE", "TASKS", "LABELS"], _node_rows(survey))
    lines += ["", *_fold(nodes, max(3, rows // 3), "nodes"), ""]
    room = rows - len(lines)
    tasks = _by_interest(survey.tasks, room - 2)
    heading = ["ID", "STATE", "NODE", "TIME", "NAME", "WHY"]
    table = _table(heading, [_task_row(task, NAME_CELLS_MAX) for task in tasks])
    if (excess := max(map(cells, table[: max(room, 1)])) - columns) > 0:
        widest = max((cells(_task_row(task, NAME_CELLS_MAX)[4]) for task in tasks), default=0)
        name_cells = max(NAME_CELLS_MIN, widest - excess)
        table = _table(heading, [_task_row(task, name_cells) for task in tasks])
    lines += _fold(table, room, "tasks")
    return [fit(line, columns) for line in lines[:rows]]


def _summary(survey: Survey) -> str:
    alive = [node for node in survey.nodes if node.state == "alive"]
    free, slots = sum(node.free for node in alive), sum(node.slots for node in alive)
    states = Counter(task.state for task in survey.tasks)
    counts = [f"{states[state]:,} {state}" for state in State if states[state]]
    tasks = ", ".join(counts) + ", and more" * survey.truncated or "no open tasks"
    return f"{len(alive)}/{len(survey.nodes)} nodes alive; {free}/{slots} slots free; {tasks}"


def _node_rows(survey: Survey) -> list[list[str]]:
    running = Counter(task.node for task in survey.tasks if task.state is State.RUNNING)

    def row(node: PeerReport) -> list[str]:
        labels = ",".join(f"{key}={value}" for key, value in sorted(node.labels.items()))
        name, free = fit(printable(node.name), NODE_CELLS_MAX), f"{node.free}/{node.slots}"
        return [name, node.state, free, str(running[node.name]), printable(labels)]

    return [row(node) for node in survey.nodes]


def _by_interest(tasks: list[TaskReport], room: int) -> list[TaskReport]:
    """Running tasks first; but however many run, a third of the room is for those that wait."""
    running = [task for task in tasks if task.state is State.RUNNING]
    waiting = [task for task in tasks if task.state is not State.RUNNING]
    shown = max(0, room - min(len(waiting), room // 3)) if len(tasks) > room + 1 else len(tasks)
    return running[:shown] + waiting + running[shown:]


def _task_row(task: TaskReport, name_cells: int) -> list[str]:
    node = fit(printable(task.node or ""), NODE_CELLS_MAX)
    name, why = fit(printable(task.name), name_cells), printable(task.reason or "")
    return [short(task.id), task.state, node, elapsed(task), name, why]


def _table(heading: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(cells, column)) for column in zip(heading, *rows, strict=True)]
    return [
        _GUTTER.join(
            text + " " * (width - cells(text)) for text, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in (heading, *rows)
    ]


def _fold(table: list[str], room: int, what: str) -> list[str]:
    if len(table) <= max(room, 2):
        return table
    kept = max(1, room - 1)
    return [*table[:kept], f"… {len(table) - kept:,} more {what}"]


def cells(text: str) -> int:
    """How much of a terminal's line printable text takes."""
    return len(text) if text.isascii() else sum(map(_char_cells, text))


def _char_cells(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def fit(text: str, cells_max: int) -> str:
    if cells(text) <= cells_max:
        return text
    used = 0
    for end, char in enumerate(text):
        if (used := used + _char_cells(char)) >= cells_max:
            return text[:end] + "…"
    return text
