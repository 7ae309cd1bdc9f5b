"""An owner's queued tasks, in the order of service: runs in turn, and in a run the deepest first.

Tasks that need the same are kept in one line, so finding the next does not depend on their number.
"""

from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from byway.daemon.core.placement import Need
from byway.daemon.core.slots import ROOTS_LANE, lane_of
from byway.protocol.tasks import Task


class Line(NamedTuple):
    height: int  # Minus the depth, so that deeper lines sort first.
    lane: str
    need: Need


def _position(task: Task, shun: tuple[str, ...]) -> tuple[str, Line]:
    # Waiting roots take one turn between them, which favours the runs that have started.
    group = task.run if task.depth else ROOTS_LANE
    return group, Line(-task.depth, lane_of(task), Need.of(task.spec)._replace(shun=shun))


class Queue:
    def __init__(self) -> None:
        self._groups: dict[str, dict[Line, OrderedDict[str, None]]] = {}
        self.size = 0

    def add(self, task: Task, shun: tuple[str, ...] = ()) -> None:
        group, line = _position(task, shun)
        self._groups.setdefault(group, {}).setdefault(line, OrderedDict())[task.id] = None
        self.size += 1

    def remove(self, task: Task, shun: tuple[str, ...] = ()) -> None:
        """Also sends the task's line and its run to the back."""
        group, line = _position(task, shun)
        lines = self._groups.pop(group)
        tasks = lines.pop(line)
        del tasks[task.id]
        self.size -= 1
        if tasks:
            lines[line] = tasks
        if lines:
            self._groups[group] = lines

    def lengths(self) -> Iterator[tuple[Line, int]]:
        for lines in self._groups.values():
            yield from ((line, len(tasks)) for line, tasks in lines.items())

    def tasks(self, line: Line) -> list[str]:
        return [task for lines in self._groups.values() for task in lines.get(line, ())]

    def heads(self) -> Iterator[tuple[Line, str]]:
        """The first task of each line."""
        for lines in self._groups.values():
            for line in sorted(lines, key=lambda line: line.height):
                yield line, next(iter(lines[line]))
