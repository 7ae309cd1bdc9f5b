"""TOML files as people save them: with any line ends, a byte-order mark, or in UTF-16."""

import codecs
import difflib
import re
import tomllib
from collections.abc import Iterable
from typing import Any

from byway.protocol.errors import BywayError


def read_toml(path: str, bytes_max: int, example: str) -> tuple[dict[str, Any], str]:
    """The tables, and the text. A missing file raises FileNotFoundError."""
    try:
        with open(path, "rb") as file:
            content = file.read(bytes_max + 1)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise BywayError(f"cannot read {path}: {error.strerror}", "fix or remove it") from None
    if len(content) > bytes_max:
        raise BywayError(f"{path} is over the limit of {bytes_max} bytes", "shorten it")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = re.sub(r"\r*\n|\r", "\n", content.decode("utf-16" if wide else "utf-8-sig"))
        return tomllib.loads(text), text
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BywayError(f"{path}: line {line} is not UTF-8", "save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        hint = f"write each key once, like {example}, with straight quotes"
        if "\N{NO-BREAK SPACE}" in text:
            hint = "it has no-break spaces, as pasted from a web page; retype them as plain ones"
        problem = str(error).replace("at end of document", f"at line {text.count(chr(10)) + 1}")
        raise BywayError(f"{path} is not valid TOML: {problem}", hint) from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    if close := difflib.get_close_matches(word.lower(), list(choices), n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(choices)}"
