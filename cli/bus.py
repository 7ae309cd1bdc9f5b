"""`byway say` and `byway listen`."""

import json
import os
import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice

from byway.cli.parsing import Commands, add_command, duration, whole_number
from byway.cli.terminal import remark, write_all
from byway.client.bulk import request
from byway.client.calls import exchange, expect, find_task, on_every_node
from byway.client.session import Session, new_nonce
from byway.files.home import find_home
from byway.protocol.errors import EXIT_TIMED_OUT, BywayError
from byway.protocol.limits import SPEECH_BYTES_MAX, TEXT_CHARS_MAX
from byway.protocol.messages import Heard, Noted
from byway.protocol.queries import Done, Match, Reached, Shout
from byway.protocol.requests import Ask, Listen, Speak, TuneIn
from byway.protocol.tasks import Speech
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


def _topic(text: str) -> str:
    if not (text.isprintable() and 0 < len(text) <= TEXT_CHARS_MAX):
        raise BywayError(f"a topic has from 1 to {TEXT_CHARS_MAX} printable characters")
    return text


def say(options: Namespace) -> int:
    speech = Speech(_topic(options.topic), os.fsencode(options.text))
    if len(speech.text) > SPEECH_BYTES_MAX:
        hint = "pass larger things as a task's output or files"
        raise BywayError(f"the message is over the limit of {SPEECH_BYTES_MAX} bytes", hint)
    session = Session(find_home(), remark)
    if options.to or session.in_task:
        to = session.persist(lambda: _addressee(session, options.to)) if options.to else None
        request(session, Speak(new_nonce(), speech, to), Noted)
        return 0
    answers = on_every_node(
        session.home, lambda line, peer: exchange(line, Ask(peer.id, Shout(speech)), Reached)
    )
    if not any(reached and reached.listeners for _, reached in answers):
        remark(f"nobody is listening to {speech.topic}", "to reach a task, add --to TASK")
    return 0


def _addressee(session: Session, text: str) -> Match:
    task = find_task(session.home, text)
    return Match(task.task, task.run, find_task(session.home, task.run).owner)


def listen(options: Namespace) -> int:
    session, topic = Session(find_home(), remark), _topic(options.topic)
    due = None if options.timeout is None else time.monotonic() + options.timeout
    speeches = (_in_run if session.in_task else _outside)(session, topic, due)
    heard = 0
    for speech in islice(speeches, options.count):
        heard += 1
        text = speech.text
        if options.json:
            fields = {"topic": topic, "text": text.decode(errors="replace")}
            text = json.dumps({**fields, "from": speech.sender or None}).encode()
        elif os.isatty(1):
            text = printable(text).encode()
        write_all(1, text + b"\n")
    return 0 if heard >= (options.count or 1) else EXIT_TIMED_OUT


def _left(due: float | None) -> float | None:
    return None if due is None else max(0.0, due - time.monotonic())


def _in_run(session: Session, topic: str, due: float | None) -> Iterator[Speech]:
    """Only the run's owner says that the time is up, so that a replay stops at the same message."""
    while speech := request(session, Listen(new_nonce(), topic, _left(due)), Heard).speech:
        yield speech


def _outside(session: Session, topic: str, due: float | None) -> Iterator[Speech]:
    tuned = None

    def receive() -> Speech:
        nonlocal tuned
        if (left := _left(due)) == 0:
            raise TimeoutError
        if (connection := session.connect()) is not tuned:
            exchange(connection, TuneIn(topic), Done)
            tuned = connection
        connection.set_timeout(left)
        return expect(connection, Shout).speech

    try:
        while True:
            yield session.persist(receive)
    except TimeoutError:
        return
