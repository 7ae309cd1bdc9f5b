"""Drift in attempts, for histories that real faults seldom produce."""

from byway.graph.drift import findings
from byway.protocol.records import Abandon


def test_an_overlap_is_found_across_an_attempt_that_never_started(story):
    task = story.begin("root", on="birch")
    story.write("ash", Abandon(**story.about(task, 1), reason="birch was unreachable"))
    story.offer(task, "cedar", 2, arrives=False)
    story.write("ash", Abandon(**story.about(task, 2), reason="cedar was unreachable"))
    story.end(story.start(task, "ash", 3), attempt=3)
    assert [one.detail for one in findings(story.graph()) if one.kind == "overlap"] == [
        "attempt 3 started on ash before attempt 1 was known to have ended on birch"
    ]
