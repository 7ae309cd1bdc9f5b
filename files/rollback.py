"""What an undo saves and may replace: a folder's files, less those that were ignored back then.

A checkpoint says nothing of the files that it ignored, so their absence is no order to remove them.
"""

import os

from byway.files.ignore import IGNORE_FILE, RecordedRules, Rules
from byway.files.trees import Snapshot, Source, read_blobs
from byway.protocol.trees import Entry, Kind, parent_of


def replaceable(now: Snapshot, folder: bytes, wanted: list[Entry], source: Source) -> Snapshot:
    """`now` is a scan of the folder, and `source` has the files of the `wanted` checkpoint."""
    top = os.path.realpath(folder)
    lists = [
        entry
        for entry in wanted
        if entry.kind == Kind.FILE and os.path.basename(entry.path) == IGNORE_FILE
    ]
    contents = read_blobs([entry.content for entry in lists], source)
    recorded = {
        os.path.join(top, entry.path): b"".join(pieces)
        for entry, pieces in zip(lists, contents, strict=True)
    }
    then, today = RecordedRules(top, recorded), Rules(top)
    listed = {entry.path for entry in wanted}
    spared: set[bytes] = set()
    for entry in now.entries:
        if entry.path in listed:
            continue
        path = os.path.join(top, entry.path)
        # What today's rules cover too was scanned because it is tracked or sent, as it was then.
        if parent_of(entry.path) in spared or (then.covers(path) and not today.covers(path)):
            spared.add(entry.path)
    if not spared:
        return now
    return Snapshot([entry for entry in now.entries if entry.path not in spared], {}, now)
