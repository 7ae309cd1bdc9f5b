"""What a sandboxed task may hand down."""

import pytest

from byway.daemon.core.lineage import child_task, item_task, with_inherited_sandbox
from byway.protocol.errors import BywayError
from byway.protocol.tasks import Batch, Spec, Task

ID = "a" * 24


def task(**options):
    return Task(ID, ID, ID, Spec([b"true"], **options))


def test_a_child_is_sandboxed_only_if_it_or_its_parent_asks():
    assert with_inherited_sandbox(Spec([b"true"]), task(sandbox=True)).sandbox
    assert not with_inherited_sandbox(Spec([b"true"], cwd=b"/srv"), task()).sandbox


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"network": True}, "--network"),
        ({"cwd": b"/srv"}, "--cwd /srv"),
        ({"secrets": ["TOKEN"]}, "--secret TOKEN"),
    ],
)
def test_a_child_gets_only_what_its_parent_has_and_only_by_asking(options, named):
    asking, having = Spec([b"true"], **options), task(sandbox=True, **options)
    with pytest.raises(BywayError, match=named):
        with_inherited_sandbox(asking, task(sandbox=True))
    assert with_inherited_sandbox(asking, having) == having.spec
    assert with_inherited_sandbox(Spec([b"true"]), having) == Spec([b"true"], sandbox=True)


def test_the_items_of_a_sandboxed_tasks_batch_are_sandboxed():
    parent = task(sandbox=True)
    template = with_inherited_sandbox(Spec([b"echo"], batch=Batch("items")), parent)
    assert item_task(child_task(parent, template, "batch", ID), b"x", "x").spec.sandbox
