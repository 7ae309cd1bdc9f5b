"""Bringing a task's files to where the command line said, and naming any conflicts."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import msgspec

from byway.cli.attach import Destination
from byway.cli.terminal import remark
from byway.client.fetching import write_harvest
from byway.client.session import Session
from byway.files.destination import Unwritable, writing_in
from byway.protocol.ids import short
from byway.protocol.queries import Verdict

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
    out, patch = os.path.join(destination.out, item), destination.patch
    if earlier := destination.earlier.get(verdict.report.id):
        harvest = msgspec.structs.replace(harvest, sent=[*harvest.sent, earlier])
    again = f"byway fetch {short(verdict.report.id)} --out NEW_FOLDER"
    try:
        if item and patch and harvest.changes.blob:
            with writing_in(out):
                patch = os.path.join(out, os.path.basename(patch))
        conflicts = write_harvest(
            session, owner, harvest, out=out, patch=patch, sent_at=destination.sent_at
        )
    except Unwritable as error:
        again += " --patch NEW_FILE" if patch else ""
        remark(error.message, f"the task need not run again: use `{again}`")
        return False
    for path in conflicts[:CONFLICTS_NAMED_MAX]:
        remark(f"conflict: {path} has changed here since the task was sent, and was left alone")
    if conflicts:
        remark(
            f"fetched files that were not written: {len(conflicts)}",
            f"get them with `{again}`",
        )
    return not conflicts
