"""`byway.command`: what `delegate` does, from Python."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from byway.library.context import current
from byway.library.handles import Handle
from byway.library.options import Options, Order, StrPath, read_options


@dataclass(frozen=True)
class Completed:
    """A command that succeeded. One that did not raises TaskFailed, which has the same fields."""

    stdout: bytes
    stderr: bytes
    exit_code: int = 0


def command(
    argv: Sequence[StrPath | bytes], *, stdin: bytes | str = b"", **options: Unpack[Options]
) -> Handle[Completed]:
    """Start a command. There is no shell unless you name one."""
    if isinstance(argv, str | bytes | os.PathLike) or not (argv := list(argv)):
        raise TypeError('byway.command takes a list, such as ["ls", "-l"] or ["sh", "-c", "ls -l"]')
    if strays := [word for word in argv if not isinstance(word, str | bytes | os.PathLike)]:
        raise TypeError(f"byway.command takes text, and {strays[0]!r} is none; put str() around it")
    if not isinstance(stdin, str | bytes):
        raise TypeError(f"stdin takes text or bytes, not {type(stdin).__name__}; read it first")
    words = [os.fsencode(word) for word in argv]
    content = stdin.encode() if isinstance(stdin, str) else stdin
    order = Order(read_options(options, Options), list(words))
    spec = {**order.spec, "stdin": current().store(content)}
    work = hashlib.sha256(b"\0".join([*words, content])).hexdigest()[:32]
    work += f"/{spec.get('key', '')}/{spec.get('on', '')}"
    return Handle(order, spec, work, lambda read: Completed(read("stdout"), read("stderr")))
