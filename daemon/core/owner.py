"""The owner's half of a task: offer it, wait, retry, and decide its one outcome.

Every handler changes the row and ends in `review`, which does whatever has fallen due and sets the
task's one alarm. So a restart needs only to review each open row.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from byway.daemon.core.context import Context, earliest
from byway.daemon.core.endings import Endings, ended_as
from byway.daemon.core.events import Collected, Follow, Unfollow
from byway.daemon.core.lifecycle import (
    NEXT,
    back_off,
    deserves_retry,
    lost_after,
    replays_in_place,
    unless_it_ran,
    unless_stopped,
    unless_undone,
)
from byway.daemon.core.market import Market
from byway.daemon.core.placement import Need, hopeless, suits
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Asker, Gate, Owned, Phase, Try
from byway.protocol.messages import (
    About,
    Accept,
    Admit,
    Decline,
    Finish,
    Offer,
    Result,
    Supersede,
)
from byway.protocol.records import Abandon, Settle
from byway.protocol.tasks import Member, Outcome, State, Task
from byway.protocol.text import format_duration

STOP_PATIENCE_SECONDS = 30.0  # After the grace period, for a live executor to confirm a stop.
RELINK_SECONDS = 5.0  # After this node starts or wakes, for its links to open.


class Owner:
    on_batch_change: Callable[[Owned], None]  # For a batch under review, and an item that settles.
    review_scope: Callable[[str], None]
    on_objection: Callable[[Owned, str, Decline], None]  # From an executor's policy.
    begin_checks: Callable[[Owned], None]
    on_checker_settled: Callable[[Owned], None]

    def __init__(self, context: Context, post: Post, endings: Endings, market: Market) -> None:
        self._context = context
        self._post = post
        self._endings = endings
        self._market = market
        self._tasks = context.tables.tasks
        self._away: dict[str, Owned] = {}  # Those with an attempt on a peer.

    def recover(self) -> None:
        for task in self._tasks.open.values():
            self._endings.watch(task.definition, self.review, task.definition.id)
            self._account(task, +1)
            self._follow(task)
            self._context.timers.set(self.review, task.definition.id, self._context.now)

    def void(self, outcome: Outcome) -> None:
        """Settle everything that is open, since any of it may have run."""
        for task in list(self._tasks.open.values()):
            if task.outcome:
                continue  # With one before it.
            task.stopping = outcome
            self._endings.announce(ended_as(task.definition, outcome), task.last)
            if task.current:
                self.abandon(task, "its attempt is not accounted for")
            else:
                self.settle(task, outcome)

    def adopt(self, task: Owned) -> None:
        self._tasks.put(task.definition.id, task, is_open=True)
        self._endings.watch(task.definition, self.review, task.definition.id)

    def enqueue(self, task: Owned) -> None:
        self.move(task, Phase.QUEUED if task.definition.spec.has_process else Phase.SPREADING)
        self.refuse_stranded([task])
        self.review(task.definition.id)

    def move(self, task: Owned, phase: Phase, new_try: Try | None = None) -> None:
        assert phase in NEXT[task.phase], f"{task.definition.id}: {task.phase} to {phase}"
        admitted = task.phase is Phase.CHARGING
        self._account(task, -1)
        task.phase = phase
        if new_try:
            task.tries.append(new_try)
        self._account(task, +1)
        self._tasks.put(task.definition.id, task, is_open=phase is not Phase.SETTLED)
        if admitted:
            for asker in task.askers:
                self._admit(task, asker)

    def _account(self, task: Owned, sign: int) -> None:
        """Enter the task in the indexes that its phase calls for, or strike it from them."""
        definition, current = task.definition, task.current
        if task.phase is Phase.QUEUED:
            queue = self._market.queue
            (queue.add if sign > 0 else queue.remove)(definition, task.shunned)
        if current and task.phase is Phase.OFFERED:
            self._market.offered(current.node, sign * definition.spec.slots)
        if current and current.node != self._context.me.id:
            if sign > 0:
                self._away[definition.id] = task
            else:
                del self._away[definition.id]

    def shun(self, task: Owned, node: str) -> None:
        self._account(task, -1)
        task.shunned += (node,)
        self._account(task, +1)

    def attach(self, task: Owned, asker: Asker) -> None:
        """Answer a Submit now if that is possible, and otherwise when it is."""
        if task.phase is not Phase.CHARGING:
            self._admit(task, asker)
        if task.outcome:
            self._finish(task, asker, task.outcome)
        elif asker.parent_attempt or task.phase is Phase.CHARGING:
            task.askers.append(asker)
            self._tasks.put(task.definition.id, task, is_open=True)

    def _admit(self, task: Owned, asker: Asker) -> None:
        admit = Admit(run=task.definition.run, task=task.definition.id, nonce=asker.nonce)
        self._post.send(asker.node, admit, task.last)

    def _finish(self, task: Owned, asker: Asker, outcome: Outcome) -> None:
        if parent := task.definition.parent:
            finish = Finish(
                run=task.definition.run,
                task=task.definition.id,
                state=outcome.state,
                parent=parent,
                parent_attempt=asker.parent_attempt,
            )
            self._post.send(asker.node, finish, task.last)

    def offer(self, task_id: str, node: str) -> None:
        context, task = self._context, self._tasks.open[task_id]
        offer = Offer(
            run=task.definition.run,
            task=task_id,
            attempt=len(task.tries) + 1,
            definition=task.definition,
            deadline=context.remainder(task.deadline),
            start_within=context.remainder(task.start_by_at),
            root=self._introduction(task.definition, node),
            approved=list(task.approved),
            rejected=task.rejected,
        )
        task.last = self._post.send(node, offer, task.last)
        self.move(task, Phase.OFFERED, Try(offer.attempt, node, self._post.last_number(node)))

    def _introduction(self, task: Task, node: str) -> Task | None:
        tables, key = self._context.tables, f"{task.run}/{node}"
        if node == self._context.me.id or not task.depth or tables.introduced.get(key):
            return None
        tables.introduced.put(key, True, run=task.run)
        root = tables.tasks.get(task.run)
        return root.definition if root else tables.roots.get(task.run)

    def _addressed(self, node: str, message: About, phase: Phase) -> Owned | None:
        """The task, if the message is about the attempt that counts. Otherwise it is late."""
        task = self._tasks.open.get(message.task)
        if not task or task.phase is not phase:
            return None
        if (task.tries[-1].number, task.tries[-1].node) != (message.attempt, node):
            return None
        task.last = self._context.trigger_id
        return task

    def on_accept(self, node: str, accept: Accept) -> None:
        if task := self._addressed(node, accept, Phase.OFFERED):
            self._market.answered(node, task.definition.spec.slots, accepted=True)
            task.tries[-1].started = self._context.wall
            task.start_by_at, task.sandboxed = None, accept.sandboxed
            task.checks = [check for check in task.checks if not check.node]
            task.checks += [Gate(rule, node) for rule in accept.checks]
            self.move(task, Phase.RUNNING)
            self._follow(task)
            self.review(accept.task)

    def on_decline(self, node: str, decline: Decline) -> None:
        if task := self._addressed(node, decline, Phase.OFFERED):
            self._market.answered(node, task.definition.spec.slots, accepted=False)
            self.move(task, Phase.QUEUED)
            task.tries.pop()
            if decline.final:
                self.settle(task, Outcome(State.REFUSED, reason=decline.reason))
            elif decline.rules:
                self.on_objection(task, node, decline)
            self.review(decline.task)

    def on_result(self, node: str, result: Result) -> None:
        if task := self._addressed(node, result, Phase.RUNNING):
            task.tries[-1].outcome = result.outcome
            task.tries[-1].ended = self._context.wall
            self._market.reputation.judge(task.definition, task.tries[-1])
            if result.outcome.blobs and node != self._context.me.id:
                self.move(task, Phase.COLLECTING)
                self._follow(task)
                self.review(result.task)
            else:
                self._end_attempt(task, result.outcome, heard=True)

    def on_collected(self, event: Collected) -> None:
        task = self._tasks.open.get(event.task)
        if task and task.phase is Phase.COLLECTING and len(task.tries) == event.number:
            assert task.tries[-1].outcome
            if event.problem:
                self.abandon(task, event.problem)
            else:
                self._end_attempt(task, task.tries[-1].outcome, heard=True)

    def _follow(self, task: Owned) -> None:
        current = task.current
        if current and current.node != self._context.me.id and task.phase is not Phase.OFFERED:
            follow = Follow(task.definition.id, current.number, current.node, current.outcome)
            self._context.emit(follow)

    def on_link_change(self, peer: str) -> None:
        for task_id, task in self._away.items():
            if task.tries[-1].node == peer:
                self._context.timers.set(self.review, task_id, self._context.now)

    def on_peer_lost(self, peer: str, fate: str) -> None:
        for task in [task for task in self._away.values() if task.tries[-1].node == peer]:
            task.tries[-1].envelope = 0  # The numbering starts again.
            self.abandon(task, f"{self._context.name_of(peer)} {fate}")

    def refuse_stranded(self, tasks: list[Owned], prospects: Sequence[Member] = ()) -> None:
        """Settle those that are queued only for revoked nodes, or for these that will not come."""
        context = self._context
        for task in tasks if context.revoked or prospects else ():
            spec = task.definition.spec
            if task.phase is Phase.QUEUED and (refusal := hopeless(spec, context.members())):
                known = context.tables.members.open.values()
                gone = [*prospects, *(each for each in known if each.id in context.revoked)]
                if last := next((each for each in gone if suits(each, Need.of(spec))), None):
                    fate = "is no longer in the cluster"
                    fate = "is not to be had for it after all" if last in prospects else fate
                    reason = f"{last.name} {fate}, and {refusal.reason}"
                    self.settle(task, replace(refusal, reason=reason))

    def review(self, task_id: str) -> None:
        task = self._tasks.open.get(task_id)
        if task is None:
            return
        now, spec = self._context.now, task.definition.spec
        stop_at = None if task.stopping else self._consider_stopping(task)
        due: float | None = None
        if task.current:
            due, reason = self._patience(task, task.current)
            if due is not None and due <= now:
                self.abandon(task, reason)
                return
        elif task.phase is Phase.SPREADING and spec.scope:
            self._context.timers.set(self.review_scope, task_id, now)
        elif task.phase is Phase.SPREADING:
            self.on_batch_change(task)
        elif task.stopping:
            self.settle(task, task.stopping)
            return
        elif task.phase is Phase.BACKING_OFF:
            if (due := task.retry_at) <= now:
                self.enqueue(task)
                return
        elif (due := task.start_by_at) is not None and due < now:
            within = format_duration(spec.start_within or 0)
            hint = "see `byway peers` for the nodes that are alive and have free slots"
            reason = f"it did not start within {within}"
            self.settle(task, Outcome(State.REFUSED, reason=reason, hint=hint))
            return
        elif due is not None:
            due += 0.001  # `--start-within 0s` still gets the present moment.
        self._context.timers.set(self.review, task_id, earliest(due, stop_at))

    def _consider_stopping(self, task: Owned) -> float | None:
        """Begin to stop the task if that is due. Otherwise, give the time when it will be."""
        now, definition = self._context.now, task.definition
        fate = self._endings.fate(definition)
        if fate and fate.at <= now:
            task.stopping = fate.outcome
            task.last = fate.ending.record
            for node in [asker.node for asker in task.askers] + [t.node for t in task.tries[-1:]]:
                self._endings.tell(node, fate.ending)
            if task.has_children or (task.current and not definition.anchored):
                self._endings.announce_stop(definition, fate)
        elif task.deadline is not None and task.deadline <= now:
            task.stopping = Outcome(State.TIMED_OUT, reason="its deadline passed")
            if task.tries:
                self._announce(task, task.stopping)
        else:
            return earliest(fate.at if fate else None, task.deadline)
        task.stopping_at = now
        self._tasks.put(definition.id, task, is_open=True)
        return None

    def _patience(self, task: Owned, current: Try) -> tuple[float | None, str]:
        """When to give up on the current attempt, and why."""
        spec, name = task.definition.spec, self._context.name_of(current.node)
        if not self._context.reachable(current.node):
            since = self._context.silent_since[current.node]
            relinked = self._context.awake_since + RELINK_SECONDS
            if task.stopping:
                return relinked, f"{name} is unreachable, and will stop it when it is back"
            silence = lost_after(spec)
            due = max(since + silence, relinked)
            return due, f"{name} was unreachable for {format_duration(silence)}"
        if task.stopping and task.phase is not Phase.COLLECTING:
            due = task.stopping_at + spec.grace + STOP_PATIENCE_SECONDS
            return due, f"{name} has not confirmed that it stopped"
        return None, ""

    def abandon(self, task: Owned, reason: str) -> None:
        definition, current = task.definition, task.tries[-1]
        run, number = definition.run, current.number
        if current.outcome:
            reason += f"; it had {current.outcome.state}, but its output never came"
        abandon = Abandon(run=run, task=definition.id, attempt=number, reason=reason)
        task.last = self._context.write(abandon, task.last).id
        self._post.withdraw(current.node, current.envelope)
        supersede = Supersede(run=run, task=definition.id, attempt=number)
        self._post.send(current.node, supersede, task.last)
        hint = "it may have run; `gather` shows what is known, and `byway resume` runs it again"
        current.outcome = Outcome(State.LOST, reason=reason, hint=hint)
        current.ended = self._context.wall
        self._end_attempt(task, current.outcome, heard=False)

    def _end_attempt(self, task: Owned, outcome: Outcome, *, heard: bool) -> None:
        definition, current = task.definition, task.tries[-1]
        if current.node != self._context.me.id:
            self._context.emit(Unfollow(definition.id, current.number, keep=not heard))
        if outcome.state is State.SUCCEEDED and task.checks:
            self.begin_checks(task)
        else:
            self.conclude(task, outcome, heard=heard)

    def conclude(
        self, task: Owned, outcome: Outcome, *, heard: bool = True, may_retry: bool = True
    ) -> None:
        """The latest attempt has this outcome: settle, or try again."""
        definition, current = task.definition, task.tries[-1]
        again = may_retry and deserves_retry(task, outcome)
        host = self._context.tables.members.open.get(current.node, self._context.me)
        if not again and heard and not host.sponsor and replays_in_place(task, outcome):
            others = (member.id for member in self._context.members())
            again, task.shunned = True, tuple(node for node in others if node != current.node)
        if again:
            current.retried = True
            task.retry_at = self._context.now + back_off(task, outcome)
            task.start_by_at = None
            self.move(task, Phase.BACKING_OFF)
            self.review(definition.id)
            return
        outcome = unless_stopped(task, outcome, heard=heard)
        self.settle(task, unless_undone(task, outcome, self._tasks))
        if not heard:
            self._announce(task, outcome)

    def _announce(self, task: Owned, outcome: Outcome) -> None:
        self._endings.announce(ended_as(task.definition, outcome), task.last)
        self._endings.tell_of(task.definition.id, task.tries[-1].node)

    def settle(self, task: Owned, outcome: Outcome) -> None:
        definition, outcome = task.definition, unless_it_ran(task, outcome)
        settle = Settle(run=definition.run, task=definition.id, outcome=outcome, seed=task.seed)
        task.last = self._context.write(settle, task.last).id
        task.outcome = outcome
        self._context.settled[outcome.state] += 1
        self.move(task, Phase.SETTLED)
        self._endings.unwatch(definition, self.review, definition.id)
        self._context.timers.set(self.review, definition.id, None)
        for asker in task.askers:
            self._finish(task, asker, outcome)
        task.askers = []
        if task.index is not None:
            self.on_batch_change(task)
        if definition.checking:
            self.on_checker_settled(task)
        if not definition.depth:
            self._context.notify("end", definition, outcome.state, outcome.reason or outcome.error)
        if definition.anchored:
            had_children = task.has_children
            self._endings.conclude(definition, outcome, had_children=had_children, cause=task.last)
