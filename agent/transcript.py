"""What an agent writes to stderr as it goes: live progress, and afterwards its log."""

import os

from byway.protocol.text import clip, printable

CALL_CHARS_MAX = 400
RESULT_LINES_SHOWN = 4
LINE_CHARS_MAX = 160


class Transcript:
    """A model's words are shown, never obeyed: control characters come as escapes."""

    def __init__(self) -> None:
        self._mid_line = False

    def _write(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        while data:
            data = data[os.write(2, data) :]

    def speak(self, piece: str) -> None:
        if piece:
            self._write("\n".join(map(printable, piece.replace("\t", "    ").split("\n"))))
            self._mid_line = not piece.endswith("\n")

    def _line(self, text: str) -> None:
        self._write(("\n" if self._mid_line else "") + printable(text) + "\n")
        self._mid_line = False

    def note(self, message: str, hint: str = "") -> None:
        self._line(f"[{message}{f'; {hint}' if hint else ''}]")

    def call(self, tool: str, text: str) -> None:
        self._line(f"> {tool}: {clip(text, CALL_CHARS_MAX)}")

    def result(self, text: str, *, failed: bool) -> None:
        lines = text.splitlines()
        for line in lines[:RESULT_LINES_SHOWN]:
            self._line(f"  {'!' if failed else '|'} {clip(line, LINE_CHARS_MAX)}")
        if (more := len(lines) - RESULT_LINES_SHOWN) > 0:
            self._line(f"  | … {more:,} more lines")
