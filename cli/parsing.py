"""What the argparse commands share: errors in our form, examples, and their options' types."""

import argparse
from collections.abc import Callable
from typing import NoReturn, TypeAlias

from byway.cli.examples import EXAMPLES
from byway.protocol.errors import BywayError
from byway.protocol.text import parse_duration


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BywayError(message, f"see `{self.prog} --help`")

    def format_help(self) -> str:
        """The examples go past argparse, which would fill them like a paragraph."""
        lines = "".join(f"  {example}\n" for example in EXAMPLES.get(self.prog, ()))
        return super().format_help() + (f"\nexamples:\n{lines}" if lines else "")


Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
Handler = Callable[[argparse.Namespace], int]


def add_command(commands: Commands, name: str, handler: Handler, summary: str) -> Parser:
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    return parser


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
