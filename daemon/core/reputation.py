"""What an owner has learnt of nodes from their Results. Only hints, so a restart forgets them."""

from collections import OrderedDict
from collections.abc import Container
from dataclasses import dataclass

from byway.daemon.core.context import Context
from byway.daemon.core.rows import Try
from byway.daemon.core.slots import lane_of
from byway.protocol.tasks import State, Task

AT_ONCE_SECONDS = 2.0  # An item that fails sooner may say more about its node than about itself.
STRIKES_MAX = 3  # Such failures in a row, before a node is passed over for the batch;
STRIKES_PROVEN_MAX = 10  # or this many, once an item has succeeded there.
PASSED_OVER_SECONDS = 30.0  # Then it gets another try.
TREES_REMEMBERED_MAX = 1024


@dataclass
class Standing:
    strikes: int = 0
    proven: bool = False
    passed_over_until: float = float("-inf")


class Reputation:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._standings: dict[str, dict[str, Standing]] = {}  # By lane and node.
        self._stocks: OrderedDict[str, set[str]] = OrderedDict()  # Who has each tree.

    def judge(self, task: Task, attempt: Try) -> None:
        assert attempt.outcome and attempt.started is not None and attempt.ended is not None
        if task.spec.files:
            tree = task.spec.files[0].blob
            self._stocks[tree] = self._stocks.pop(tree, set()) | {attempt.node}
            if len(self._stocks) > TREES_REMEMBERED_MAX:
                self._stocks.popitem(last=False)
        if task.spec.item is None:
            return
        standings = self._standings.setdefault(lane_of(task), {})
        standing = standings.setdefault(attempt.node, Standing())
        if attempt.outcome.state is State.SUCCEEDED:
            standings[attempt.node] = Standing(proven=True)
        elif attempt.ended - attempt.started < AT_ONCE_SECONDS:
            standing.strikes += 1
            if standing.strikes >= (STRIKES_PROVEN_MAX if standing.proven else STRIKES_MAX):
                standing.passed_over_until = self._context.now + PASSED_OVER_SECONDS

    def forget(self, batch: Task) -> None:
        self._standings.pop(f"{batch.run}/{batch.depth + 1}", None)

    def trusted(self, lane: str, nodes: list[str]) -> list[str]:
        """If items fail at once everywhere, the fault is theirs, and no node is passed over."""
        standings, now = self._standings.get(lane, {}), self._context.now
        doubted = [node for node, standing in standings.items() if standing.passed_over_until > now]
        return [node for node in nodes if node not in doubted] or nodes

    def stocked(self, task: Task) -> Container[str]:
        """The nodes that have the task's files. Its owner always does."""
        if not task.spec.files:
            return ()
        return {task.owner, *self._stocks.get(task.spec.files[0].blob, ())}
