"""What may come next on a command line, read from the programs' own parsers.

A value's kind follows from the word that stands for it in `--help`, such as NODE or FILE.
"""

import argparse
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from byway.cli.main import build_parser
from byway.cli.options import OPTIONS
from byway.client.calls import exchange
from byway.client.connection import Connection
from byway.files.home import find_home
from byway.protocol.errors import BywayError
from byway.protocol.ids import SHORT_ID_CHARS
from byway.protocol.operating import Peers, Roster
from byway.protocol.queries import Listing, ListTasks
from byway.protocol.requests import Ask
from byway.protocol.text import clip, printable

PATIENCE_SECONDS = 1.0  # For each answer of the daemon. After that there are no names or ids.
IDS_MAX = 40  # Open tasks first, and the newest first.
MEANING_CHARS_MAX = 100

Kind = Literal["files", "folders", "commands", "nothing"]
Words = dict[str, str]  # With what each means.

_KINDS: dict[str, Kind] = {
    "FILE": "files",
    "PATH": "files",
    "DIR": "folders",
    "FOLDER": "folders",
    "COMMAND": "commands",
}
_NEEDS_NO_QUOTES = re.compile(r"[\w.+-]+")


class Part(Struct):
    """A flag, or a positional argument."""

    value: str  # The word for its value. Empty for a flag that takes none.
    meaning: str = ""
    choices: Iterable[str] = ()


class Grammar(Struct):
    flags: dict[str, Part] = {}
    positionals: list[Part] = []
    commands: dict[str, "Grammar"] = {}
    meaning: str = ""


def _from_parser(parser: argparse.ArgumentParser) -> Grammar:
    grammar = Grammar(meaning=parser.description or "")
    for action in parser._actions:  # argparse has no public way to list them.
        if isinstance(action, argparse._SubParsersAction):
            grammar.commands = {name: _from_parser(one) for name, one in action.choices.items()}
        elif action.help != argparse.SUPPRESS:
            value = "" if action.nargs == 0 else str(action.metavar or action.dest).upper()
            part = Part(value, action.help or "", [*map(str, action.choices or ())])
            grammar.flags.update(dict.fromkeys(action.option_strings, part))
            if not action.option_strings:
                grammar.positionals.append(part)
    return grammar


def _grammar(program: str) -> Grammar:
    if program == "delegate":
        options = (option for group in OPTIONS.values() for option in group.items())
        flags = {flag: Part(value, meaning) for flag, (value, _, meaning) in options}
        return Grammar(flags, [Part("COMMAND")])
    if program == "gather":
        from byway.cli.gather import make_parser

        return _from_parser(make_parser())
    return _from_parser(build_parser())


def _split(line: str) -> list[str]:
    """The last word is the one being typed, which may be empty or have an open quote."""
    for closing in ("", "'", '"'):
        with suppress(ValueError):
            *before, last = shlex.split(f"{line}\0{closing}")
            return [*before, last.removesuffix("\0")]
    return [""]


def suggest(line: str) -> tuple[Kind, Words]:
    *before, typed = _split(line)
    if not before:
        return "nothing", {}
    program = os.path.basename(before.pop(0))
    grammar, position, only_positionals = _grammar(program), 0, False
    awaited: Part | None = None
    for word in before:
        if awaited:
            awaited = None
        elif word == "--" and not only_positionals:
            only_positionals = True
        elif word.startswith("-") and word != "-" and not only_positionals:
            flag = grammar.flags.get(word)
            awaited = flag if flag and flag.value else None
        elif word in grammar.commands:
            grammar = grammar.commands[word]
        elif position < len(grammar.positionals):
            if grammar.positionals[position].value == "COMMAND":
                return "files", {}  # The rest belongs to that command.
            position += 1
    if not awaited and typed.startswith("-") and not only_positionals:
        name, equals, value = typed.partition("=")
        if not equals:
            return "nothing", _starting(typed, {f: p.meaning for f, p in grammar.flags.items()})
        awaited, typed = grammar.flags.get(name, Part("")), value
    elif not awaited and grammar.commands:
        return "nothing", _starting(typed, {c: g.meaning for c, g in grammar.commands.items()})
    part = awaited or next(iter(grammar.positionals[position:]), Part(""))
    gathered_file = program == "gather" and part.value == "RUN"
    kind = "files" if gathered_file else _KINDS.get(part.value, "nothing")
    return kind, _starting(typed, _values(part, typed))


def _starting(typed: str, words: Words) -> Words:
    return {
        word: clip(printable(meaning), MEANING_CHARS_MAX)
        for word, meaning in words.items()
        if word.startswith(typed) and _NEEDS_NO_QUOTES.fullmatch(word)
    }


def _values(part: Part, typed: str) -> Words:
    """Only this node is asked, so a peer that is down costs no time."""
    if part.value not in ("NODE", "ID", "TASK", "RUN"):
        return dict.fromkeys(part.choices, "")
    words = {} if part.value == "NODE" else {"last": "your latest root on this node"}
    with suppress(BywayError, OSError), Connection(find_home()) as connection:
        connection.set_timeout(PATIENCE_SECONDS)
        peers = exchange(connection, Peers(), Roster).peers
        if part.value == "NODE":
            return {peer.name: peer.state for peer in peers}
        tasks = [
            task
            for finished in (False, True)
            for task in exchange(connection, Ask(peers[0].id, ListTasks(finished)), Listing).tasks
            if task.id.startswith(typed) and not (part.value == "RUN" and task.parent)
        ]
        chars = SHORT_ID_CHARS if len(typed) <= SHORT_ID_CHARS else None
        words |= {task.id[:chars]: f"{task.state}: {task.name}" for task in tasks[:IDS_MAX]}
    return words
