"""The core's part in borrowed machines: nodes that are yet to come, and a node whose time ends."""

import math

from msgspec.structs import replace

from byway.daemon.core.context import Context
from byway.daemon.core.events import Evicted, Expecting, Leased
from byway.daemon.core.executor import Executor
from byway.daemon.core.market import Market
from byway.daemon.core.owner import Owner
from byway.daemon.core.placement import Need, hopeless, suits
from byway.daemon.core.rows import Phase
from byway.protocol.messages import Ended
from byway.protocol.tasks import Member, Outcome, State, Task

_UNDER_WAY = (Phase.OFFERED, Phase.RUNNING, Phase.COLLECTING, Phase.CHECKING)


class Borrowing:
    def __init__(self, context: Context, market: Market, owner: Owner, executor: Executor) -> None:
        self._context = context
        self._market = market
        self._owner = owner
        self._executor = executor

    def on_expecting(self, event: Expecting) -> None:
        me = self._context.me
        before, me.prospects = me.prospects, event.prospects
        self._market.announce()
        self.on_prospects_changed(before, me.prospects)

    def on_prospects_changed(self, before: list[Member], after: list[Member]) -> None:
        """Tasks may have been let into the queue only for the sake of one that is gone."""
        if gone := [prospect for prospect in before if prospect not in after]:
            self._owner.refuse_stranded(list(self._context.tables.tasks.open.values()), gone)

    def on_leased(self, event: Leased) -> None:
        context = self._context
        context.stop_at, context.me.lasts = event.stop_at, context.remainder(event.stop_at)
        self._market.announce()

    def refuse_outlasting(self) -> None:
        """The queued tasks that were once short enough for a borrowed node, and are no longer."""
        context, market = self._context, self._market
        timed = [line for line, _ in market.queue.lengths() if line.need.timeout]
        if not timed:
            return
        # A node that has yet to learn its time limit says 0.
        left = {node: load.lasts for node, load in market.heard.items() if load.lasts}
        left[context.me.id] = int(context.remainder(context.stop_at) or 0)
        if not (left := {node: lasts for node, lasts in left.items() if lasts > 0}):
            return
        members = [
            replace(
                member,
                lasts=left.get(member.id, member.lasts),
                prospects=[each for each in member.prospects if not each.drained],
            )
            for member in context.members()
        ]
        for line in (line for line in timed if line.need.timeout > min(left.values())):
            tasks = [context.tables.tasks.open[task] for task in market.queue.tasks(line)]
            if tasks and (refusal := hopeless(tasks[0].definition.spec, members)):
                for task in (task for task in tasks if task.phase is Phase.QUEUED):
                    self._owner.settle(task, refusal)

    def on_evicted(self, event: Evicted) -> None:
        reason = f"{self._context.me.name} had to leave, as {event.reason}"
        outcome = Outcome(State.LOST, reason=reason, hint="`byway resume` runs it again")
        self._context.evicted = True
        self._market.announce()
        self._executor.stop_all(outcome)
        if event.at_last:
            self._owner.void(outcome)


def demand(market: Market, prospect: Member, rivals: list[Member]) -> int:
    """In slots. A task counts for the share of such a node that it keeps others from using."""

    def at_once(need: Need) -> int:
        wanted = need.slots, need.gpus, need.memory
        had = prospect.slots, prospect.gpus, prospect.memory
        return min(total // each for total, each in zip(had, wanted, strict=True) if each)

    shares = (
        length * prospect.slots / at_once(line.need)
        for line, length in market.queue.lengths()
        if suits(prospect, line.need) and not any(suits(rival, line.need) for rival in rivals)
    )
    return math.ceil(sum(shares))


def is_busy(context: Context) -> bool:
    tables = context.tables
    return bool(tables.attempts.open or tables.tasks.open or tables.tickets.open)


def owed(context: Context) -> set[str]:
    """The peers that have yet to take a message which only this node can give them."""
    letters = context.tables.outbox.open.values()
    return {each.peer for each in letters if each.message and not isinstance(each.message, Ended)}


def relies_on(context: Context, node: str) -> bool:
    """Whether that node runs, owns or counts for anything that is open here."""

    def names_it(task: Task) -> bool:
        keepers = [each.node for each in task.quotas] + [each.node for each in task.budgets]
        return node in (task.owner, task.run_owner, *keepers)

    tasks, attempts = context.tables.tasks.open.values(), context.tables.attempts.open.values()
    return (
        any(task.tries[-1].node == node for task in tasks if task.phase in _UNDER_WAY)
        or any(names_it(task.definition) for task in tasks)
        or any(names_it(attempt.definition) for attempt in attempts)
    )
