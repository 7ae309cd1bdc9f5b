"""Drift: where what the system believes differs from what took place. Absence is a signal.

An absence counts only on a node whose records are all here. Elsewhere it is `Unseen`, which is
never a finding.
"""

from collections.abc import Iterable

from msgspec import Struct

from byway.graph import asking, stints, transit
from byway.graph.findings import Finding, Unseen
from byway.graph.model import Graph
from byway.graph.trail import Trail

__all__ = ["Drift", "Finding", "drift", "findings"]

CHECKS = (stints.attempts, asking.diverged, asking.unread, transit.unreceived, transit.clocks)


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
