"""The simulator can fail: each bug that is planted here breaks a promise that it checks."""

import pytest
from msgspec.structs import replace

from byway.daemon.core import batches, intake, owner, slots
from byway.daemon.core.backlog import Backlog
from byway.daemon.core.batches import Batches
from byway.daemon.core.bus import Bus
from byway.daemon.core.cells import Cells
from byway.daemon.core.desk import Desk
from byway.daemon.core.endings import Endings
from byway.daemon.core.events import Napping
from byway.daemon.core.intake import Intake
from byway.daemon.core.lifecycle import RETRIED
from byway.daemon.core.lineup import Lineup
from byway.daemon.core.node import Node
from byway.daemon.core.owner import Owner
from byway.daemon.core.placement import Need
from byway.daemon.core.post import Post
from byway.protocol.messages import Unhear
from byway.protocol.tasks import Ancestor
from sim.daemon import Daemon
from sim.judges.facts import Broken
from sim.programs import Sleep
from sim.world import World

SEEDS_MAX = 3000
BUGS = []


def breaks(*promises, first=0, swarms=False):
    """For a bug that few seeds show, `first` spares the time of those that are known not to."""

    def register(plant):
        BUGS.append(pytest.param(plant, promises, first, swarms, id=plant.__name__))
        return plant

    return register


@breaks(1, 2)
def acting_before_the_commit(patch):
    def refused(self):
        effects, self._effects = self._effects, []
        return effects

    patch(Backlog, "refused", refused)


@breaks(8)
def no_duplicate_check_on_envelopes(patch):
    open_envelope = Post.open_envelope

    def open_any(self, peer, envelope):
        channel = self._channel(peer)
        channel.received = min(channel.received, envelope.number - 1)
        return open_envelope(self, peer, envelope)

    patch(Post, "open_envelope", open_any)


@breaks(7, 10)
def never_resending(patch):
    patch(Post, "resend", lambda self, peer: None)


@breaks(3)
def no_nonce_check(patch):
    on_called = Desk.on_called

    def forget_and_call(self, call):
        if call.caller:
            self._context.tables.tickets.delete(call.nonce)
        on_called(self, call)

    patch(Desk, "on_called", forget_and_call)


@breaks(2)
def retrying_a_once_only_task(patch):
    def deserves_retry(task, outcome):
        allowed = len(task.tries) <= max(1, task.definition.spec.retries) and not task.stopping
        return allowed and outcome.state in RETRIED["any"]

    patch(owner, "deserves_retry", deserves_retry)


@breaks(3)
def naming_children_by_call_order(patch):
    counted = Desk._counted
    patch(Desk, "_counted", lambda self, attempt, what: counted(self, attempt, "") + what)


@breaks(3)
def overwriting_a_cell(patch):
    on_remember = Cells.on_remember

    def overwrite(self, node, message):
        if message.value:
            self._tables.cells.delete(f"{message.task}/{message.key}")
        on_remember(self, node, message)

    patch(Cells, "on_remember", overwrite)


@breaks(4, first=720)
def blaming_peers_for_a_suspend(patch):
    handle = Node.handle

    def never_late(self, batch, now, wall):
        self.context.now = now
        return handle(self, batch, now, wall)

    patch(Node, "handle", never_late)


@breaks(5)
def ignoring_the_end_of_an_ancestor(patch):
    fate = Endings.fate
    patch(Endings, "fate", lambda self, task: fate(self, replace(task, ancestors=[])))


@breaks(5)
def never_asking_what_has_ended(patch):
    patch(Endings, "ask", lambda self, peer: None)


@breaks(5)
def stopping_detached_children(patch):
    fate = Endings.fate

    def attached_fate(self, task):
        ancestors = [Ancestor(above.task, False, above.reprieve) for above in task.ancestors]
        return fate(self, replace(task, ancestors=ancestors))

    patch(Endings, "fate", attached_fate)


@breaks(6)
def granting_every_charge_from_another_node(patch):
    on_charged = Intake.on_charged
    patch(
        Intake,
        "on_charged",
        lambda self, node, charged: on_charged(self, node, replace(charged, granted=True)),
    )


@breaks(6)
def not_ageing_a_deadline_in_the_outbox(patch):
    open_envelope = Post.open_envelope
    patch(
        Post,
        "open_envelope",
        lambda self, peer, envelope: open_envelope(self, peer, replace(envelope, age=0.0)),
    )


@breaks(7, 10)
def no_lending(patch):
    patch(slots.Slots, "lend", lambda self, attempt, lending: None)


@breaks(7)
def no_cap_on_a_lane(patch):
    patch(slots, "ATTEMPTS_PER_SLOT_MAX", 1000)


@breaks(10)
def waiting_for_a_dead_executor_for_ever(patch):
    patch(Owner, "_patience", lambda self, task, current: (None, ""))


@breaks(8)
def withdrawing_a_listener_without_a_cause(patch):
    send = Post.send

    def send_uncaused(self, node, message, *causes):
        return send(self, node, message, *(() if isinstance(message, Unhear) else causes))

    patch(Post, "send", send_uncaused)


@breaks("batches")
def listing_an_item_again_when_it_is_fed_again(patch):
    on_feed = Batches.on_feed

    def append_all(self, node, feed):
        batch = self._tables.tasks.get(feed.task)
        on_feed(self, node, replace(feed, start=batch.tally.fed) if batch else feed)

    patch(Batches, "on_feed", append_all)


def _ignoring(patch, **options):
    parts = batches._parts
    patch(batches, "_parts", lambda batch: (replace(parts(batch)[0], **options), batch.tally))


@breaks("batches")
def ignoring_jobs(patch):
    _ignoring(patch, jobs=None)


@breaks("batches", 5)
def ignoring_fail_fast(patch):
    _ignoring(patch, fail_fast=False)


@breaks("batches")
def ending_a_batch_before_its_list_is_complete(patch):
    list_items = Batches._list
    patch(
        Batches, "_list", lambda self, batch, items, last: list_items(self, batch, items, last=True)
    )


@breaks("batches")
def overlooking_a_failed_item(patch):
    outcome = batches._outcome
    patch(batches, "_outcome", lambda batch, tally: outcome(batch, replace(tally, unsuccessful=0)))


@breaks("the bus")
def saying_it_again_on_a_retry(patch):
    on_say = Bus.on_say

    def say_anew(self, node, say):
        on_say(self, node, replace(say, speech=replace(say.speech, key=say.nonce)))

    patch(Bus, "on_say", say_anew)


@breaks("the bus")
def hearing_afresh_on_a_retry(patch):
    on_hear = Bus.on_hear

    def hear_anew(self, node, hear):
        on_hear(self, node, replace(hear, ordinal=100 * hear.attempt + hear.ordinal))

    patch(Bus, "on_hear", hear_anew)


@breaks("the bus")
def giving_a_late_listener_only_what_is_new(patch):
    next_for = Bus._next_for

    def skip_the_past(self, hear):
        if self._tables.counts.get(key := f"{hear.task}/passed/{hear.topic}") is None:
            self._tables.counts.put(key, self._length(hear.run, hear.topic))
        return next_for(self, hear)

    patch(Bus, "_next_for", skip_the_past)


@breaks("the bus")
def letting_anyone_hear_a_signal(patch):
    append = Bus._append
    patch(
        Bus,
        "_append",
        lambda self, run, speech, record: append(self, run, replace(speech, to=""), record),
    )


@breaks(7, 10)
def a_listener_keeping_its_slot(patch):
    post = Daemon.post

    def post_all_but_naps(self, event):
        worker = isinstance(event, Napping) and self.machine.workers.get(event.attempt)
        if not worker or any(isinstance(action, Sleep) for action in worker.program.actions):
            post(self, event)

    patch(Daemon, "post", post_all_but_naps)


@breaks("GPUs")
def always_giving_the_first_gpus(patch):
    patch(slots.Slots, "pick_gpus", lambda self, task: list(range(task.spec.gpus)))


@breaks("GPUs")
def lending_a_gpu_to_anyone(patch):
    count = slots.Slots._count

    def count_and_let_go(self, seat, sign):
        count(self, seat, sign)
        if seat.idle:
            for holders in self._holders_beside(seat):
                holders.remove(seat)
            seat.gpus = []

    patch(slots.Slots, "_count", count_and_let_go)


@breaks("memory")
def reserving_no_memory(patch):
    load_for = slots.Slots.load_for
    patch(
        slots.Slots,
        "load_for",
        lambda self, *who, **how: replace(load_for(self, *who, **how), memory=self._memory),
    )


@breaks("secrets")
def placing_without_regard_to_secrets(patch):
    need_of = Need.of
    patch(Need, "of", lambda spec: need_of(spec)._replace(secrets=()))


@breaks("placement")
def refusing_what_only_a_peer_could_run(patch):
    hopeless = intake.hopeless
    patch(intake, "hopeless", lambda spec, members: hopeless(spec, members[:1]))


@breaks(2, 3, swarms=True)
def trusting_a_convoys_markers_after_a_power_cut(patch):
    conduct = Daemon._conduct

    def trusting(self, attempt):
        if (job := self.jobs.get(attempt)) and job.start.unsynced_in:
            job.start.unsynced_in = self.boot
        conduct(self, attempt)

    patch(Daemon, "_conduct", trusting)


@breaks(7, swarms=True)
def freeing_the_slot_of_a_convoy_that_goes_on(patch):
    on_end = Lineup.on_end

    def without_handing_over(self, attempt, event):
        self._convoys.leave(attempt.id)
        on_end(self, attempt, event)

    patch(Lineup, "on_end", without_handing_over)


def first_breach(first, swarms):
    for seed in range(first, SEEDS_MAX):
        try:
            World(seed, swarms=swarms).run()
        except Broken as breach:
            return seed, breach
    pytest.fail(f"{SEEDS_MAX} seeds did not show the bug")


@pytest.mark.parametrize(("plant", "promises", "first", "swarms"), BUGS)
def test_a_planted_bug_is_caught_and_its_seed_replays(plant, promises, first, swarms, monkeypatch):
    plant(monkeypatch.setattr)
    seed, breach = first_breach(first, swarms)
    print(f"seed {seed}: {breach}")
    assert breach.promise in promises
    again = World(seed, trace=True, swarms=swarms)
    with pytest.raises(Broken) as second:
        again.run()
    assert str(second.value) == str(breach)
    assert "daemon starts" in str(again.trace)
