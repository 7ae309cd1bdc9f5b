"""`delegate`'s command line, as a table. argparse alone would take a third of its start-up."""

from __future__ import annotations

import os

from byway.protocol import limits
from byway.protocol.errors import BywayError
from byway.protocol.text import parse_duration, parse_size, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from byway.client.connection import Map

    Reader = Callable[[str], object]

HELP_HINT = "see `delegate --help`"


def _text(value: str) -> str:
    if not value or len(value) > limits.TEXT_CHARS_MAX:
        raise BywayError(f"it takes from 1 to {limits.TEXT_CHARS_MAX} characters")
    return os.fsencode(value).decode(errors="backslashreplace")[: limits.TEXT_CHARS_MAX]


def _why(value: str) -> str:
    if not 0 < len(text := printable(value)) <= limits.WHY_CHARS_MAX:
        raise BywayError(f"it takes a reason of 1 to {limits.WHY_CHARS_MAX} characters")
    return text


def _number(least: int, most: int) -> Reader:
    def read(value: str) -> int:
        if not (value.isdecimal() and len(value) < 20 and least <= int(value) <= most):
            raise BywayError(f"{value!r} is not a number from {least} to {most}")
        return int(value)

    return read


def _pair(read_value: Reader) -> Reader:
    def read(text: str) -> dict[str, object]:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise BywayError(f"{text!r} is not of the form NAME=VALUE")
        return {_text(name): read_value(value)}

    return read


def _folder(value: str) -> bytes:
    return os.fsencode(os.path.abspath(value))


def _path(value: str) -> str:
    if not value:
        raise BywayError("it is empty")
    return value


def _secret(name: str) -> list[str]:
    from byway.files.secrets import check_secret_name

    return [check_secret_name(name)]


def _tools(text: str) -> list[str]:
    for name in (names := text.replace(",", " ").split()):
        if name not in (*limits.TOOL_NAMES, "none"):
            raise BywayError(f"there is no tool {name!r}", f"use {', '.join(limits.TOOL_NAMES)}")
    return [name for name in names if name != "none"]


def _dollars(text: str) -> float:
    number = text.removeprefix("$")
    if not (number.replace(".", "", 1).isdecimal() and 0 < float(number) <= limits.COST_MAX):
        raise BywayError(f"{text!r} is not an amount above 0", "write it like 2.50")
    return float(number)


def _retry_on(value: str) -> str:
    if value not in ("any", "lost", "failure"):
        raise BywayError(f"{value!r} is not one of any, lost and failure")
    return value


# Headings, and for each option: what stands for its value, how that is read, and its help.
# fmt: off
OPTIONS: dict[str, dict[str, tuple[str, Reader | None, str]]] = {
    "Where it runs": {
        "--on": ("NODE", _text, "only on this node"),
        "--where": ("K=V", _pair(lambda value: value and _text(value)),
                    "only on nodes with this label; repeatable"),
        "--slots": ("N", _number(1, limits.SLOTS_MAX), "slots that it takes (1)"),
        "--gpus": ("N", _number(0, limits.GPUS_MAX), "GPUs that it takes"),
        "--memory": ("SIZE", parse_size, "memory that it reserves, and is killed for exceeding"),
        "--owner": ("NODE", _text, "the node that queues and retries it (this one)"),
        "--via": ("ssh://HOST", _path, "use the node there, as if we ran on that machine"),
    },
    "What it gets": {
        "--stdin": ("", None, "our stdin, read to its end first; otherwise it gets none"),
        "--env": ("K=V", _pair(os.fsencode), "set a variable, which is journalled; repeatable"),
        "--secret": ("NAME", _secret, "set a variable from `byway secret set`; repeatable"),
        "--cwd": ("DIR", _folder, "run in this folder of the executor, not a new empty one"),
        "--sandbox": ("", None, "confine it, and all that it delegates, to its own folder"),
        "--network": ("", None, "let it use the network from a sandbox"),
    },
    "Files": {
        "--send": ("PATH", lambda value: [_path(value)], "put this in its folder; repeatable"),
        "--force": ("", None, "send even a whole home folder"),
        "--setup": ("CMD", os.fsencode, "a shell command that prepares them, once on each node"),
        "--fetch": ("GLOB", lambda value: [os.fsencode(value)], "bring these back; repeatable"),
        "--out": ("DIR", _path, "where fetched files go (.)"),
        "--patch": ("FILE", _path, "write what it changed as a patch for `git apply`"),
    },
    "Batches": {
        "--each": ("", None, "a task for each line of stdin, put for {} or else appended"),
        "-0": ("", None, "items end with NUL instead"),
        "--all": ("", None, "a task on each node that suits it"),
        "--jobs": ("N", _number(1, limits.ITEMS_MAX), "at most this many items at once"),
        "--keep-order": ("", None, "show output in the list's order"),
        "--tag": ("", None, "start each line of output with its item and a tab"),
        "--fail-fast": ("", None, "stop all at the first item that does not succeed"),
    },
    "What it may do": {
        "--policy": ("FILE", lambda value: [_path(value)], "rules for it and all below it"),
        "--ask": ("WHY", _why, "hold it until a person runs `byway approve`"),
    },
    "Agents": {
        "--agent": ("PROMPT", os.fsencode, "run an agent, in place of a command"),
        "--workflow": ("FILE", _path, "run this Python script, which starts agents and commands"),
        "--model": ("NAME", _text, "one of a node's [models], or a model's id"),
        "--tool": ("NAME", _tools, "allow only this, here and below; repeatable, or none"),
        "--schema": ("FILE", _path, "its answer must fit this JSON Schema"),
        "--no-sandbox": ("", None, "let its commands do all that the daemon's user can"),
        "--max-total-tokens": ("N", _number(1, 1 << 60), "for all agents below (2000000)"),
        "--max-cost": ("DOLLARS", _dollars, "for all agents below; needs prices"),
        "--max-agents": ("N", _number(1, limits.TASKS_MAX), "agents, itself included (50)"),
    },
    "What it is called": {
        "--name": ("TEXT", _text, "a label for people"),
        "--key": ("TEXT", _text, "asking again with this key gives the same task"),
        "--undoes": ("KEY", _text, "it compensates its sibling with this key"),
    },
    "When it goes wrong": {
        "--retries": ("N", _number(0, limits.RETRIES_MAX), "it is safe to run up to N more times"),
        "--retry-on": ("WHEN", _retry_on, "any (the default), lost or failure"),
        "--lost-after": ("D", parse_duration, "wait for a silent executor (1h; 30s with retries)"),
    },
    "Limits": {
        "--timeout": ("D", parse_duration, "for each attempt, from its start"),
        "--deadline": ("D", parse_duration, "for it and all below it, from now"),
        "--start-within": ("D", parse_duration, "refuse it if it has not started by then"),
        "--grace": ("D", parse_duration, "from TERM to KILL (10s)"),
        "--max-depth": ("N", _number(1, limits.DEPTH_MAX), "levels, its own included (16)"),
        "--max-tasks": ("N", _number(1, limits.TASKS_MAX), "tasks, itself included (100000)"),
        "--max-output": ("SIZE", parse_size, "of stdout and stderr, for each attempt (4G)"),
    },
    "What we print": {
        "--detach": ("", None, "only its id, once its owner durably holds it"),
        "--json": ("", None, "the task and its output as JSON"),
        "--help": ("", None, "this text"),
        "--version": ("", None, "our version"),
    },
}
# fmt: on

BATCHES = ("--each", "--all")
NEEDS = {
    "--retry-on": ("--retries",),
    "--out": ("--fetch", "--patch"),
    "--force": ("--send",),
    "-0": ("--each",),
    "--schema": ("--agent",),
    **dict.fromkeys(("--model", "--no-sandbox"), ("--agent", "--workflow")),
    **dict.fromkeys(("--jobs", "--keep-order", "--tag", "--fail-fast"), BATCHES),
}
CLASHES = [
    ("--agent", "--workflow", "choose one; a workflow can start agents"),
    ("--workflow", "--each", "read the list in the script, with --stdin"),
    ("--sandbox", "--no-sandbox", "choose one"),
    ("--each", "--all", "choose one; an item can itself call `delegate --all`"),
    ("--each", "--stdin", "stdin is the list; use --send for input that every item reads"),
    ("--detach", "--out", "give --out to `byway fetch` when the task has ended"),
]
REPEATS_MAX = {
    "--where": limits.LABELS_MAX,
    "--fetch": limits.PATTERNS_MAX,
    "--secret": limits.SECRETS_MAX,
}

USAGE = """\
usage: delegate [OPTIONS] -- COMMAND [ARG...]
       delegate [OPTIONS] --agent PROMPT
       delegate [OPTIONS] --workflow FILE

Run a command on a node of the cluster, and show its output as if it ran here.
Arguments are passed untouched: there is no shell unless you name one.
"""
EPILOGUE = """
Durations read 90s, 5m or 2h, and sizes 512M or 2G. We exit with the task's code, or: 122 lost,
123 an item of a batch did not succeed, 124 timed out, 125 refused or cancelled, 126 cannot
execute, 127 not found, 128+N killed by signal N.

Examples:
  delegate -- uname -n
  delegate --gpus 1 --timeout 2h --send . --fetch 'runs/**' -- python3 train.py
  ls *.wav | delegate --each --send . --fetch '*.mp3' --out done -- lame {}
  delegate --all --tag -- uptime
  delegate --send . --patch fix.patch --agent 'make the tests pass'
  delegate --stdin -- sort < names.txt
  delegate --retries 3 --detach -- sh -c 'delegate -- make a && delegate -- make b'"""


def help_text() -> str:
    lines = [USAGE.rstrip()]
    for heading, options in OPTIONS.items():
        lines.append(f"\n{heading}:")
        for flag, (value, _, summary) in options.items():
            lines.append(f"  {f'{flag} {value}':<21}{summary}")
    return "\n".join([*lines, EPILOGUE])


def parse(arguments: list[str]) -> tuple[Map, list[bytes]]:
    """The options by their names in a Spec, and the command. The first plain word starts that."""
    known = {flag: option for group in OPTIONS.values() for flag, option in group.items()}
    options: Map = {}
    rest = list(arguments)
    while rest and rest[0].startswith("-"):
        flag, equals, value = rest.pop(0).partition("=")
        if flag == "--":
            break
        flag = "--help" if flag == "-h" else flag
        if flag not in known:
            raise _unknown(flag, list(known))
        placeholder, read, _ = known[flag]
        name = flag.lstrip("-").replace("-", "_")
        if read is None:
            if equals:
                raise BywayError(f"{flag} takes no value", HELP_HINT)
            options[name] = True
            continue
        if not equals:
            if not rest or rest[0] == "--":
                raise BywayError(f"{flag} needs a value", f"write {flag} {placeholder}")
            value = rest.pop(0)
        try:
            parsed = read(value)
        except BywayError as error:
            raise BywayError(f"{flag}: {error.message}", error.hint or HELP_HINT) from None
        if isinstance(parsed, dict):
            parsed = {**options.get(name, {}), **parsed}
        elif isinstance(parsed, list):
            parsed = list(dict.fromkeys([*options.get(name, []), *parsed]))
        options[name] = parsed
    return options, [os.fsencode(word) for word in rest]


def check_together(options: Map) -> None:
    def given(flag: str) -> object:
        return options.get(flag.lstrip("-").replace("-", "_"))

    for flag, partners in NEEDS.items():
        if given(flag) and not any(map(given, partners)):
            wanted = " or ".join(partners)
            raise BywayError(f"{flag} does nothing without {wanted}", f"add {wanted}")
    for flag, other, hint in CLASHES:
        if given(flag) and given(other):
            raise BywayError(f"{flag} cannot go with {other}", hint)
    for flag, most in REPEATS_MAX.items():
        if isinstance(values := given(flag), dict | list) and len(values) > most:
            raise BywayError(f"{flag} is given more than {most} times", "use fewer")


def _unknown(flag: str, known: list[str]) -> BywayError:
    import difflib

    near = difflib.get_close_matches({"--retry": "--retries"}.get(flag, flag), known, n=1)
    hint = f"did you mean {near[0]}?" if near else f"put the command after `--`; {HELP_HINT}"
    return BywayError(f"there is no option {flag}", hint)
