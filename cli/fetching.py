"""Writing the files that a task gave back among the user's own."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import msgspec

from byway.cli.attach import Destination
from byway.cli.terminal import remark
from byway.client.bulk import RemoteBlobs
from byway.client.session import Session
from byway.files.patch import write_patch
from byway.files.trees import read_entries
from byway.files.unpack import deliver
from byway.protocol.ids import short
from byway.protocol.queries import Verdict
from byway.protocol.trees import Entry

if TYPE_CHECKING:
    from byway.client.connection import Map

CONFLICTS_NAMED_MAX = 20


def bring_files(
    session: Session, owner: str, verdict: Verdict | Map, destination: Destination, item: str = ""
) -> bool:
    """Into a subfolder, for an item of a batch. False if something was in the way."""
    verdict = verdict if isinstance(verdict, Verdict) else msgspec.convert(verdict, Verdict)
    if not (harvest := verdict.harvest):
        return True
    kinds = {"files": harvest.files, "patch": harvest.changes}
    destination.offered.update(kind for kind, tree in kinds.items() if tree.blob)
    source, out = RemoteBlobs(session, owner), os.path.join(destination.out, item)
    if destination.patch and harvest.changes.blob:
        path = destination.patch
        if item:
            os.makedirs(out, exist_ok=True)
            path = os.path.join(out, os.path.basename(path))
        write_patch(harvest.changes, source, path)
    if not (entries := read_entries([harvest.files], source)):
        return True
    # What was sent matters only where something is already there.
    sent: list[Entry] = []
    if any(os.path.lexists(os.path.join(os.fsencode(out), entry.path)) for entry in entries):
        earlier = destination.earlier.get(verdict.report.id)
        sent = read_entries([*harvest.sent, *filter(None, [earlier])], source)
    sent_at = destination.sent_at or harvest.sent_at
    conflicts = deliver(entries, source, out, sent=sent, sent_at=sent_at)
    for conflict in conflicts[:CONFLICTS_NAMED_MAX]:
        shown = os.path.normpath(os.path.join(out, os.fsdecode(conflict)))
        remark(f"conflict: {shown} has changed here since the task was sent, and was left alone")
    if conflicts:
        remark(
            f"fetched files that were not written: {len(conflicts)}",
            f"get them with `byway fetch {short(verdict.report.id)} --out NEW_FOLDER`",
        )
    return not conflicts
