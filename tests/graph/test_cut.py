"""Gathering from real daemons while they are at work."""


def test_a_running_run_never_shows_an_effect_without_its_cause(lan):
    ash, birch = lan.cluster(2)
    loop = f"until test -e {lan.shared}/enough; do delegate --on birch -- true; done"
    run = ash.detach("--on", "ash", "--", "sh", "-c", f"({loop}) & ({loop}); wait")
    sizes = set()
    while len(sizes) < 5:
        graph = birch.json("gather", run)
        seen = set()
        for record in graph["records"]:
            assert not record["inferred"] and seen.issuperset(record["causes"])
            assert record["causes"] or record["direction"] != "in" or not record["peer"]
            seen.add(record["id"])
        sizes.add(len(seen))
    (lan.shared / "enough").touch()
    ash.byway("wait", run)
    assert seen <= {record["id"] for record in ash.json("gather", run)["records"]}
