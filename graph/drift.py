"""Drift: where what the system believes differs from what took place. Absence is a signal.

An absence counts only on a node whose records are all here. Elsewhere it is `Unseen`, which is
never a finding.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from byway.graph import asking, stints, transit
from byway.graph.expectations import own_expectations
from byway.graph.findings import Finding, Unseen
from byway.graph.model import Graph
from byway.graph.trail import Trail

__all__ = ["Drift", "Finding", "drift", "findings"]


def reconciled(trail: Trail) -> Iterator[Finding]:
    """What daemons found when they held their journals against the facts."""
    for entry in trail.entries.values():
        if entry.kind == "discrepancy":
            found, node = entry.body, trail.names[entry.node]
            detail = found.detail + (f"; repaired: {found.repair}" if found.repair else "")
            yield Finding(found.what, entry.task, node, detail, [*entry.causes, entry.id])


CHECKS = (
    stints.attempts,
    asking.diverged,
    asking.unread,
    transit.unreceived,
    transit.clocks,
    own_expectations,
    reconciled,
)


class Drift(Struct):
    findings: list[Finding]
    not_seen: list[Finding]


def findings(graph: Graph) -> list[Finding]:
    return drift(Trail(graph)).findings


def drift(trail: Trail, more: Iterable[Finding] = ()) -> Drift:
    """With `more` from other checks, and all in the order of their tasks."""
    places = {task: place for place, task in enumerate(trail.tasks)}
    found = [*(finding for check in CHECKS for finding in check(trail)), *more]
    found.sort(key=lambda finding: places.get(finding.task, len(places)))
    return Drift(
        [finding for finding in found if not isinstance(finding, Unseen)],
        [finding for finding in found if isinstance(finding, Unseen)],
    )
