"""A batch at its owner. Its list is durable at once, but items become tasks only a window at a
time, so that a long list costs rows on disk and no memory."""

from byway.daemon.core.context import Context
from byway.daemon.core.endings import Endings, ended_as
from byway.daemon.core.intake import Intake
from byway.daemon.core.lineage import item_task
from byway.daemon.core.market import Market
from byway.daemon.core.owner import Owner
from byway.daemon.core.placement import Need, suits
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Listed, Owned, Phase
from byway.protocol.errors import EXIT_BATCH_FAILED
from byway.protocol.ids import child_id, content_digest, short
from byway.protocol.limits import COMMAND_BYTES_MAX, ITEMS_MAX
from byway.protocol.messages import Feed, Noted, Refuse
from byway.protocol.queries import Tally
from byway.protocol.records import Spawn
from byway.protocol.tasks import Batch, Outcome, State
from byway.protocol.text import clip, printable

OPEN_ITEMS_PER_SLOT = 2  # Without --jobs, the window is this for each slot of the cluster,
OPEN_ITEMS_SPARE = 64  # and this many more for items that wait to be retried.
JOBS_OPEN_MAX = 10_000  # Open items are in memory, so a huge --jobs does not open the whole list.
SPAWNS_PER_STEP_MAX = 256  # Seeded and refused items end at once, so the window is no bound.
ABSENCE_SECONDS = 10.0  # How long `--all` waits for a member that is off.


def item_key(batch: str, index: int) -> str:
    return f"{batch}/{index}"


def end_key(batch: str, number: int) -> str:
    """Of the count that holds the index of the item that ended after `number` others."""
    return f"{batch}/ended/{number}"


def _parts(batch: Owned) -> tuple[Batch, Tally]:
    assert batch.definition.spec.batch and batch.tally
    return batch.definition.spec.batch, batch.tally


class Batches:
    def __init__(
        self,
        context: Context,
        post: Post,
        endings: Endings,
        market: Market,
        owner: Owner,
        intake: Intake,
    ) -> None:
        self._context = context
        self._tables = context.tables
        self._post = post
        self._endings = endings
        self._market = market
        self._owner = owner
        self._intake = intake
        self._called_at: dict[str, float] = {}  # When each `--all` began to wait for its nodes.

    def on_feed(self, node: str, feed: Feed) -> None:
        batch = self._tables.tasks.get(feed.task)
        if batch is None or batch.tally is None:
            reason = f"task {short(feed.task)} is not a batch"
        elif not (reason := self._objection(batch, feed)):
            enough = bool(batch.stopping or batch.outcome) and not batch.tally.sealed
            if not (enough or batch.tally.sealed):
                self._list(batch, feed.items[batch.tally.fed - feed.start :], last=feed.last)
                batch.problem = feed.problem
            self._post.send(
                node, Noted(run=feed.run, task=feed.task, nonce=feed.nonce, enough=enough)
            )
            return
        hint = "a repeated batch needs the same list in the same order; sort it, or use a new --key"
        refuse = Refuse(run=feed.run, task=feed.task, nonce=feed.nonce, reason=reason, hint=hint)
        self._post.send(node, refuse)

    def _objection(self, batch: Owned, feed: Feed) -> str:
        end, tally = feed.start + len(feed.items), _parts(batch)[1]
        places = sum(word.count(b"{}") for word in batch.definition.spec.argv)
        for index, item in enumerate(feed.items, feed.start):
            if b"\0" in item or places * len(item) > COMMAND_BYTES_MAX:
                return f"item {index + 1} holds a NUL byte, or makes too long a command"
        if end > ITEMS_MAX:
            return f"a batch may have {ITEMS_MAX} items at most"
        known = feed.items[: max(0, tally.fed - feed.start)]
        for index, item in enumerate(known, feed.start):
            listed = self._tables.items.get(item_key(feed.task, index))
            if listed is None or listed.item != item:
                return f"item {index + 1} is not what this batch was first given"
        too_many = feed.start > tally.fed or (tally.sealed and end > tally.fed)
        if too_many or (feed.last and end < tally.fed):
            return f"this batch was first given {tally.fed} items"
        return ""

    def _list(self, batch: Owned, items: list[bytes], *, last: bool) -> None:
        task, run, (_, tally) = batch.definition.id, batch.definition.run, _parts(batch)
        record = self._context.trigger_id or batch.last
        for item in items:
            digest = content_digest(item)
            key = f"{digest}#{self._tables.count(f'{task}/{digest}', run)}"
            self._tables.items.put(item_key(task, tally.fed), Listed(item, key, record), run=run)
            tally.fed += 1
        tally.sealed = last
        self._save(batch)

    def _save(self, batch: Owned) -> None:
        self._tables.tasks.put(batch.definition.id, batch, is_open=True)
        self._context.timers.set(self._advance, batch.definition.id, self._context.now)

    def on_change(self, task: Owned) -> None:
        """A batch is under review, or an item has settled."""
        if task.index is None:
            self._context.timers.set(self._advance, task.definition.id, self._context.now)
        elif batch := self._tables.tasks.open.get(task.definition.parent or ""):
            self._on_item_end(batch, task, task.index)

    def _on_item_end(self, batch: Owned, item: Owned, index: int) -> None:
        definition, (options, tally) = batch.definition, _parts(batch)
        self._tables.counts.put(end_key(definition.id, tally.ended), index, run=definition.run)
        tally.ended += 1
        batch.last = item.last
        if item.outcome and item.outcome.state is not State.SUCCEEDED:
            tally.unsuccessful += 1
            if options.fail_fast and not batch.stopping:
                name = clip(printable(item.definition.spec.item or b""), 60)
                batch.problem = f"--fail-fast stopped it at {name}"
                batch.stopping = Outcome(State.FAILED, EXIT_BATCH_FAILED)
                cancelled = Outcome(State.CANCELLED, reason=batch.problem)
                self._endings.announce(ended_as(definition, cancelled), item.last)
        self._save(batch)

    def _advance(self, task_id: str) -> None:
        batch = self._tables.tasks.open.get(task_id)
        if batch is None or batch.phase is not Phase.SPREADING:
            return
        options, tally = _parts(batch)
        if options.over == "nodes" and not tally.sealed:
            need = Need.of(batch.definition.spec)
            names = sorted(member.name for member in self._context.members() if suits(member, need))
            self._list(batch, [name.encode() for name in names], last=True)
        slots = sum(member.slots for member in self._context.members())
        window = OPEN_ITEMS_PER_SLOT * slots + OPEN_ITEMS_SPARE + self._market.offered_ahead()
        if options.jobs:
            window = min(options.jobs, max(window, JOBS_OPEN_MAX))
        for _ in range(SPAWNS_PER_STEP_MAX):
            if batch.stopping or tally.spawned >= min(tally.fed, tally.ended + window):
                break
            self._spawn(batch, tally)
        else:
            self._context.timers.set(self._advance, task_id, self._context.now + 1e-6)
            return
        if tally.ended == tally.spawned and (batch.stopping or tally.sealed):
            self._called_at.pop(task_id, None)
            self._market.reputation.forget(batch.definition)
            self._owner.settle(batch, _outcome(batch, tally))
        elif options.over == "nodes":
            self._context.timers.set(self._call_roll, task_id, self._context.now)

    def _spawn(self, batch: Owned, tally: Tally) -> None:
        index = tally.spawned
        listed = self._tables.items.get(item_key(batch.definition.id, index))
        assert listed
        tally.spawned += 1
        self._tables.tasks.put(batch.definition.id, batch, is_open=True)
        task = item_task(batch.definition, listed.item, listed.key)
        spawn = Spawn(run=task.run, task=task.id, definition=task)
        record = self._context.write(spawn, listed.record)
        self._intake.create(task, record.id, batch.deadline, index=index)

    def _call_roll(self, task_id: str) -> None:
        """Refuse the items of `--all` whose nodes stay away. A busy node is waited for."""
        context, batch = self._context, self._tables.tasks.open.get(task_id)
        if batch is None or batch.tally is None:
            return
        called_at = self._called_at.setdefault(task_id, context.now)
        silent = {context.name_of(node): since for node, since in context.silent_since.items()}
        silent |= {member.name: called_at for member in context.members() if member.drained}
        for index in range(batch.tally.spawned):
            listed = self._tables.items.get(item_key(task_id, index))
            assert listed
            item, name = (
                self._tables.tasks.open.get(child_id(task_id, listed.key)),
                listed.item.decode(),
            )
            away = context.now - max(silent.get(name, context.now), called_at)
            if item and item.phase is Phase.QUEUED and away >= ABSENCE_SECONDS:
                reason = f"{name} is off, unreachable or drained"
                self._owner.settle(item, Outcome(State.REFUSED, reason=reason))
            elif item and item.phase is Phase.OFFERED and away >= ABSENCE_SECONDS:
                gone = item.tries[-1].node in context.silent_since
                if gone and item.definition.spec.lost_after is None:
                    self._owner.abandon(item, f"{name} went silent as it was offered this")
        context.timers.set(self._call_roll, task_id, context.now + 1)


def _outcome(batch: Owned, tally: Tally) -> Outcome:
    stopping = batch.stopping
    whole = tally.sealed and tally.spawned == tally.fed and not batch.problem
    if whole and not tally.unsuccessful:
        return Outcome(State.SUCCEEDED, 0)
    facts = [stopping.reason if stopping else "", batch.problem]
    if tally.unsuccessful:
        facts.append(f"{tally.unsuccessful} of {tally.fed} items did not succeed")
    if tally.spawned < tally.fed:
        facts.append(f"{tally.fed - tally.spawned} never started")
    state = stopping.state if stopping else State.FAILED
    hint = f"`byway resume {short(batch.definition.run)}` runs what did not succeed"
    return Outcome(state, EXIT_BATCH_FAILED, "; ".join(filter(None, facts)), hint)
