"""Nothing outlives its task.

Every task carries its ancestors, so any node that learns that one has ended can stop its own part
of the tree without the nodes in between. The news goes to every live peer. Those that missed it
find out by asking.
"""

from collections.abc import Callable
from typing import NamedTuple

from byway.daemon.core.context import Context
from byway.daemon.core.events import Transmit
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Ending
from byway.protocol.ids import short
from byway.protocol.messages import Ended
from byway.protocol.tasks import Outcome, State, Task
from byway.protocol.traffic import Asking

ASKING_IDS_MAX = 10_000  # In one frame.

Review = Callable[[str], None]


class Fate(NamedTuple):
    """When and why a task must stop."""

    at: float
    outcome: Outcome
    ending: Ending


class Endings:
    def __init__(self, context: Context, post: Post) -> None:
        self._context = context
        self._post = post
        self._table = context.tables.endings
        self._below: dict[str, dict[tuple[Review, str], None]] = {}
        self._itself: dict[str, dict[tuple[Review, str], None]] = {}

    def watch(self, task: Task, review: Review, key: str) -> None:
        """Call `review(key)` whenever the task's fate may have changed."""
        self._itself.setdefault(task.id, {})[review, key] = None
        for ancestor in task.ancestors:
            self._below.setdefault(ancestor.task, {})[review, key] = None

    def unwatch(self, task: Task, review: Review, key: str) -> None:
        entries = [(self._itself, task.id), *((self._below, a.task) for a in task.ancestors)]
        for index, task_id in entries:
            del index[task_id][review, key]
            if not index[task_id]:
                del index[task_id]

    def has_work_below(self, task: str) -> bool:
        return task in self._below

    def fate(self, task: Task) -> Fate | None:
        fates = []
        if (own := self._table.get(task.id)) and not own.message.by_itself:
            outcome = Outcome(own.message.state, reason=own.message.reason)
            fates.append(Fate(own.learned_at, outcome, own))
        detached, reprieve = False, 0.0
        for ancestor in reversed(task.ancestors):
            detached |= ancestor.detached
            reprieve_below, reprieve = reprieve, max(reprieve, ancestor.reprieve)
            ending = self._table.get(ancestor.task)
            if ending is None or (ending.message.by_itself and detached):
                continue
            # A parent that ended by itself has no grace period left to lend to its own undo.
            delay = reprieve_below if ending.message.by_itself else reprieve
            reason = f"task {short(ancestor.task)} above it ended: {ending.message.reason}"
            outcome = Outcome(State.CANCELLED, reason=reason)
            fates.append(Fate(ending.learned_at + delay, outcome, ending))
        return min(fates, key=lambda fate: fate.at, default=None)

    def conclude(self, task: Task, outcome: Outcome, *, had_children: bool, cause: str) -> None:
        """On the node that owns the task's children: it is over, so stop any that are left."""
        ended = ended_as(task, outcome)
        if task.id in self._below or (had_children and not ended.by_itself):
            self.announce(ended, cause)

    def announce(self, ended: Ended, *causes: str) -> None:
        if self._is_news(ended):
            ending = self._keep(ended, self._context.write(ended, *causes).id, self._context.me.id)
            for peer in self._context.alive:
                self.tell(peer, ending)

    def announce_stop(self, task: Task, fate: Fate) -> None:
        """A task that is stopped takes its detached children along, and only it can tell them."""
        if fate.ending.message.by_itself:
            self.announce(ended_as(task, fate.outcome), fate.ending.record)

    def on_ended(self, sender: str, ended: Ended) -> None:
        if self._is_news(ended):
            trigger = self._context.trigger or self._context.write(ended)
            self._keep(ended, trigger.id, sender)

    def _is_news(self, ended: Ended) -> bool:
        known = self._table.get(ended.task)
        return known is None or (known.message.by_itself and not ended.by_itself)

    def _keep(self, ended: Ended, record: str, source: str) -> Ending:
        ending = Ending(ended, record, self._context.now, told=[self._post.channel_name(source)])
        self._table.put(ended.task, ending)
        for index in (self._itself, self._below):
            for review, key in index.get(ended.task, ()):
                self._context.timers.set(review, key, self._context.now)
        return ending

    def tell(self, node: str, ending: Ending) -> None:
        """See that the node hears of this before anything else that we send it from now on."""
        channel = self._post.channel_name(node)
        if node != self._context.me.id and channel not in ending.told:
            ending.told.append(channel)
            self._table.put(ending.message.task, ending)
            self._post.send(node, ending.message, ending.record)

    def tell_of(self, task: str, node: str) -> None:
        if ending := self._table.get(task):
            self.tell(node, ending)

    def ask(self, peer: str) -> None:
        hosted = (attempt.definition.id for attempt in self._context.tables.attempts.open.values())
        tasks = list(dict.fromkeys([*self._below, *hosted]))
        for start in range(0, len(tasks), ASKING_IDS_MAX):
            self._context.emit(Transmit(peer, Asking(tasks[start : start + ASKING_IDS_MAX])))

    def on_asking(self, peer: str, asking: Asking) -> None:
        for task in asking.tasks:
            self.tell_of(task, peer)


def ended_as(task: Task, outcome: Outcome) -> Ended:
    reason = outcome.reason or f"it {outcome.state}"
    return Ended(run=task.run, task=task.id, state=outcome.state, reason=reason)
