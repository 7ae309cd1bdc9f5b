"""One axis of time: clocks, lanes and the critical path."""

import pytest

from byway.graph.timing import Timing


@pytest.mark.parametrize("skew", [0, 600, -600])
def test_a_wrong_clock_is_shifted_so_that_no_message_goes_back_in_time(story, skew):
    story.skew["birch"] = skew
    story.spread()
    timing = Timing(story.graph())
    assert timing.shifts == ({story.ids["birch"]: -skew} if skew else {})
    assert {arrow.received - arrow.sent for arrow in timing.arrows()} == {1}
    root, middle, *leaves = timing.spans.values()
    for leaf in leaves:
        assert root.begin < middle.bars[0].begin < leaf.begin < leaf.end < middle.end < root.end


def test_an_absent_executor_is_timed_by_its_owner(story):
    story.skew["birch"] = 600
    story.spread()
    timing = Timing(story.graph("ash", "cedar"))
    assert timing.end - timing.begin < 100
    assert all(arrow.sent == arrow.received for arrow in timing.arrows() if arrow.sender == "birch")


def test_the_critical_path_skips_what_the_run_did_not_wait_for(story):
    root = story.begin("root")
    story.leaf("first", root)
    slow = story.begin("slow", root, on="birch")
    story.leaf("quick", root)
    story.leaf("inner", slow, owner="birch")
    story.end(slow, on="birch")
    detached = story.begin("detached", root)
    story.end(root)
    story.end(detached)
    timing = Timing(story.graph())
    path = timing.critical_path()
    names = [stretch.span.task.name for stretch in path]
    assert names == ["root", "first", "root", "slow", "inner", "slow", "root"]
    span = timing.spans[root.id]
    assert sum(stretch.end - stretch.begin for stretch in path) == span.end - span.begin
    assert timing.lanes == {"ash": 2, "birch": 2}
