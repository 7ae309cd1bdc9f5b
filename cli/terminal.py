"""How every program speaks and ends: data on stdout, remarks on stderr, no tracebacks for
a user's mistakes. `delegate` loads this, so it imports little."""

from __future__ import annotations

import os
import sys

from byway.protocol.errors import EXIT_REFUSED, EXIT_SIGNAL_BASE, BywayError
from byway.protocol.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

EXIT_INTERRUPTED = EXIT_SIGNAL_BASE + 2
EXIT_BROKEN_PIPE = EXIT_SIGNAL_BASE + 13


def remark(message: str, hint: str = "") -> None:
    program = os.path.basename(sys.argv[0])
    text = f"{program if program in ('delegate', 'gather') else 'byway'}: {printable(message)}\n"
    if hint:
        text += f"hint: {printable(hint)}\n"
    try:
        os.write(2, text.encode())
    except OSError:
        pass  # With stderr gone there is nobody left to tell.


def use_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def on_one_terminal() -> bool:
    """Whether a person sees stdout and stderr together."""
    return os.isatty(1) and os.isatty(2) and os.path.sameopenfile(1, 2)


def print_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2))


def print_table(rows: list[list[str]]) -> None:
    """The first row is the heading."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def run_program(program: Callable[[], int]) -> NoReturn:
    try:
        status = program()
        if sys.stdout:
            sys.stdout.flush()
    except BywayError as error:
        remark(error.message, error.hint)
        status = EXIT_REFUSED
    except BrokenPipeError:
        status = EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    except OSError as error:
        remark(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        status = EXIT_REFUSED
    os._exit(status)  # Tearing the interpreter down would take a third of `delegate`'s time.


def write_all(descriptor: int, content: bytes) -> None:
    """Unbuffered, and also to a descriptor that another program has made non-blocking."""
    view = memoryview(content)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            import select

            select.select([], [descriptor], [])
