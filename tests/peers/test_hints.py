"""Which addresses are dialled, and when."""

from byway.peers.hints import DIALS_MAX, HINT_SECONDS, HINTS_MAX, WRONG_PAUSE_SECONDS_MAX, Hints


def all_but(*nodes):
    return lambda node: node not in nodes


def dial_times(hints, answered, seconds):
    times = []
    for now in range(seconds):
        for address in hints.take_due(all_but("me"), now):
            hints.dialled(address, answered, now)
            times.append(now)
    return times


def test_only_nodes_without_a_link_are_dialled_and_once_at_a_time():
    hints = Hints([])
    for node in "me", "ash", "birch":
        hints.add("mdns", node, f"{node}:1", 0)
        hints.add("peer", node, f"{node}:1", 0)
    assert hints.take_due(all_but("me", "ash"), 0) == ["birch:1"]
    assert hints.take_due(all_but("me", "ash"), 10) == []


def test_a_configured_address_of_our_own_is_dialled_once():
    assert dial_times(Hints(["here:1"]), "me", 100) == [0]


def test_a_lost_node_is_tried_often_and_for_ever():
    hints = Hints([])
    hints.remember("ash", ["ash:1"], 0)
    times = dial_times(hints, None, 3000)
    assert times[:600] == list(range(600)) and times[-1] >= 2995


def test_a_stranger_is_tried_less_and_less():
    times = dial_times(Hints(["there:1"]), "", 600)
    assert times[-1] - times[-2] == WRONG_PAUSE_SECONDS_MAX


def test_a_hint_that_is_not_repeated_expires():
    hints = Hints([])
    hints.add("mdns", "ash", "ash:1", 0)
    assert max(dial_times(hints, None, 200)) < HINT_SECONDS


def test_a_flood_from_mdns_is_bounded_and_delays_no_other_source():
    hints = Hints([])
    hints.add("multicast", "ash", "ash:1", 0)
    for number in range(3 * HINTS_MAX):
        hints.add("mdns", f"junk{number}", f"junk:{number}", 0)
    hints.add("peer", "birch", "birch:1", 0)
    due = hints.take_due(all_but("me"), 0)
    assert len(due) == DIALS_MAX + 2 and {"ash:1", "birch:1"} <= set(due)
    kept = [n for n in range(3 * HINTS_MAX) if hints.sources(f"junk{n}", [f"junk:{n}"])]
    assert len(kept) == HINTS_MAX


def test_a_source_gets_credit_only_for_an_address_that_the_node_has():
    hints = Hints([])
    hints.add("mdns", "ash", "elsewhere:1", 0)
    hints.add("multicast", "ash", "ash:1", 0)
    assert hints.sources("ash", ["ash:1"]) == {"multicast"}
