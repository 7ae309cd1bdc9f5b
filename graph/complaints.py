"""Which line of a failed command's stderr says what went wrong.

Its outcome has the first, which in a program that logs is a greeting that all its failures share.
"""

import re

from byway.graph.model import TaskRow
from byway.graph.trail import Trail
from byway.protocol.text import clip

LINE_CHARS_MAX = 200

_TRACEBACK = "Traceback (most recent call last):"
_OUR_REMARKS = ("delegate: ", "hint: ")
_LEVEL = re.compile(
    r"""\b(TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL)\b
    | (?i: \b(debug|info|note|warn|\w*warning|error|fatal)[:\]] | \blevel"?[=:]\ ?"?(\w+) )""",
    re.VERBOSE,
)
_TROUBLE = re.compile(
    r"(?:error|exception)\b|\b(?:fatal|critical|panic(?:ked)?|fail(?:ed|ure)|cannot|can't|could not"
    r"|unable to|denied|refused|no such|not found|no space|out of memory|timed out)\b",
    re.I,
)


def complaint(trail: Trail, task: TaskRow, *, own: bool = False) -> str | None:
    """`own` leaves out the lines that it only relayed from its children."""
    if not task.error or trail.spec(task).kind != "command":
        return task.error
    lines = _lines(trail, task)
    if own:
        below = list(trail.children.get(task.id, ()))
        below += [item for one in below if one.batch for item in trail.children.get(one.id, ())]
        relayed = {line for child in below for line in _lines(trail, child)}
        lines = [one for one in lines if one not in relayed and not one.startswith(_OUR_REMARKS)]
    return clip(telling_line(lines).strip(), LINE_CHARS_MAX) or None


def telling_line(lines: list[str]) -> str:
    plain = [line for line in lines if not _is_chatter(line)]
    troubles = (line for line in plain if not line[0].isspace() and _TROUBLE.search(line))
    return _exception(lines) or next(troubles, "") or next(iter(plain or lines), "")


def _exception(lines: list[str]) -> str:
    """The one that ended a Python program. A traceback that other lines follow was survived."""
    if _TRACEBACK not in lines:
        return ""
    rest = lines[len(lines) - lines[::-1].index(_TRACEBACK) :]
    flush = [line for line in rest if not line[0].isspace()]
    return flush[0] if flush and not any(map(_LEVEL.search, flush[1:])) else ""


def _is_chatter(line: str) -> bool:
    """By the first level that it names."""
    level = _LEVEL.search(line)
    return bool(level and not _TROUBLE.search(level[0]))


def _lines(trail: Trail, task: TaskRow) -> list[str]:
    """Of its stderr. Of a long one: its outcome's line, and as much of its end as is here."""
    outcome = trail.outcome(task.id)
    text, whole = trail.text(outcome.stderr) if outcome else ("", False)
    lines = text.splitlines() if text and whole else [task.error or "", *text.splitlines()[1:]]
    return [line.rstrip() for line in lines if line.strip()]
