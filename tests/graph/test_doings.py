"""Batches, checkpoints and collected runs in a gathered graph."""

import json

from byway.graph.tree import EVENTS_UNFOLDED_MAX, render_tree
from byway.protocol.messages import Mark
from byway.protocol.tasks import Batch, Checkpoint, Data


def document(story, *arguments):
    return json.loads(story.gather("--json", story.run, "--from", *arguments).stdout)


def texts(graph, **options):
    return "\n".join(render_tree(graph, **options))


def test_a_batch_shows_its_items_and_those_that_never_started(story):
    batch = story.submit("all", batch=Batch("items"))
    story.feed(batch, 0, "aba")
    story.item(batch, "a")
    assert story.graph().root.state == "running"
    assert "… 2 items not started yet\n" in texts(story.graph())
    assert "… its list has not ended\n" in texts(story.graph())
    story.feed(batch, 0, "abxx", refused=True)
    story.feed(batch, 1, "ba\x1b")
    story.feed(batch, 4, "", last=True)
    story.item(batch, "b", "failed", on="birch")
    story.settle(batch, "failed")
    found = document(story, "ash", "birch")
    assert [(t["input"], t["state"], t["batch"], t["list_whole"]) for t in found["tasks"]] == [
        (None, "failed", "items", True),
        ("a", "succeeded", None, None),
        ("b", "failed", None, None),
    ]
    assert found["tasks"][1]["submitted"]
    assert found["unstarted"] == [{"batch": batch.id, "input": i, "seen": True} for i in "a\x1b"]
    assert "└─ … 2 items never started\n" in texts(story.graph())
    assert "└─ \\x1b  [never started]\n" in texts(story.graph(), unfold=True)


def test_without_the_owner_an_item_is_not_seen_rather_than_never_started(story):
    batch = story.submit("all", batch=Batch("items"), client="birch")
    story.feed(batch, 0, "ab", client="birch", last=True)
    story.item(batch, "a", on="birch")
    story.item(batch, "b", on="ash")
    assert document(story, "birch")["unstarted"] == [
        {"batch": batch.id, "input": "b", "seen": False}
    ]
    assert "… 1 item not seen\n" in texts(story.graph("birch"))


def test_a_list_that_broke_off_is_not_whole(story):
    batch = story.submit("all", batch=Batch("items"))
    story.feed(batch, 0, "", last=True, problem="it broke off")
    story.settle(batch, "failed")
    assert "the end of its list was not seen" in texts(story.graph())


def test_checkpoints_are_shown_once_each_unless_refused(story):
    root = story.begin("root", on="birch", retries=1)
    count = EVENTS_UNFOLDED_MAX + 2
    for number in range(count + 1):
        saved = Checkpoint(f"{number}" * 24, Data(), f"why\n{number}", node="birch")
        story.ask(Mark, root, checkpoint=saved, client="birch", refused=number == count)
    found = document(story, "ash", "birch")["checkpoints"]
    assert [(saved["task"], saved["node"], saved["why"]) for saved in found] == [
        (root.id, "birch", f"why\n{number}") for number in range(count)
    ]
    tree = texts(story.graph())
    assert "… earlier checkpoints: 2\n" in tree and "checkpoint 66666666: why\\n6\n" in tree
    assert texts(story.graph(), unfold=True).count("checkpoint ") == count


def test_what_gc_took_is_a_gap_that_an_earlier_gathering_closes(story):
    story.spread()
    story.graph().save(str(story.folder / "before.db"))
    story.collect("birch")
    done = story.gather(story.run, "-o", "after.db", "--from", "ash", "birch", "cedar")
    assert done.returncode == 3 and "has taken the run's records on birch" in done.stderr
    for graph in story.graph(), story.graph("after.db", "ash"):
        assert [(gap.kind, gap.node) for gap in graph.gaps] == [("collected", "birch")]
        states = [task.state for task in graph.tasks()]
        assert sorted(states) == ["failed", "succeeded", "succeeded", "succeeded"]
    assert story.graph("ash", "birch", "cedar", "before.db").gaps == []


def test_a_run_that_gc_took_everywhere_is_not_an_unknown_one(story):
    story.leaf("root", None)
    story.collect("ash")
    done = story.gather(story.run, "--json", home="ash")
    assert done.returncode == 3
    assert [gap["kind"] for gap in json.loads(done.stdout)["gaps"]] == ["collected"]
