"""How an owner takes on a task: the one node that decides an id decides whether it is new.

A Submit for a task that exists attaches to it, which is all there is to replay.
"""

from byway.daemon.core.bus import Bus
from byway.daemon.core.cells import Cells
from byway.daemon.core.context import Context
from byway.daemon.core.endings import Endings
from byway.daemon.core.gates import Gates
from byway.daemon.core.owner import Owner
from byway.daemon.core.placement import hopeless
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Asker, Owned, Phase
from byway.protocol.ids import short, task_digest
from byway.protocol.messages import Charge, Charged, Refuse, Submit
from byway.protocol.queries import Tally
from byway.protocol.tasks import Outcome, Quota, Seed, State, Task


class Intake:
    def __init__(
        self,
        context: Context,
        post: Post,
        endings: Endings,
        owner: Owner,
        cells: Cells,
        bus: Bus,
        gates: Gates,
    ) -> None:
        self._context = context
        self._post = post
        self._endings = endings
        self._owner = owner
        self._cells = cells
        self._gates = gates
        self._bus = bus
        self._tasks = context.tables.tasks

    def on_submit(self, node: str, submit: Submit) -> None:
        existing = self._tasks.get(submit.task)
        if refusal := self._refusal(submit, existing):
            refuse = Refuse(
                run=submit.run,
                task=submit.task,
                nonce=submit.nonce,
                reason=refusal.reason,
                hint=refusal.hint,
            )
            self._post.send(node, refuse)
            return
        parent = self._tasks.open.get(submit.definition.parent or "")
        if parent and parent.definition.spec.retries and submit.definition.spec.undoes:
            parent.undos[submit.task] = submit.parent_attempt
            self._tasks.put(parent.definition.id, parent, is_open=True)
        asker = Asker(node, submit.nonce, submit.parent_attempt)
        if existing:
            self._owner.attach(existing, asker)
        else:
            deadline = self._context.after(submit.deadline)
            self.create(submit.definition, self._context.trigger_id, deadline, asker=asker)

    def _refusal(self, submit: Submit, existing: Owned | None) -> Outcome | None:
        """Why the request should leave no task behind."""
        task = submit.definition
        if task.parent and (reason := self._cells.superseded(task.parent, submit.parent_attempt)):
            return _refused(reason)
        if existing:
            if task_digest(existing.definition) == task_digest(task):
                return None
            return _refused(
                f"the key {task.key!r} already stands for other work, task {short(task.id)}",
                "use a new --key, or repeat that request exactly",
            )
        if reason := self._context.collected(task.run):
            return _refused(reason, "its work is not repeated; use a new --key")
        seed = self._cells.seed(task.id, task.order)
        if seed and seed.value.digest != task_digest(task):
            return _refused(
                f"the key {task.key!r} stood for other work in the run being resumed",
                f"use a new --key, or resume with `--redo {short(seed.origin)}`",
            )
        if (fate := self._endings.fate(task)) and fate.at <= self._context.now:
            hint = "while a task is being stopped, only `--undoes` children may start"
            return _refused(fate.outcome.reason, hint)
        # A refused child is kept, so that a replay meets the same refusal. A root's key stays free.
        return None if task.depth else hopeless(task.spec, self._context.members())

    def create(
        self,
        definition: Task,
        cause: str,
        deadline: float | None,
        *,
        asker: Asker | None = None,
        index: int | None = None,
    ) -> None:
        """A new task, for a Submit or for the item of a batch with this index."""
        context, spec = self._context, definition.spec
        unpaid = [quota for quota in definition.quotas if quota.task != definition.id]
        if index is not None and definition.depth == 1:
            unpaid = [quota for quota in unpaid if quota.node]  # A person's list is no runaway.
        # An agent also counts against the limit on agents that it bears itself.
        unpaid = [quota for quota in unpaid if not quota.agents]
        if spec.kind == "agent" and spec.has_process:
            unpaid = [quota for quota in definition.quotas if quota.agents] + unpaid
        task = Owned(
            definition,
            Phase.CHARGING,
            submitted=context.wall,
            last=cause,
            deadline=deadline,
            start_by_at=context.after(spec.start_within) if spec.has_process else None,
            unpaid=unpaid,
            askers=[asker] if asker else [],
            seed=self._seed(definition),
            index=index,
            tally=Tally() if spec.batch else None,
        )
        if definition.order and not definition.depth:
            self._bus.inherit(definition, cause)
        self._owner.adopt(task)
        parent = self._tasks.open.get(definition.parent or "")
        if parent and not parent.has_children:
            parent.has_children = True
            self._tasks.put(parent.definition.id, parent, is_open=True)
        if task.seed and task.seed.value.outcome:
            self._owner.settle(task, task.seed.value.outcome)
        elif refusal := self._beyond_reach(definition):
            self._owner.settle(task, refusal)
        else:
            self._pay(task)

    def _seed(self, task: Task) -> Seed | None:
        """A batch is reused item by item, and its `--key` may now stand for other work."""
        seed = None if task.spec.batch else self._cells.seed(task.id, task.order)
        return seed if seed and seed.value.digest == task_digest(task) else None

    def _beyond_reach(self, task: Task) -> Outcome | None:
        if task.levels < 1:
            return _refused(
                f"it would be level {task.depth + 1} of its run, which is past --max-depth",
                "raise --max-depth on the task that set it, or on the root",
            )
        return hopeless(task.spec, self._context.members())

    def _pay(self, task: Owned) -> None:
        """Count the task against each limit above it, from the innermost out, then queue it."""
        definition = task.definition
        while task.unpaid:
            quota = task.unpaid[-1]
            if quota.node in self._context.revoked:
                self._owner.settle(task, _refused("the node that counts its limit was revoked"))
                return
            if quota.node not in ("", self._context.me.id):
                charge = Charge(run=definition.run, task=definition.id, quota=quota)
                task.last = self._post.send(quota.node, charge, task.last)
                self._tasks.put(definition.id, task, is_open=True)
                self._owner.review(definition.id)
                return
            if not self._spend(quota, definition.run):
                self._owner.settle(task, _over(quota))
                return
            task.unpaid.pop()
        self._gates.admit(task)

    def _spend(self, quota: Quota, run: str) -> bool:
        kind = "agents" if quota.agents else "set" if quota.node else ""
        counts, key = self._context.tables.counts, f"{quota.task}/{kind}"
        used = counts.get(key) or int(not quota.agents)  # A limit on tasks counts its bearer.
        if used < quota.limit:
            counts.put(key, used + 1, run=run)
        return used < quota.limit

    def on_charge(self, node: str, charge: Charge) -> None:
        granted = self._spend(charge.quota, charge.run)
        self._post.send(node, Charged(run=charge.run, task=charge.task, granted=granted))

    def on_charged(self, node: str, charged: Charged) -> None:
        task = self._tasks.open.get(charged.task)
        if task and task.phase is Phase.CHARGING:
            task.last = self._context.trigger_id
            quota = task.unpaid.pop()
            if charged.granted:
                self._pay(task)
            else:
                self._owner.settle(task, _over(quota))

    def on_peer_lost(self, peer: str, fate: str) -> None:
        reason = f"{self._context.name_of(peer)}, which counts its limit, {fate}"
        for task in list(self._tasks.open.values()):
            if task.phase is Phase.CHARGING and task.unpaid[-1].node == peer:
                self._owner.settle(task, _refused(reason))


def _refused(reason: str, hint: str = "") -> Outcome:
    return Outcome(State.REFUSED, reason=reason, hint=hint)


def _over(quota: Quota) -> Outcome:
    what = "agents" if quota.agents else "tasks"
    return _refused(
        f"task {short(quota.task)} has reached its limit of {quota.limit} {what}",
        f"give that task a higher --max-{what}",
    )
