"""`--all` and a member that dies at the worst moment, staged in the simulator's world."""

from byway.daemon.core.events import Called, PeerDown
from byway.protocol.requests import Delegate
from byway.protocol.tasks import Batch, Spec


def test_all_does_not_wait_long_for_a_member_that_never_answers_its_offer(world):
    ash, birch, _ = world.machines.values()
    node, backlog, nonce = ash.daemon.node, ash.daemon.backlog, "a" * 24
    request = Delegate(nonce, Spec([b"true"], batch=Batch("nodes")))

    def run(seconds, *events):
        backlog.add(node.handle(events, node.context.now, node.context.wall))
        for _ in range(seconds):
            backlog.add(node.handle([], node.context.now + 1, node.context.wall + 1))
        return {
            task.definition.spec.on: task.phase for task in node.context.tables.tasks.open.values()
        }

    assert run(1, Called(nonce, request, "user", None))["birch"] == "offered"
    assert "birch" in run(8, PeerDown(birch.id))
    assert "birch" not in run(3)
