"""The plan, as a function of the gathered run."""

import pytest

from byway.graph.resume import plan_resume
from byway.protocol.errors import BywayError
from byway.protocol.ids import content_digest, path_id, resumed_id, work_digest
from byway.protocol.messages import Plant, Recall, Remember
from byway.protocol.records import Abandon
from byway.protocol.tasks import Batch, Cell, Seed

NONCE, ORDER, OTHER_ORDER = "0" * 24, "1" * 24, "2" * 24


def plan(story, *nodes, here="ash", later=0, **options):
    return plan_resume(story.graph(*nodes), here=story.ids[here], now=story.time + later, **options)


def seeded(plan):
    return {"/".join(seed.path) + (f":{seed.cell}" if seed.cell else "") for seed in plan.seeds}


def recall(story, task, key, state=None, *, age=0.0, **fields):
    value = Cell("digest", state and story.outcome(state, **fields))
    message = Recall(**story.about(task, 1), nonce=NONCE, key=key, value=value, age=age)
    story.write(story.names[task.owner], message)


def resume(story, plan):
    """Begin the next run as its owner would, with another order's seeds lying about."""
    story.run = resumed_id(plan.run)
    for order, seeds in [(ORDER, plan.seeds), (OTHER_ORDER, [Seed(["stray"], Cell())])]:
        story.write(
            "ash", Plant(run=story.run, task=story.run, nonce=NONCE, order=order, seeds=seeds)
        )
    return story.begin("root", resumes=plan.run, order=ORDER)


def test_a_failure_reruns_itself_and_all_above_it(story):
    story.spread()
    made = plan(story)
    assert seeded(made) == {"middle/good"}
    (seed,) = made.seeds
    assert seed.value.digest == work_digest(story.define("good").spec)
    assert (seed.node, made.owner, made.spec.key) == ("cedar", story.ids["ash"], "")
    assert (made.finished, made.doubts, made.might_repeat) == (False, [], [])


def test_what_a_successful_parent_cancelled_is_not_wanted(story):
    root = story.begin("root")
    story.leaf("below", story.leaf("loser", root, "cancelled"), "cancelled")
    story.end(root)
    assert plan(story).finished


def test_redo_takes_the_subtree_and_its_cells_and_leaves_the_siblings(story):
    root = story.begin("root")
    target = story.leaf("target", root)
    story.leaf("below", target)
    story.leaf("below", story.leaf("sibling", root))
    recall(story, target, "done/step", "succeeded")
    recall(story, root, "done/step", "succeeded")
    story.end(root)
    assert seeded(plan(story, redo=[target.id[:8]])) == {"sibling", "sibling/below", ":done/step"}
    assert plan(story, redo=[root.id]).seeds == []


@pytest.mark.parametrize("text", ["", "nothing", "0" * 24])
def test_redo_of_an_unknown_task_is_refused(story, text):
    story.spread()
    with pytest.raises(BywayError, match="has no task"):
        plan(story, redo=[text])


def test_a_late_success_is_seeded(story):
    root = story.begin("root")
    child = story.begin("child", root, on="birch")
    story.write("ash", Abandon(**story.about(child, 1), reason="silence"))
    story.settle(child, "lost")
    story.end(root, "failed")
    assert plan(story).might_repeat == [f"{child.id[:8]} (child) was lost on birch"]
    story.result(child, "birch", arrives=False)
    assert [(seed.path, seed.node) for seed in plan(story).seeds] == [(["child"], "birch")]


def test_what_was_undone_is_not_seeded_and_nor_is_the_undoing(story):
    root = story.begin("root")
    story.leaf("below", story.leaf("deploy", root))
    story.leaf("kept", root)
    recall(story, root, "done/migrate", "succeeded")
    story.leaf("below", story.leaf("undo deploy", root, undoes="deploy"))
    story.leaf("undo migrate", root, undoes="migrate")
    story.leaf("undo kept", root, "failed", undoes="kept")
    story.end(root, "failed")
    assert seeded(plan(story)) == {"kept"}


def test_only_steps_that_succeeded_are_seeded(story):
    root = story.begin("root", on="birch", retries=1)
    for key, state in [("good", "succeeded"), ("bad", "failed"), ("cut", None)]:
        recall(story, root, f"begun/{key}")
        if state:
            recall(story, root, f"done/{key}", state)
    value = Cell("digest", story.outcome())
    unheard = Remember(**story.about(root, 1), nonce=NONCE, key="done/unheard", value=value)
    story.send("birch", "ash", unheard, arrives=False)
    made = plan(story)
    assert seeded(made) == {":done/good", ":done/unheard"}
    assert [line.split()[1] for line in made.might_repeat if line.startswith("step")] == ["cut"]


def test_a_timer_ages_only_by_the_clock_that_recorded_it(story):
    root = story.begin("root")
    recall(story, root, "timer/60#1", age=5)
    story.end(root, "failed")
    assert [seed.age for seed in plan(story, later=100).seeds] == [107]
    assert [seed.age for seed in plan(story, later=100, here="birch").seeds] == [7]


def test_unused_seeds_are_carried_over_and_can_be_redone_by_their_old_ids(story):
    root = story.begin("root")
    below = story.leaf("below", story.leaf("used", root))
    story.leaf("unused", root)
    story.end(root, "failed")
    first = plan(story)
    root = resume(story, first)
    (seed,) = [seed for seed in first.seeds if seed.path == ["used"]]
    story.settle(story.submit("used", root), seed=seed)
    story.end(root, "failed")
    assert plan(story).seeds == first.seeds
    assert seeded(plan(story, redo=[below.id])) == {"unused"}


def test_a_carried_seed_can_be_undone(story):
    root = story.begin("root")
    story.leaf("below", story.leaf("deploy", root))
    story.end(root, "failed")
    root = resume(story, plan(story))
    story.leaf("rollback", root, undoes="deploy")
    story.end(root, "failed")
    assert plan(story).seeds == []


def test_gaps_and_running_tasks_are_doubts(story):
    root = story.begin("root")
    child = story.begin("child", root, on="birch")
    assert plan(story).doubts == ["some of its tasks are not known to have ended"]
    made = plan(story, "ash")
    assert "birch" in made.doubts[0]
    assert f"{child.id[:8]} (child) was last seen running on birch" in made.might_repeat


def test_the_root_is_known_without_its_owner_only_if_it_was_introduced(story):
    root = story.begin("root")
    story.end(story.start(story.submit("one", root), "birch", root=root), on="birch")
    story.leaf("two", root, on="cedar")
    made = plan(story, "birch", "cedar", here="birch")
    assert (made.spec.argv, seeded(made)) == (root.spec.argv, {"one", "two"})
    with pytest.raises(BywayError, match="knows the command"):
        plan(story, "cedar", here="cedar")


def test_a_seed_whose_blob_is_gone_is_dropped_and_named_if_it_would_run(story):
    root = story.begin("root", stdin=story.blob("input"))
    big = story.begin("big", root, on="birch")
    story.end(big, on="birch", stdout=story.blob("big"))
    story.end(story.begin("covered", story.leaf("cover", root)), stdout=story.blob("covered"))
    story.end(root, "failed")
    made = plan(story)
    holders = {need.data: {story.names[node] for node in need.holders} for need in made.needs}
    assert holders[story.blob("big")] == {"ash", "birch"} and len(holders) == 3
    assert made.without({story.blob("covered").blob}).doubts == []
    less = made.without({story.blob("big").blob})
    assert seeded(less) == {"cover", "cover/covered"}
    assert less.doubts and big.id[:8] in less.might_repeat[0]
    with pytest.raises(BywayError, match="has the input"):
        made.without({story.blob("input").blob})


def test_a_batch_that_succeeded_does_not_cover_for_an_item_whose_output_is_gone(story):
    root = story.begin("root", files=[story.blob("tree")])
    batch = story.submit("all", root, batch=Batch("items"))
    item = story.item(batch, "a", stdout=story.blob("big"))
    story.settle(batch)
    story.end(root, "failed")
    made = plan(story)
    assert {need.data for need in made.needs} == {story.blob("big"), story.blob("tree")}
    assert item.id[:8] in made.without({story.blob("big").blob}).might_repeat[0]
    with pytest.raises(BywayError, match="sent files"):
        made.without({story.blob("tree").blob})


def test_a_run_that_gc_took_cannot_be_resumed(story):
    story.leaf("root", None, "failed")
    story.collect("ash")
    with pytest.raises(BywayError, match="gc` has taken run"):
        plan(story)


def bus(plan):
    speeches = {seed.cell: seed.value.speech for seed in plan.seeds if seed.value.speech}
    return [speeches[f"speech/{number}"] for number in range(len(speeches))]


def test_the_bus_is_seeded_in_order_and_readdressed_down_the_chain(story):
    root = story.begin("root")
    speaker, hearer = story.leaf("speaker", root), story.leaf("hearer", root, "failed")
    story.say(speaker, "one", client="birch")
    story.say(speaker, "refused", refused=True)
    story.say(hearer, "signal", sender="", to=hearer.id)
    story.say(speaker, "one")  # A replay.
    story.say(speaker, "two", to=hearer.id, copy=3)
    story.end(root, "failed")
    assert [speech.text for speech in bus(plan(story, redo=[speaker.id]))] == [b"signal"]
    assert [speech.text for speech in bus(plan(story, redo=[hearer.id]))] == [b"one", b"two"]
    for _ in range(2):  # The run in between asks for neither task.
        made = plan(story)
        story.end(resume(story, made), "failed")
        sender, to = (path_id(story.run, [key]) for key in ("speaker", "hearer"))
        assert [(speech.text, speech.sender, speech.to) for speech in bus(made)] == [
            (b"one", sender, ""),
            (b"signal", "", to),
            (b"two", sender, to),
        ]
        assert bus(made)[2].key == f"{content_digest('news', b'two', to)}#3"
