"""`byway say` and `byway listen`."""

import json
import os
import time
from argparse import Namespace
from itertools import islice

from byway.cli.parsing import Commands, add_command, duration, whole_number
from byway.cli.terminal import remark, write_all
from byway.client import bus
from byway.client.session import Session
from byway.files.home import find_home
from byway.protocol.errors import EXIT_TIMED_OUT
from byway.protocol.text import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "say", say, "send a message to a topic's listeners")
    parser.add_argument("topic", metavar="TOPIC")
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--to", metavar="TASK", help="only to this task, in whichever run")
    parser = add_command(commands, "listen", listen, "print a topic's messages, one to a line")
    parser.add_argument("topic", metavar="TOPIC")
    parser.add_argument(
        "--count", type=whole_number(1, 1 << 30), metavar="N", help="end after this many"
    )
    parser.add_argument(
        "--timeout",
        type=duration,
        metavar="D",
        help="end after this long; exit 124 with fewer than --count messages, or with none",
    )
    parser.add_argument("--json", action="store_true", help="print JSON Lines, with each sender")


def say(options: Namespace) -> int:
    session = Session(find_home(), remark)
    if not bus.say(session, options.topic, os.fsencode(options.text), options.to, None):
        remark(f"nobody is listening to {options.topic}", "to reach a task, add --to TASK")
    return 0


def listen(options: Namespace) -> int:
    due = None if options.timeout is None else time.monotonic() + options.timeout
    speeches = bus.listen(Session(find_home(), remark), options.topic, due, None)
    heard = 0
    for speech in islice(speeches, options.count):
        heard += 1
        text = speech["text"]
        if options.json:
            fields = {"topic": options.topic, "text": text.decode(errors="replace")}
            text = json.dumps({**fields, "from": speech.get("sender")}).encode()
        elif os.isatty(1):
            text = printable(text).encode()
        write_all(1, text + b"\n")
    return 0 if heard >= (options.count or 1) else EXIT_TIMED_OUT
