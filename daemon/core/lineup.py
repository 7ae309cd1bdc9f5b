"""The executor's part in convoys: which Offers are lined up, and when each gets its answer."""

from collections.abc import Callable

from byway.daemon.core import rules
from byway.daemon.core.context import Context
from byway.daemon.core.convoys import kind_of_work
from byway.daemon.core.endings import Endings
from byway.daemon.core.events import Exited, Lingering, Returned, Signal, Start
from byway.daemon.core.market import Market
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Hosted
from byway.protocol.limits import BRIEF_SECONDS_MAX
from byway.protocol.messages import Accept, Decline, Offer
from byway.protocol.tasks import State


class Lineup:
    def __init__(
        self,
        context: Context,
        post: Post,
        endings: Endings,
        market: Market,
        review: Callable[[str], None],
    ) -> None:
        self._context = context
        self._post = post
        self._endings = endings
        self._market = market
        self._review = review
        self._convoys = market.convoys
        self._attempts = context.tables.attempts

    def _brief_kind(self, offer: Offer) -> str:
        """Empty unless the attempt is fit for a convoy, and nothing need be said in its Accept."""
        task, policies = offer.definition, [self._context.policy]
        if not self._convoys.is_brief(kind := kind_of_work(task)):
            return ""
        timed = offer.deadline is not None or offer.start_within is not None
        confined = any(r.then == "sandbox" for r in rules.applying(task, task.spec.policies))
        return "" if timed or offer.rejected or confined or rules.applying(task, policies) else kind

    def lead(self, offer: Offer, attempt: Hosted) -> None:
        """The attempt has a slot. If it is brief, others may be lined up behind it."""
        if kind := self._brief_kind(offer):
            self._convoys.lead(kind, attempt.id)
            attempt.unsynced_in = self._context.boot

    def follow(self, offer: Offer) -> tuple[Hosted, str] | None:
        """The attempt and the one in front of it, if there is a convoy for it."""
        context, task = self._context, offer.definition
        if not self._market.lines_up_for(task.owner):
            return None
        attempt = Hosted(task, offer.attempt, context.wall, context.trigger_id, lined_up=True)
        if not (after := self._convoys.follow(self._brief_kind(offer), attempt.id)):
            return None
        attempt.unsynced_in = context.boot
        return attempt, after

    def begin(self, key: str) -> None:
        """If the attempt was lined up, its turn has come, as has that of any in front of it."""
        for begun in self._convoys.reach(key):
            if (attempt := self._attempts.open.get(begun)) and attempt.lined_up:
                task = attempt.definition
                accept = Accept(run=task.run, task=task.id, attempt=attempt.number)
                attempt.accepted = self._post.send(task.owner, accept, attempt.accepted)
                attempt.started, attempt.lined_up = self._context.wall, False
                self._attempts.put(begun, attempt, is_open=True)
                self._market.slots.take(begun, task)

    def on_lingering(self, event: Lingering) -> None:
        if attempt := self._attempts.open.get(event.attempt):
            self.begin(attempt.id)
            self._convoys.close(attempt.id)
            self._convoys.doubt(kind_of_work(attempt.definition))
            self._market.update(attempt.definition.owner)

    def on_returned(self, event: Returned) -> None:
        if not (attempt := self._attempts.open.get(event.attempt)):
            return
        task = attempt.definition
        self._convoys.close(attempt.id)
        self._convoys.doubt(kind_of_work(task))
        if attempt.lined_up:
            self._convoys.leave(attempt.id)
            self._attempts.delete(attempt.id)
            self._endings.unwatch(task, self._review, attempt.id)
            reason = "the tasks in front of it did not prove brief"
            decline = Decline(run=task.run, task=task.id, attempt=attempt.number, reason=reason)
            self._post.send(task.owner, decline, attempt.accepted, attempt.heard)
            self._market.repeat(task.owner)
            return
        attempt.unsynced_in = ""  # It has its slot, and now runs there alone.
        self._attempts.put(attempt.id, attempt, is_open=True)
        self._context.emit(Start(task, attempt.number, attempt.deadline))
        if attempt.stopping:
            self._context.emit(Signal(attempt.id))

    def on_end(self, attempt: Hosted, event: Exited) -> None:
        """Its slot goes to the next in its convoy, before anything else can take that."""
        if follower := self._convoys.leave(attempt.id):
            self.begin(follower)
        if kind := kind_of_work(attempt.definition):
            succeeded = event.outcome.state is State.SUCCEEDED and not attempt.has_children
            if succeeded and event.seconds <= BRIEF_SECONDS_MAX:
                self._convoys.learn(kind, event.seconds)
            else:
                self._convoys.doubt(kind)
