"""Writing the files that a task gave back among the user's own."""

import os

from byway.client.bulk import RemoteBlobs
from byway.client.session import Session
from byway.files.patch import write_patch
from byway.files.trees import read_entries
from byway.files.unpack import deliver
from byway.protocol.queries import Harvest
from byway.protocol.trees import Entry


def write_harvest(
    session: Session, owner: str, harvest: Harvest, *, out: str, patch: str, sent_at: float
) -> list[str]:
    """Gives the paths that were left alone, since they have changed here."""
    source = RemoteBlobs(session, owner)
    if patch and harvest.changes.blob:
        write_patch(harvest.changes, source, patch, ".")
    if not (entries := read_entries([harvest.files], source)):
        return []
    # What was sent matters only where something is already there.
    sent: list[Entry] = []
    if any(os.path.lexists(os.path.join(os.fsencode(out), entry.path)) for entry in entries):
        sent = read_entries(harvest.sent, source)
    # A replay has made its files anew since the first request. Anyone else who repeats a key has
    # been editing theirs.
    if not (sent_at and session.in_task):
        sent_at = min(filter(None, (sent_at, harvest.sent_at)), default=0.0)
    conflicts = deliver(entries, source, out, sent=sent, sent_at=sent_at)
    return [os.path.normpath(os.path.join(out, os.fsdecode(path))) for path in conflicts]
