"""What `drift` reports: a place where belief and fact differ, with the records that show it."""

from msgspec import Struct

from byway.graph.trail import Entry


class Finding(Struct, frozen=True):
    kind: str
    task: str
    node: str | None  # By name.
    detail: str
    evidence: list[str]  # Records' ids.


class Unseen(Finding, frozen=True):
    """It would be a finding, but records that are out of reach, on `node`, might explain it."""


def cite(*entries: Entry | None) -> list[str]:
    """In causal order, less those that are absent."""
    present = {entry.position: entry.id for entry in entries if entry}
    return [present[position] for position in sorted(present)]
