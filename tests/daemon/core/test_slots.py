from hypothesis import given, settings
from hypothesis import strategies as st

from byway.daemon.core.placement import Need, lacks
from byway.daemon.core.slots import ROOTS_AT_ONCE, SLEEPERS_MAX, Slots, lane_of
from byway.protocol.traffic import Load


def has_room(slots, task):
    return not lacks(slots.load_for(task.owner), lane_of(task), Need.of(task.spec))


def admit_waiting_parents(slots, make):
    admitted = 0
    while has_room(slots, task := make()):
        slots.take(task.id, task)
        slots.lend(task.id, True)
        admitted += 1
    return admitted


def test_a_parent_lends_its_slot_and_takes_it_back_even_if_it_is_in_use(new_task):
    slots, parent, child = Slots(1), new_task(), new_task(depth=2)
    slots.take("parent", parent)
    assert not has_room(slots, child)
    slots.lend("parent", True)
    assert has_room(slots, child)
    slots.take("child", child)
    slots.lend("parent", False)
    slots.release("child")
    assert slots.free == 0


def test_waiting_parents_fill_their_lane_and_no_other(new_task):
    slots = Slots(3)
    assert admit_waiting_parents(slots, new_task) == 6
    assert has_room(slots, new_task(depth=2)) and has_room(slots, new_task("other"))


def test_only_so_many_runs_start_on_one_node(new_task):
    runs = map(str, range(1000))
    assert admit_waiting_parents(Slots(1), lambda: new_task(next(runs), depth=0)) == ROOTS_AT_ONCE


def test_sleepers_leave_their_lane_up_to_a_limit(new_task):
    slots, admitted = Slots(1), 0
    while has_room(slots, task := new_task()):
        slots.take(task.id, task)
        slots.nap(task.id, True)
        admitted += 1
    assert admitted == SLEEPERS_MAX + 2


def test_waiting_owners_take_turns(new_task):
    slots, turns = Slots(1), []
    slots.want("ash", 1)
    slots.want("birch", 1)
    for _ in range(4):
        (owner,) = [name for name in ("ash", "birch", "cedar") if slots.load_for(name).share]
        slots.take("attempt", new_task(owner=owner))
        slots.release("attempt")
        turns.append(owner)
    assert turns == ["ash", "birch", "ash", "birch"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["seat", "lend", "nap"]), st.sampled_from("abcd"))))
def test_free_slots_are_those_that_no_working_attempt_holds(new_task, changes):
    slots, sizes, idle = Slots(4), {"a": 1, "b": 1, "c": 2, "d": 3}, {}
    for change, attempt in changes:
        if attempt not in idle:
            slots.take(attempt, new_task(slots=sizes[attempt]))
            idle[attempt] = set()
        elif change == "seat":
            slots.release(attempt)
            del idle[attempt]
        else:
            idle[attempt] ^= {change}
            getattr(slots, change)(attempt, change in idle[attempt])
        assert slots.free == max(0, 4 - sum(sizes[a] for a, why in idle.items() if not why))
    for attempt in idle:
        slots.release(attempt)
    assert slots.load_for("ash") == Load(free=4, share=4)
