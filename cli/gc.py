"""`byway gc`: have this node's daemon collect finished runs now, and say what it did."""

from argparse import ArgumentTypeError, Namespace

import msgspec

from byway.cli.parsing import Commands, add_command, add_json, duration
from byway.cli.terminal import print_json
from byway.client.calls import call
from byway.files.home import find_home
from byway.protocol.errors import BywayError
from byway.protocol.requests import Ask, Setting, Whereabouts
from byway.protocol.text import format_size, parse_size, plural, printable
from byway.protocol.upkeep import Collect, Collection


def register(commands: Commands) -> None:
    parser = add_command(commands, "gc", gc, "remove this node's old finished runs and their files")
    parser.epilog = "With neither rule given, keep_for and keep_size in config.toml apply."
    parser.add_argument(
        "--older-than", type=duration, metavar="D", help="take what has been idle for this long"
    )
    parser.add_argument(
        "--keep-size", type=_size, metavar="SIZE", help="take the oldest until this much is left"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be taken")
    add_json(parser)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except BywayError as error:
        raise ArgumentTypeError("; ".join(filter(None, [error.message, error.hint]))) from None


def gc(options: Namespace) -> int:
    home = find_home()
    here = call(home, Whereabouts(), Setting)
    if here.task:
        raise BywayError("a task may not run gc", "run `byway gc` outside any task")
    order = Collect(options.older_than, options.keep_size, options.dry_run)
    done = call(home, Ask(here.node, order), Collection)
    if options.json:
        print_json(msgspec.structs.asdict(done))
    else:
        print(*map(printable, _lines(done)), sep="\n")
    return 0


def _lines(done: Collection) -> list[str]:
    counts = {
        "run": done.runs,
        "blob": done.blobs,
        "--setup folder": done.setups,
        "leftover": done.leftovers,
    }
    taken = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    took, freed = ("would take", "about ") if done.dry_run else ("took", "")
    lines = [
        f"{took} {taken or 'nothing'} on {done.node}: "
        f"{freed}{format_size(done.freed)} freed, {format_size(done.size)} left"
    ]
    if done.kept_open:
        lines.append(f"kept {plural(done.kept_open, 'run')} with open work")
    for peer, count in sorted(done.kept_for.items()):
        lines.append(f"kept {plural(count, 'run')} until {peer}, which took part, is back")
    if done.pending:
        lines.append(f"kept {format_size(done.pending)} of new blobs that a task may yet need")
    return lines
