"""Forgetting what a disk has spoilt, so that it counts as lacking and is sent again."""

from byway.files.blobs import Blobs
from byway.files.home import remove
from byway.files.trees import Corrupt, check_blobs, read_entries
from byway.protocol.tasks import Data


def discard_damage(blobs: Blobs, data: Data) -> None:
    """Slow. To have a root is to have its tree, so a root goes with any of its blobs."""
    parts = [data]
    try:
        if data.tree:
            parts = [entry.content for entry in read_entries([data], blobs)]
    except Corrupt as error:
        parts = [error.data]
    for part in parts:
        try:
            check_blobs([part], blobs)
        except Corrupt:
            remove(blobs.path(data))
            remove(blobs.path(part))
