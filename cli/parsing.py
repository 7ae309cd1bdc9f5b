"""What the argparse commands share: errors in our form, examples, and their options' types."""

import argparse
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias

from byway.cli.examples import EXAMPLES
from byway.protocol.errors import BywayError
from byway.protocol.text import parse_duration


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BywayError(message, f"see `{self.prog} --help`")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """argparse would leave a command's unknown words to `byway`, which knows no better."""
        options, unknown = super().parse_known_args(args, namespace)
        if flags := [word.partition("=")[0] for word in unknown if re.match(r"--\w", word)]:
            near = _nearest(flags[0], self._option_string_actions)
            hint = f"did you mean {near}?" if near else f"see `{self.prog} --help`"
            raise BywayError(f"there is no option {flags[0]}", hint)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return options, unknown

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        """argparse would list every command."""
        if isinstance(action, argparse._SubParsersAction) and value not in action.choices:
            hint = f"see `{self.prog} --help`"
            if value in ("delegate", "gather"):
                hint = f"write `{value}`, without `{self.prog}`"
            elif near := _nearest(value, action.choices):
                hint = f"did you mean `{self.prog} {near}`?"
            raise BywayError(f"there is no command {value!r}", hint)
        super()._check_value(action, value)

    def format_help(self) -> str:
        """The examples go past argparse, which would fill them like a paragraph."""
        lines = "".join(f"  {example}\n" for example in EXAMPLES.get(self.prog, ()))
        return super().format_help() + (f"\nexamples:\n{lines}" if lines else "")


def _nearest(word: str, known: Iterable[str]) -> str:
    import difflib

    return "".join(difflib.get_close_matches(word, list(known), n=1))


Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
Handler = Callable[[argparse.Namespace], int]


def add_command(commands: Commands, name: str, handler: Handler, summary: str) -> Parser:
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    return parser


def add_group(commands: Commands, name: str, summary: str) -> Commands:
    """A command that only holds others."""
    parser = commands.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(title="commands", metavar="COMMAND", required=True)


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except BywayError as error:
        raise argparse.ArgumentTypeError(f"{error.message}; {error.hint}") from None


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return int(text)

    return parse
