import itertools
import json
import sqlite3
from contextlib import closing

import pytest

from byway.graph.document import render_json
from byway.graph.merge import merge
from byway.graph.sources import Source, open_file
from byway.graph.tree import render_tree
from byway.protocol.errors import BywayError
from byway.protocol.messages import Decline, Ended, Refuse, Submit, Supersede
from byway.protocol.records import Abandon, Request
from byway.protocol.tasks import Cell, Seed, State

NONCE = "0" * 24


def read(graph):
    """The JSON, once it is checked for what must hold of every graph."""
    document = json.loads(b"".join(render_json(graph)))
    seen, sequences = {}, {}
    for record in document["records"]:
        assert set(record["causes"]) <= set(seen)
        if record["direction"] == "in" and record["peer"]:
            twin = seen[record["causes"][0]]
            assert (twin["direction"], twin["node"]) == ("out", record["peer"])
            assert (twin["kind"], twin["peer"]) == (record["kind"], record["node"])
        life, sequence = record["id"].split("-")
        assert int(sequence) > sequences.get(life, 0)
        seen[record["id"]], sequences[life] = record, int(sequence)
    earlier = {None}
    for task in document["tasks"]:
        assert task["parent"] in earlier
        earlier.add(task["id"])
    return document


def tasks(graph):
    return {task["name"]: task for task in read(graph)["tasks"]}


def attempts(task):
    return [(attempt["number"], attempt["node"], attempt["state"]) for attempt in task["attempts"]]


def back_up(story, node, name):
    story.commit()
    source = sqlite3.connect(story.folder / node / "journal.db")
    source.execute("VACUUM INTO ?", (str(story.folder / name),))
    source.close()


def test_three_journals_give_the_tree(story):
    story.spread()
    found = tasks(story.graph())
    assert {name: (task["state"], task["node"]) for name, task in found.items()} == {
        "root": ("succeeded", "ash"),
        "middle": ("succeeded", "birch"),
        "good": ("succeeded", "cedar"),
        "bad": ("failed", "ash"),
    }
    assert found["bad"]["parent"] == found["middle"]["id"]
    assert (found["bad"]["exit_code"], found["bad"]["error"]) == (1, "no such file")


def test_the_order_of_sources_makes_no_difference(story):
    story.spread()
    orders = itertools.permutations(["ash", "birch", "cedar"])
    assert len({b"".join(render_json(story.graph(*order))) for order in orders}) == 1


def test_wrong_clocks_change_neither_order_nor_durations(story):
    story.skew |= {"birch": -600, "cedar": 600}
    story.spread()
    assert tasks(story.graph())["good"]["seconds"] == 2
    assert tasks(story.graph("ash", "birch"))["good"]["seconds"] == 2


def test_a_nodes_lives_keep_their_order_without_causes(story):
    root = story.begin("root")
    for number in range(8):
        story.restart("ash")
        story.last["ash"] = ""
        story.leaf(f"child {number}", root)
    assert list(tasks(story.graph())) == ["root", *(f"child {number}" for number in range(8))]


def test_causes_in_other_runs_are_dropped(story):
    other = story.write("ash", Request(run="f" * 24, task="f" * 24, verb="delegate", user="pat"))
    story.spread()
    document = read(story.graph())
    assert json.dumps(other) not in json.dumps(document)
    assert document["complete"]


def test_a_declined_offer_is_no_attempt_and_its_node_no_gap(story):
    root = story.submit("root")
    story.offer(root, "cedar")
    story.send("cedar", "ash", Decline(**story.about(root, 1), reason="no room"))
    story.end(story.start(root, "birch"), on="birch")
    story.send("ash", "cedar", Ended(**story.about(root), state=State.SUCCEEDED, reason="done"))
    graph = story.graph("ash", "birch")
    assert attempts(tasks(graph)["root"]) == [(1, "birch", "succeeded")]
    assert graph.gaps == []


def test_an_unanswered_offer_is_a_gap_and_once_abandoned_an_attempt(story):
    root = story.submit("root")
    story.offer(root, "birch", arrives=False)
    assert story.graph("ash").unreached == ["birch"]
    story.write("ash", Abandon(**story.about(root, 1), reason="birch was silent"))
    story.settle(root, "lost")
    assert attempts(tasks(story.graph("ash"))["root"]) == [(1, "birch", "lost")]


def test_a_late_result_is_shown_and_changes_nothing(story):
    root = story.begin("root", on="birch", retries=1)
    story.write("ash", Abandon(**story.about(root, 1), reason="birch was silent"))
    story.end(story.start(root, "cedar", 2), "failed", on="cedar", attempt=2)
    story.result(root, "birch")
    story.send("ash", "birch", Supersede(**story.about(root, 1)))
    task = tasks(story.graph())["root"]
    assert (task["state"], task["node"]) == ("failed", "cedar")
    assert attempts(task) == [(1, "birch", "lost"), (2, "cedar", "failed")]
    assert [attempt["late"] for attempt in task["attempts"]] == ["succeeded", None]


def test_the_owner_decides_when_a_task_is_over(story):
    root = story.begin("root", on="birch", retries=1)
    story.result(root, "birch", "failed")
    assert tasks(story.graph())["root"]["state"] == "queued"
    story.result(story.start(root, "birch", 2), "birch", attempt=2, arrives=False)
    assert tasks(story.graph())["root"]["state"] == "running"
    assert tasks(story.graph("birch"))["root"]["state"] == "succeeded"


def test_a_refused_request_defines_nothing(story):
    root = story.begin("root")
    for key in ("never", "later"):
        task = story.define(key, root, name="refused")
        story.send("birch", "ash", Submit(**story.about(task), nonce=NONCE, definition=task))
        story.send("ash", "birch", Refuse(**story.about(task), nonce=NONCE, reason="no"))
    story.settle(story.submit("later", root), "cancelled")
    story.submit("later", root, name="replayed")
    found = tasks(story.graph())
    assert list(found) == ["root", "later"]
    assert (found["later"]["state"], found["later"]["attempts"]) == ("cancelled", [])


def test_a_reused_task_is_shown_where_it_ran(story):
    root = story.begin("root")
    story.settle(story.submit("old", root), seed=Seed(["old"], Cell(), origin=NONCE, node="elm"))
    task = tasks(story.graph())["old"]
    assert (task["node"], task["reused"], task["attempts"]) == ("elm", NONCE, [])


def test_a_down_nodes_side_is_inferred_and_follows_what_it_answers(story):
    story.spread()
    document = read(story.graph("ash", "cedar"))
    assert (document["complete"], document["unreached"]) == (False, ["birch"])
    states = {task["name"]: task["state"] for task in document["tasks"]}
    assert states == {
        "root": "succeeded",
        "middle": "succeeded",
        "good": "succeeded",
        "bad": "failed",
    }
    records = document["records"]
    assert [record["node"] == "birch" for record in records] == [r["inferred"] for r in records]
    middle = next(task["id"] for task in document["tasks"] if task["name"] == "middle")
    steps = [(r["node"], r["kind"]) for r in records if r["task"] == middle]
    assert steps.index(("ash", "offer")) < steps.index(("birch", "accept"))


def test_ancestors_that_nobody_saw_are_marked(story):
    root = story.begin("root")
    middle = story.begin("middle", root)
    story.start(story.submit("leaf", middle), "birch", root=root)
    found = read(story.graph("birch"))["tasks"]
    assert [(task["name"], task["seen"]) for task in found] == [
        ("root", False),
        ("", False),
        ("leaf", True),
    ]


def test_an_old_copy_of_a_journal_is_a_gap_until_a_later_one_is_added(story):
    root = story.begin("root", on="birch")
    back_up(story, "birch", "old.db")
    story.end(root, on="birch")
    document = read(story.graph("ash", "old.db"))
    assert [(gap["kind"], gap["node"]) for gap in document["gaps"]] == [("missing", "birch")]
    assert read(story.graph("ash", "old.db", "birch")) == read(story.graph("ash", "birch"))


def test_a_gathered_file_merges_again_without_loss(story):
    story.spread()
    story.graph("ash", "cedar").save(str(story.folder / "part.db"))
    assert read(story.graph("part.db")) == read(story.graph("ash", "cedar"))
    assert read(story.graph("birch", "part.db")) == read(story.graph())


class Busy(Source):
    """A journal whose run goes on each time it has been read."""

    def __init__(self, story, node, *afterwards):
        super().__init__()
        self._story, self._afterwards = story, list(afterwards)
        self._file = open_file(str(story.folder / node))

    def read(self, run, sink):
        self._story.commit()
        self._file.read(run, sink)
        self.reached, self.collected = self._file.reached, self._file.collected
        self.read_at = self._file.read_at
        if self._afterwards:
            self._afterwards.pop(0)()


def test_a_cause_written_while_the_first_round_is_read_comes_in_the_second(story):
    root = story.submit("root")
    sources = [Busy(story, "ash", lambda: story.start(root, "birch")), Busy(story, "birch")]
    graph = merge(story.run, sources)
    assert (tasks(graph)["root"]["state"], graph.gaps) == ("running", [])


def test_what_outruns_its_cause_in_the_second_round_is_trimmed_with_its_effects(story):
    root = story.submit("root")

    def go_on():
        story.leaf("child", story.start(root, "birch"), on="cedar", owner="birch")

    sources = [Busy(story, "ash", lambda: None, go_on), Busy(story, "birch"), Busy(story, "cedar")]
    document = read(merge(story.run, sources))
    assert document["complete"]
    assert {record["node"] for record in document["records"]} == {"ash"}
    assert [task["state"] for task in document["tasks"]] == ["queued"]


def test_causes_that_form_a_circle_are_an_error(story):
    story.spread()
    journal = sqlite3.connect(story.folder / "ash" / "journal.db", isolation_level=None)
    journal.execute("UPDATE records SET causes = ? WHERE position = 1", (story.last["birch"],))
    journal.close()
    with pytest.raises(BywayError, match="circle"):
        story.graph()


def test_a_run_of_many_pages_is_read_whole(story):
    root = story.begin("root")
    for number in range(1500):
        story.leaf(str(number), root, on="birch")
    assert len(tasks(story.graph())) == len(tasks(story.graph("ash"))) == 1501


def test_a_tree_needs_no_routine_records(story):
    story.spread()
    whole = story.graph()
    sources = [open_file(str(story.folder / node.name)) for node in whole.nodes]
    lean = merge(whole.run, sources, routine=False)
    assert list(render_tree(lean, unfold=True)) == list(render_tree(whole, unfold=True))
    assert not list(lean.records("offer"))


@pytest.mark.parametrize(("item", "shown"), [("é".encode(), "é"), (b"\xff", {"base64": "/w=="})])
def test_bytes_in_a_saved_body_are_text_if_they_can_be(story, item, shown):
    story.submit("root", item=item)
    story.graph().save(path := str(story.folder / "run.db"))
    with closing(sqlite3.connect(path)) as saved:
        (body,) = saved.execute("SELECT body FROM records WHERE kind = 'submit'").fetchone()
    assert json.loads(body)["definition"]["spec"]["item"] == shown
