"""`byway journal`: this node's records as JSON Lines. It reads the file, so it needs no daemon."""

import json
import sys
import time
from argparse import Namespace

from byway.cli.parsing import Commands, add_command
from byway.files.home import check_readable, find_home
from byway.protocol.readable import body_as_json, timestamp
from byway.protocol.records import Record

FOLLOW_SECONDS = 0.1


def register(commands: Commands) -> None:
    parser = add_command(commands, "journal", journal, "print this node's records as JSON Lines")
    parser.add_argument("-f", "--follow", action="store_true", help="go on as more are written")
    parser.add_argument("--json", action="store_true", help="the output is JSON in any case")


def journal(options: Namespace) -> int:
    from byway.journal.reader import Reader

    check_readable(path := find_home().journal)
    reader = Reader(path)
    position = 0
    while True:
        page = reader.page(None, position)
        position, node = page.position, reader.identity()[1]
        sys.stdout.writelines(_line(record, node, page.names) for record in page.records)
        if not page.more:
            if not options.follow:
                return 0
            sys.stdout.flush()
            time.sleep(FOLLOW_SECONDS)


def _line(record: Record, node: str, names: dict[str, str]) -> str:
    fields = {
        "id": record.id,
        "node": node,
        "time": timestamp(record.time),
        "run": record.run,
        "task": record.task,
        "attempt": record.attempt or None,
        "kind": record.kind,
        "direction": record.direction,
        "peer": record.peer and names.get(record.peer, record.peer),
        "causes": record.causes,
        "body": body_as_json(record.body),
    }
    return json.dumps(fields) + "\n"
