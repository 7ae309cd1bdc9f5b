"""The executor's half of a task: take or decline an Offer, stop the attempt, report its Result."""

from collections.abc import Sequence

from msgspec.structs import replace

from byway.daemon.core import rules
from byway.daemon.core.context import Context
from byway.daemon.core.convoys import kind_of_work
from byway.daemon.core.endings import Endings, ended_as
from byway.daemon.core.events import Exited, Overdue, Retire, Signal, Start
from byway.daemon.core.lineup import Lineup
from byway.daemon.core.market import Market
from byway.daemon.core.placement import SLOTS, Need, lacks, outlasts, suits
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Hosted
from byway.daemon.core.slots import lane_of
from byway.protocol.ids import attempt_id
from byway.protocol.messages import Accept, Decline, Finish, Offer, Result, Supersede
from byway.protocol.policy import Rule
from byway.protocol.records import Stop
from byway.protocol.tasks import Outcome, State, Task


class Executor:
    def __init__(self, context: Context, post: Post, endings: Endings, market: Market) -> None:
        self._context = context
        self._post = post
        self._endings = endings
        self._market = market
        self.lineup = Lineup(context, post, endings, market, self.review)
        self._attempts = context.tables.attempts

    def recover(self) -> None:
        for attempt in self._attempts.open.values():
            self._start(attempt, recovered=True)
            if attempt.unfinished_children:
                self._market.slots.lend(attempt.id, True)
            if attempt.stopping:
                self._context.emit(Signal(attempt.id))
            self._context.timers.set(self.review, attempt.id, self._context.now)

    def void(self, outcome: Outcome) -> None:
        """Close every attempt without a word: the owners learn of it from our new epoch."""
        for attempt in list(self._attempts.open.values()):
            attempt.outcome = outcome
            self._attempts.put(attempt.id, attempt)

    def on_offer(self, owner: str, offer: Offer) -> None:
        context, task = self._context, offer.definition
        if offer.root:
            context.tables.roots.put(task.run, offer.root)
        # An owner too old to read `Load.lasts` would offer it again at once.
        if not self._outlasted_by(owner, task):
            self._market.repeat(owner)
        # Only an owner that was restored from a backup offers an attempt for a second time.
        earlier = self._attempts.get(attempt_id(task.id, offer.attempt))
        if earlier:
            self._on_second_offer(owner, offer, earlier)
        elif collected := context.collected(task.run):
            self._decline(offer, collected, final=True)
        elif objection := self._objection(owner, offer):
            self._decline(offer, objection)
        elif not (lacking := self._lacking(owner, task)):
            self._take(offer)
        elif lacking == SLOTS and (place := self.lineup.follow(offer)):
            self._host(*place)
        else:
            self._decline(offer, f"it must wait for {lacking}")

    def _decline(
        self, offer: Offer, reason: str, *, final: bool = False, rules: Sequence[Rule] = ()
    ) -> None:
        self._market.convoys.doubt(kind_of_work(offer.definition))  # Or it comes again at once.
        decline = Decline(run=offer.run, task=offer.task, attempt=offer.attempt, reason=reason)
        self._post.send(offer.definition.owner, replace(decline, final=final, rules=list(rules)))

    def _take(self, offer: Offer) -> None:
        context = self._context
        accept = Accept(run=offer.run, task=offer.task, attempt=offer.attempt)
        if objecting := self._apply_policy(offer, accept):
            self._decline(offer, "policy", rules=objecting)
            return
        task = _as_it_runs(offer, accept)
        attempt = Hosted(task, offer.attempt, context.wall, self._post.send(task.owner, accept))
        attempt.deadline = context.after(offer.deadline)
        attempt.gpus = self._market.slots.pick_gpus(task)
        self.lineup.lead(offer, attempt)
        self._host(attempt)

    def _host(self, attempt: Hosted, after: str = "") -> None:
        self._attempts.put(attempt.id, attempt, is_open=True)
        self._start(attempt, after=after)
        self.review(attempt.id)

    def _on_second_offer(self, owner: str, offer: Offer, earlier: Hosted) -> None:
        task = offer.definition
        if earlier.lined_up and not earlier.outcome and earlier.definition.owner == owner:
            return  # One answer will serve for both.
        record = self._post.send(owner, Accept(run=task.run, task=task.id, attempt=offer.attempt))
        if earlier.definition.owner != owner:
            # Its parent has run again on another node, which would never get the first Result.
            lost = Outcome(State.LOST, reason="it began before a node was restored from a backup")
            outcome = earlier.outcome or lost
            result = Result(run=task.run, task=task.id, attempt=offer.attempt, outcome=outcome)
            self._post.send(owner, result, record)
        else:
            self._report(earlier)

    def _apply_policy(self, offer: Offer, accept: Accept) -> list[Rule]:
        """Gives the rules that stand in its way. What the others demand goes in the Accept."""
        task = offer.definition
        own = rules.applying(task, [self._context.policy])
        confined = any(r.then == "sandbox" for r in own + rules.applying(task, task.spec.policies))
        if confined and task.spec.cwd:
            own.insert(0, rules.UNSANDBOXABLE)
        rules.journal(self._context, task, own, offer.approved)
        if own and own[0].then == "deny":
            return own[:1]
        accept.checks = [rule for rule in own if rule.then == "check"]
        accept.sandboxed = confined or task.spec.sandbox
        return [rule for rule in own if rule.then == "ask" and rule.id not in offer.approved]

    def _objection(self, owner: str, offer: Offer) -> str:
        task = offer.definition
        if (fate := self._endings.fate(task)) and fate.at <= self._context.now:
            self._endings.tell(owner, fate.ending)
            return fate.outcome.reason
        if any(left is not None and left < 0 for left in (offer.deadline, offer.start_within)):
            return "it is too late to start"
        return "" if suits(self._context.me, Need.of(task.spec)) else "the node no longer suits it"

    def _outlasted_by(self, owner: str, task: Task) -> bool:
        limited = self._context.stop_at is not None
        return limited and outlasts(Need.of(task.spec), self._market.own_load(owner))

    def _lacking(self, owner: str, task: Task) -> str:
        return lacks(self._market.own_load(owner), lane_of(task), Need.of(task.spec))

    def _start(self, attempt: Hosted, *, recovered: bool = False, after: str = "") -> None:
        task, key = attempt.definition, attempt.id
        self._context.served[task.owner] += 1
        if not attempt.lined_up:
            self._market.slots.take(key, task, attempt.gpus)
        self._endings.watch(task, self.review, key)
        start = Start(task, attempt.number, attempt.deadline, recovered, attempt.gpus)
        start.unsynced_in, start.after = attempt.unsynced_in, after
        self._context.emit(start)

    def review(self, key: str) -> None:
        """Stop the attempt if it, or a task above it, has ended."""
        attempt = self._attempts.open.get(key)
        if not attempt or not (fate := self._endings.fate(attempt.definition)):
            return
        if fate.at > self._context.now:
            self._context.timers.set(self.review, key, fate.at)
            return
        # The owner must hear why before it hears the Result, or the parent might run on.
        self._endings.tell(attempt.definition.owner, fate.ending)
        if attempt.has_children:
            self._endings.announce_stop(attempt.definition, fate)
        self._stop(attempt, fate.outcome, fate.ending.record)

    def on_supersede(self, owner: str, message: Supersede) -> None:
        if attempt := self._attempts.open.get(attempt_id(message.task, message.attempt)):
            self._stop(attempt, Outcome(State.CANCELLED, reason="its owner gave up on it"))

    def on_peer_lost(self, peer: str, fate: str) -> None:
        reason = f"its owner, {self._context.name_of(peer)}, {fate}"
        for attempt in self._attempts.open.values():
            if attempt.definition.owner == peer:
                self._stop(attempt, Outcome(State.LOST, reason=reason))

    def stop_all(self, outcome: Outcome) -> None:
        for attempt in self._attempts.open.values():
            self._stop(attempt, outcome)

    def on_overdue(self, event: Overdue) -> None:
        if attempt := self._attempts.open.get(event.attempt):
            self._stop(attempt, Outcome(State.TIMED_OUT, reason=event.reason))

    def _stop(self, attempt: Hosted, outcome: Outcome, *causes: str) -> None:
        if attempt.stopping:
            return
        task = attempt.definition
        stop = Stop(run=task.run, task=task.id, attempt=attempt.number, reason=outcome.reason)
        attempt.heard = self._context.write(stop, attempt.accepted, *causes).id
        attempt.stopping, attempt.stopping_at = outcome, self._context.now
        self._attempts.put(attempt.id, attempt, is_open=True)
        self._context.emit(Signal(attempt.id))
        # Its children get their grace period alongside its own, unless a retry may need them.
        if attempt.has_children and not task.anchored and not self._endings.fate(task):
            self._endings.announce(ended_as(task, outcome), attempt.heard)

    def count_child(self, key: str, change: int) -> None:
        if attempt := self._attempts.open.get(key):
            attempt.has_children = True
            attempt.unfinished_children += change
            self._attempts.put(key, attempt, is_open=True)
            self._market.slots.lend(key, attempt.unfinished_children > 0)

    def note_cause(self, key: str, record: str) -> None:
        """The attempt has been told of this, so it is a cause of all that it does from now on."""
        if attempt := self._attempts.open.get(key):
            attempt.heard = record
            self._attempts.put(key, attempt, is_open=True)

    def on_finish(self, owner: str, finish: Finish) -> None:
        parent = attempt_id(finish.parent, finish.parent_attempt)
        self.count_child(parent, -1)
        self.note_cause(parent, self._context.trigger_id)

    def on_exited(self, event: Exited) -> None:
        attempt = self._attempts.open.get(event.attempt)
        if attempt is None:
            return
        self.lineup.begin(attempt.id)
        task, outcome = attempt.definition, event.outcome
        # A parent whose children were stopped under it has not done its job, whatever it says.
        cut_short = attempt.has_children and outcome.state is not State.LOST
        cut_short &= attempt.stopping_at < event.ended_by
        if (stopping := attempt.stopping) and (outcome.state is State.CANCELLED or cut_short):
            outcome = replace(outcome, state=stopping.state, reason=stopping.reason)
        attempt.outcome = outcome
        self._attempts.put(attempt.id, attempt)
        self._market.slots.release(attempt.id)
        self._market.update(task.owner)
        self._endings.unwatch(task, self.review, attempt.id)
        self._context.emit(Retire(attempt.id))
        if not task.anchored:
            # Before the Result, so that an owner that has it can pass on the end if we then die.
            cause = attempt.heard or attempt.accepted
            self._endings.conclude(task, outcome, had_children=attempt.has_children, cause=cause)
        self._report(attempt)
        self.lineup.on_end(attempt, event)

    def _report(self, attempt: Hosted) -> None:
        if attempt.outcome is None:
            return
        task = attempt.definition
        result = Result(run=task.run, task=task.id, attempt=attempt.number, outcome=attempt.outcome)
        self._post.send(task.owner, result, attempt.accepted, attempt.heard)


def _as_it_runs(offer: Offer, accept: Accept) -> Task:
    task, spec = offer.definition, offer.definition.spec
    if accept.sandboxed and not spec.sandbox:
        spec = replace(spec, sandbox=True)
    if offer.rejected:
        reason = offer.rejected.replace("\0", "").encode()
        spec = replace(spec, env={**spec.env, "BYWAY_REJECTED": reason})
    return task if spec is task.spec else replace(task, spec=spec)
