"""The core's part in reconciliation: what this node believes, and journalling what differs.

Two nodes' beliefs are compared only about tasks of which neither has a message unacknowledged.
Whatever then differs is not on its way to being put right.
"""

from byway.daemon.core.context import Context
from byway.daemon.core.events import Found
from byway.daemon.core.executor import Executor
from byway.daemon.core.owner import Owner
from byway.daemon.core.rows import Phase
from byway.protocol.ids import attempt_id, content_digest
from byway.protocol.messages import Supersede
from byway.protocol.records import Discrepancy
from byway.protocol.upkeep import Belief, Compare, Comparison

BELIEFS_MAX = 10_000  # Compared with one peer at a time. The oldest go first.


def _unacknowledged(context: Context, peer: str) -> set[str]:
    letters = context.tables.outbox.open.values()
    return {letter.message.task for letter in letters if letter.peer == peer and letter.message}


def beliefs(context: Context, peer: str) -> list[Belief]:
    """The open attempts that one of the two runs for the other."""
    held = [
        Belief(task.definition.run, task.definition.id, current.number, True, task.last)
        for task in context.tables.tasks.open.values()
        if (current := task.current) and current.node == peer and task.phase is not Phase.COLLECTING
    ]
    held += [
        Belief(
            attempt.definition.run, attempt.definition.id, attempt.number, False, attempt.accepted
        )
        for attempt in context.tables.attempts.open.values()
        if attempt.definition.owner == peer and not attempt.stopping
    ]
    pending = _unacknowledged(context, peer)
    return [belief for belief in held if belief.task not in pending][:BELIEFS_MAX]


def compare(context: Context, query: Compare) -> Comparison:
    tables, pending = context.tables, _unacknowledged(context, query.asker)

    def shares(belief: Belief) -> bool:
        if belief.owned:
            return attempt_id(belief.task, belief.attempt) in tables.attempts.open
        current = task.current if (task := tables.tasks.open.get(belief.task)) else None
        return current is not None and (current.number, current.node) == (
            belief.attempt,
            query.asker,
        )

    denied = [one for one in query.beliefs if one.task not in pending and not shares(one)]
    channel = tables.channels.open.get(query.asker)
    return Comparison(denied, channel.received if channel else 0)


class Reconciling:
    def __init__(self, context: Context, owner: Owner, executor: Executor) -> None:
        self._context = context
        self._owner = owner
        self._executor = executor

    def on_found(self, event: Found) -> None:
        """Each is journalled once, however often it is found."""
        context, found, belief = self._context, event.discrepancy, event.belief
        if context.collected(found.run) or context.disk == "full":
            return
        if belief and not self._still_held(belief):
            return
        key = f"{found.task}/found/{content_digest(found.what, found.detail, found.repair)}"
        if not context.tables.counts.get(key):
            context.tables.counts.put(key, 1, run=found.run)
            context.trigger = context.write(found, event.cause)
        if belief:
            self._give_up(belief, found)

    def _still_held(self, belief: Belief) -> bool:
        tables = self._context.tables
        if belief.owned:
            task = tables.tasks.open.get(belief.task)
            return bool(task and task.current and task.last == belief.record)
        attempt = tables.attempts.open.get(attempt_id(belief.task, belief.attempt))
        return bool(attempt and not attempt.stopping)

    def _give_up(self, belief: Belief, found: Discrepancy) -> None:
        """As for a peer that stays silent, since no word of the attempt will ever come."""
        if belief.owned:
            self._owner.abandon(self._context.tables.tasks.open[belief.task], found.detail)
        else:
            order = Supersede(run=belief.run, task=belief.task, attempt=belief.attempt)
            self._executor.on_supersede(self._context.me.id, order)
