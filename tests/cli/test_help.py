"""Every `--help` has examples, and each is a command line that its program takes."""

import argparse
import re
import shlex

import pytest

from byway.cli import options
from byway.cli.examples import EXAMPLES
from byway.cli.gather import make_parser
from byway.cli.main import build_parser
from byway.protocol.errors import BywayError


def with_all_below(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for below in action.choices.values():
                yield from with_all_below(below)


PARSERS = {parser.prog: parser for parser in [make_parser(), *with_all_below(build_parser())]}
HELPS = {"delegate": options.help_text()} | {p: one.format_help() for p, one in PARSERS.items()}


def commands_in(example):
    """The words of each simple command of ours, without its redirections."""
    lexer = shlex.shlex(example, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if re.fullmatch(r"[|&<>();]+", word):
            commands.append([])
        else:
            commands[-1].append(word)
    return [words for words in commands if words and words[0] in HELPS]


def parse(program, *arguments):
    if program == "delegate":
        given, command = options.parse(list(arguments))
        options.check_together(given)
        assert command or "agent" in given
    elif "--help" not in arguments:
        PARSERS[program].parse_args(arguments)


@pytest.mark.parametrize("name", HELPS)
def test_help_ends_with_examples_that_parse(name):
    examples = re.split(r"\n[Ee]xamples:\n", HELPS[name])[1:]
    assert examples, f"add examples of `{name}` to cli/examples.py"
    for example in examples[0].splitlines():
        commands = commands_in(example)
        assert any(" ".join(words).startswith(name) for words in commands), example
        assert len(example) <= 100
        for words in commands:
            parse(*words)


def test_no_example_is_for_a_command_that_is_gone():
    assert set(EXAMPLES) <= set(PARSERS)


@pytest.mark.parametrize(
    ("line", "message", "hint"),
    [
        ("stauts", "there is no command 'stauts'", "did you mean `byway status`?"),
        ("secret lst", "there is no command 'lst'", "did you mean `byway secret list`?"),
        ("xyzzy", "there is no command 'xyzzy'", "see `byway --help`"),
        ("gather last", "there is no command 'gather'", "write `gather`, without `byway`"),
        ("ps --al", "there is no option --al", "did you mean --all?"),
        ("ps --xyzzy=1", "there is no option --xyzzy", "see `byway ps --help`"),
        ("secret list more", "unrecognized arguments: more", "see `byway secret list --help`"),
    ],
)
def test_a_slip_gets_the_nearest_word_or_its_own_commands_help(line, message, hint):
    with pytest.raises(BywayError) as caught:
        PARSERS["byway"].parse_args(line.split())
    assert (caught.value.message, caught.value.hint) == (message, hint)
