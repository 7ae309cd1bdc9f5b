"""examples/review, with each of its three tasks on a host of its own."""


def test_tasks_talk_across_hosts_and_a_rejected_change_is_rolled_back(lan, example):
    ash, *_ = lan.cluster(3, slots=1)
    review = example("review", ash)
    done = review.run()
    assert review.shows(done.stdout), done
    root, *children = ash.json("gather", "last")["tasks"]
    nodes = {task["name"]: task["node"] for task in children}
    assert (root["node"], nodes) == ("ash", {"editor": "birch", "judge": "cedar"})
    (editor,) = (task["id"] for task in children if task["name"] == "editor")
    reasons = [checkpoint["why"] for checkpoint in ash.json("byway", "history", editor)]
    assert reasons[:3] == ["as it was sent", "try workers=8", "try cache=4096"]
    assert reasons[3].startswith("before undo") and reasons[3].endswith("(try workers=8)")
