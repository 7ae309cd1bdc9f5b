from hypothesis import given, settings
from hypothesis import strategies as st

from byway.daemon.core.queue import Queue


def served(tasks):
    queue, by_id, order = Queue(), {task.id: task for task in tasks}, []
    for task in tasks:
        queue.add(task)
    while queue.size:
        order.append(by_id[next(queue.heads())[1]])
        queue.remove(order[-1])
    assert not list(queue.heads())
    return order


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3), st.integers(1, 2))))
def test_each_task_is_served_once_deepest_first_and_alike_ones_in_order(new_task, shapes):
    tasks = [new_task(run, depth, slots=slots) for run, depth, slots in shapes]
    order = served(tasks)
    assert len(order) == len(tasks)
    for run, depth, slots in shapes:
        depths = [task.depth for task in order if task.run == run]
        assert depths == sorted(depths, reverse=True)
        alike = [t for t in tasks if (t.run, t.depth, t.spec.slots) == (run, depth, slots)]
        assert [task for task in order if task in alike] == alike


def test_runs_take_turns(new_task):
    order = served([new_task(run) for run in "aaaabbc"])
    assert "".join(task.run for task in order) == "abcabaa"


def test_waiting_roots_share_one_turn(new_task):
    order = served([*(new_task(run, depth=0) for run in "xyz"), new_task("a"), new_task("a")])
    assert "".join(task.run for task in order) == "xayaz"


def test_a_task_that_cannot_be_placed_hides_none_that_needs_something_else(new_task):
    queue, tasks = Queue(), [new_task(on="birch"), new_task(on="birch"), new_task()]
    for task in tasks:
        queue.add(task)
    assert [task for _, task in queue.heads()] == [tasks[0].id, tasks[2].id]
