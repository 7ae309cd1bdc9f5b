"""The blobs that an owner has promised to keep, and which parts of one are not on its disk."""

from typing import NamedTuple

from byway.daemon.core.context import Context
from byway.daemon.outputs import decode_owned
from byway.files.blobs import Blobs, size_of
from byway.files.trees import Corrupt, files_of, pages_of, read_blobs
from byway.journal.reader import Reader
from byway.protocol.queries import Page
from byway.protocol.records import Settle, Shelf, decode_body
from byway.protocol.tasks import Data

TREE_LEVELS = 3  # A root, its pages, and their files.


class Debt(NamedTuple):
    run: str
    task: str
    data: Data
    what: str  # For people.
    record: str
    holder: str = ""  # The node that is most likely to have a copy.


def owed_inputs(context: Context, run: str | None) -> list[Debt]:
    """Of open tasks. Many share their files, and the first stands for them all."""
    debts: dict[tuple[str, Data], Debt] = {}
    for task in context.tables.tasks.open.values():
        definition = task.definition
        for data in definition.spec.blobs if run in (None, definition.run) else ():
            debt = Debt(definition.run, definition.id, data, "some of its input", task.last)
            debts.setdefault((definition.run, data), debt)
    return list(debts.values())


def owed_results(reader: Reader, page: Page) -> list[Debt]:
    """Of the tasks that were settled in this page of the journal."""
    debts = []
    for record in (record for record in page.records if record.kind == "settle"):
        settle = decode_body(record.body)
        assert isinstance(settle, Settle)
        outcome = settle.outcome
        if not (outcome.blobs and (row := reader.row(Shelf.TASKS, record.task))):
            continue
        holder = tries[-1].node if (tries := decode_owned(row).tries) else ""
        names = {outcome.files: "some of its fetched files", outcome.changes: "some of its patch"}
        for data in outcome.blobs:
            what = names.get(data, "some of its output")
            debts.append(Debt(record.run, record.task, data, what, record.id, holder))
    return debts


def lacking(blobs: Blobs, data: Data) -> list[Data]:
    """Slow for a tree, of which this gives the first level that is not whole.

    It goes by sizes, and claims nothing: `Blobs.has` would keep every blob from `gc`.
    """

    def absent(parts: list[Data]) -> list[Data]:
        return [part for part in dict.fromkeys(parts) if size_of(blobs.path(part)) != part.size]

    def contents(parts: list[Data]) -> list[bytes]:
        return [b"".join(pieces) for pieces in read_blobs(parts, blobs)]

    if (missing := absent([data])) or not data.tree:
        return missing
    try:
        pages = pages_of(contents([data])[0])
        return absent(pages) or absent([f for page in contents(pages) for f in files_of(page)])
    except Corrupt as error:
        return [error.data]
