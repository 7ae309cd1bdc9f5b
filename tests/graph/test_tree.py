import sys

from byway.graph.tree import CHILDREN_UNFOLDED_MAX, render_tree
from byway.protocol.limits import DEPTH_MAX
from byway.protocol.records import Abandon


def lines(story, **options):
    """Without the ids."""
    return [line[10:] for line in render_tree(story.graph(), **options)][:-1]


def test_a_line_has_state_node_duration_name_and_error(story):
    story.spread()
    assert lines(story) == [
        "succeeded  ash    31s  root",
        "succeeded  birch  22s  └─ middle",
        "succeeded  cedar   2s     ├─ good",
        "failed     ash     2s     └─ bad  [exit 1: no such file]",
    ]
    assert [*render_tree(story.graph())][-1] == f"run {story.run}: 4 tasks (3 succeeded, 1 failed)"


def test_several_attempts_get_a_line_each(story):
    root = story.begin("root", on="birch", retries=1)
    story.write("ash", Abandon(**story.about(root, 1), reason="birch was silent"))
    story.result(root, "birch")
    story.end(story.start(root, "cedar", 2), on="cedar", attempt=2)
    assert lines(story) == [
        "succeeded  cedar  2s  root",
        "lost       birch  3s     attempt 1  [birch was silent]; late result: succeeded",
        "succeeded  cedar  2s     attempt 2",
    ]


def test_a_fold_shows_the_few_that_went_wrong(story):
    root = story.begin("root")
    for number in range(100):
        child = story.leaf(f"child {number}", root, "failed" if number == 70 else "succeeded")
        if number == 90:
            story.leaf("deep", child, "timed_out")
    folded = "\n".join(lines(story))
    assert "child 70" in folded and "deep" in folded
    assert folded.endswith("└─ … 95 more: 95 succeeded")
    assert len(lines(story, unfold=True)) == 102


def test_a_fold_counts_the_failures_that_it_has_no_room_for(story):
    root = story.begin("root")
    for number in range(CHILDREN_UNFOLDED_MAX + 2):
        story.leaf("deep", story.leaf(f"child {number}", root), "failed")
    assert lines(story)[-1].endswith("… 2 more: 2 succeeded; below them 2 failed")


def test_the_deepest_tree_needs_no_deep_stack(story):
    task = None
    for level in range(DEPTH_MAX):
        task = story.begin(f"level {level}", task)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200)
    try:
        assert len(lines(story)) == DEPTH_MAX
    finally:
        sys.setrecursionlimit(limit)


def test_control_characters_never_reach_the_terminal(story):
    root = story.begin("root", name="a\x1b[2J\x9b\x7f\nb", argv=[b"\xff\x07"])
    story.end(root, "failed", error="\x1b]0;title\x07")
    for arguments in ([], ["--json"]):
        output = story.gather(story.run, *arguments, home="ash").stdout
        assert "2J" in output and output.replace("\n", "").isprintable()


def test_only_states_are_coloured(story):
    story.spread()
    assert lines(story, colour=True)[-1].startswith("\x1b[31mfailed   \x1b[0m  ash")
