"""`byway checkpoint`, `history` and `undo`: a folder's states, kept as trees. Git is only read.

Inside a task the folder is the task's own. Outside, it is the current one.
"""

import os
from argparse import Namespace
from collections.abc import Collection

from byway.cli.parsing import Commands, add_command, add_json
from byway.cli.terminal import print_json, remark
from byway.client.bulk import RemoteBlobs, request, send_tree
from byway.client.calls import exchange, find_task, on_every_node
from byway.client.connection import Connection
from byway.client.sending import sent_paths
from byway.client.session import Session, new_nonce
from byway.files.home import find_home
from byway.files.rollback import replaceable
from byway.files.scan import scan_folder
from byway.files.trees import Snapshot, differences, read_entries
from byway.files.unpack import restore
from byway.protocol.errors import EXIT_REFUSED, BywayError
from byway.protocol.ids import folder_id, short
from byway.protocol.limits import WHY_CHARS_MAX
from byway.protocol.messages import Noted
from byway.protocol.operating import PeerReport
from byway.protocol.queries import Checkpoints, ReadCheckpoints
from byway.protocol.readable import timestamp
from byway.protocol.requests import Ask, Save, Setting, Whereabouts
from byway.protocol.tasks import Checkpoint
from byway.protocol.text import clip, printable
from byway.protocol.trees import Kind

CHANGES_SHOWN_MAX = 20  # For each checkpoint. `--json` has them all.


def register(commands: Commands) -> None:
    parser = add_command(commands, "checkpoint", checkpoint, "record the working folder, and why")
    parser.add_argument("-m", dest="why", metavar="WHY", required=True, help="the reason")
    parser.add_argument("--force", action="store_true", help="even if it is a whole home folder")
    add_json(parser)
    parser = add_command(commands, "history", history, "list checkpoints, with what changed")
    parser.add_argument("id", metavar="ID", nargs="?", help="a task; otherwise the working folder")
    add_json(parser)
    parser = add_command(commands, "undo", undo, "put a checkpoint back in the working folder")
    parser.add_argument("id", metavar="CHECKPOINT", help="its id, the start of it, or `last`")
    parser.add_argument(
        "--force", action="store_true", help="even over other files, or in a whole home folder"
    )
    add_json(parser)


class Place:
    """The folder that these commands are about, and whose history it has."""

    def __init__(self) -> None:
        self.session = Session(find_home(), remark)
        self.setting = request(self.session, Whereabouts(), Setting)
        self.folder = self.setting.folder or os.getcwdb()
        task = self.setting.task
        self.of = task.task if task else folder_id(self.setting.node, self.folder)

    @property
    def is_private(self) -> bool:
        """Whether the folder was made for this attempt, and is thus named after it."""
        name = os.path.basename(self.folder)
        return bool(self.setting.task) and name.startswith(f"{self.of}.".encode())

    def scan(self, *, force: bool, keep: Collection[bytes] = ()) -> Snapshot:
        keep = {*keep, *sent_paths(self.session, self.setting)}
        return scan_folder(os.fsdecode(self.folder), keep=keep, force=force)

    def save(self, snapshot: Snapshot, why: str, *, by_undo: bool = False) -> str:
        saved = Checkpoint(new_nonce(), send_tree(self.session, snapshot), why, by_undo=by_undo)
        request(self.session, Save(saved.id, saved, self.folder), Noted)
        return saved.id

    def find(self, query: ReadCheckpoints) -> list[tuple[Checkpoint, RemoteBlobs]]:
        """From whichever node keeps them, with the way to their files."""

        def visit(connection: Connection, peer: PeerReport) -> list[Checkpoint]:
            found: list[Checkpoint] = []
            while True:
                asked = ReadCheckpoints(query.of, query.prefix, after=len(found))
                page = exchange(connection, Ask(peer.id, asked), Checkpoints)
                found += page.checkpoints
                if not page.more:
                    return found

        answers = self.session.persist(lambda: on_every_node(self.session.home, visit))
        found = [
            (one, RemoteBlobs(self.session, peer.id))
            for peer, kept in answers
            for one in kept or ()
        ]
        if not found and (away := [peer.name for peer, kept in answers if kept is None]):
            remark(f"not seen: the checkpoints on {', '.join(away)}")
        return found


def checkpoint(options: Namespace) -> int:
    why = os.fsencode(options.why).decode(errors="replace")
    if not 0 < len(why) <= WHY_CHARS_MAX:
        raise BywayError(f"-m takes a reason of 1 to {WHY_CHARS_MAX} characters")
    place = Place()
    _print_id(place.save(place.scan(force=options.force), why), options)
    return 0


def _print_id(saved: str, options: Namespace) -> None:
    if options.json:
        print_json({"id": saved})
    else:
        print(saved)


def history(options: Namespace) -> int:
    place = Place()
    of = find_task(place.session.home, options.id).task if options.id else place.of
    reports, before = [], None
    for one, source in place.find(ReadCheckpoints(of=of)):
        after = read_entries([one.tree], source)
        changes = [
            {"kind": change.kind, "path": change.path.decode(errors="backslashreplace")}
            for change in differences(
                read_entries(one.base, source) if before is None else before, after
            )
            if any(entry and entry.kind != Kind.FOLDER for entry in (change.before, change.after))
        ]
        before = after
        if options.json:
            facts = {
                "why": one.why,
                "time": timestamp(one.time),
                "node": one.node,
                "user": one.user,
            }
            reports.append({"id": one.id, **facts, "changes": changes})
            continue
        print(f"{short(one.id)}  {timestamp(one.time)[:19]}Z  {one.node}  {printable(one.why)}")
        for change in changes[:CHANGES_SHOWN_MAX]:
            print(f"    {change['kind']:<8}{printable(change['path'])}")
        if len(changes) > CHANGES_SHOWN_MAX:
            print(f"    and {len(changes) - CHANGES_SHOWN_MAX} more")
    if options.json:
        print_json(reports)
    elif before is None:
        remark("there are no checkpoints", "make one with `byway checkpoint -m WHY`")
    return 0


def _named(place: Place, name: str) -> tuple[Checkpoint, RemoteBlobs]:
    if (prefix := printable(name).strip().lower()) == "last":
        found = place.find(ReadCheckpoints(of=place.of))[-1:]
        missing = "this folder has no checkpoints"
    else:
        found = place.find(ReadCheckpoints(prefix=prefix)) if prefix else []
        missing = f"no checkpoint has an id that starts {name!r}"
    if not found:
        raise BywayError(missing, "see `byway history`; gc takes those that have long been unused")
    if len(found) > 1:
        raise BywayError(f"several checkpoints have an id that starts {name!r}", "give more of it")
    return found[0]


def undo(options: Namespace) -> int:
    place = Place()
    wanted, source = _named(place, options.id)
    own = wanted.of == place.of or place.is_private
    if not (own or options.force) and os.listdir(place.folder):
        raise BywayError(
            f"checkpoint {short(wanted.id)} is of another folder, and this one is not empty",
            "run this in an empty folder, or add --force to replace what is here",
        )
    entries = read_entries([wanted.tree], source)
    why = clip(f"before undo to {short(wanted.id)} ({wanted.why})", WHY_CHARS_MAX)
    # Whatever the undo would overwrite is saved first, even if it is ignored by now.
    current = place.scan(force=options.force, keep=[entry.path for entry in entries])
    current = replaceable(current, place.folder, entries, source)
    saved = place.save(current, why, by_undo=True)
    blocked = restore(entries, source, os.fsdecode(place.folder), current.entries)
    for path in blocked:
        remark(f"{printable(path)} was left alone: it changed meanwhile, or holds ignored files")
    remark(f"back at {short(wanted.id)}; `byway undo {short(saved)}` reverses this")
    _print_id(saved, options)
    return EXIT_REFUSED if blocked else 0
