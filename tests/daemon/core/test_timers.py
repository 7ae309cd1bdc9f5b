from hypothesis import given, settings
from hypothesis import strategies as st

from byway.daemon.core.timers import Timers

SETTINGS = st.lists(st.tuples(st.sampled_from("abcde"), st.none() | st.integers(0, 9)), max_size=60)


@settings(derandomize=True, deadline=None)
@given(SETTINGS, st.integers(0, 9))
def test_each_alarm_rings_once_at_its_last_setting_and_in_order(changes, now):
    timers = Timers()
    for key, due in changes:
        timers.set(print, key, due)
    last = {key: due for key, due in dict(changes).items() if due is not None}
    rung = [key for _, key in iter(lambda: timers.take_due(now), None)]
    assert sorted(rung) == sorted(key for key, due in last.items() if due <= now)
    assert [last[key] for key in rung] == sorted(last[key] for key in rung)
    later = [due for due in last.values() if due > now]
    assert timers.next_due() == min(later, default=float("inf"))


def test_alarms_that_are_due_together_ring_in_the_order_of_setting():
    timers = Timers()
    for key in "cab":
        timers.set(print, key, 1)
    assert [timers.take_due(1)[1] for _ in range(3)] == ["c", "a", "b"]


def test_an_alarm_that_is_put_off_again_and_again_leaves_no_pile():
    timers = Timers()
    timers.set(print, "first", 0)
    for due in range(1, 10_000):
        timers.set(print, "restless", due)
    assert len(timers._heap) < 100
    assert timers.take_due(0) == (print, "first")
    assert timers.next_due() == 9_999
