"""The core: events and the time go in, and a Step comes out.

It does no I/O, so the daemon and the simulator drive the very same code.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, get_args

from byway.daemon.core import events
from byway.daemon.core.batches import Batches
from byway.daemon.core.borrowing import Borrowing
from byway.daemon.core.budgets import Budgets
from byway.daemon.core.bus import Bus
from byway.daemon.core.cells import Cells
from byway.daemon.core.checks import Checks
from byway.daemon.core.context import Context
from byway.daemon.core.desk import Desk
from byway.daemon.core.endings import Endings
from byway.daemon.core.events import Event, Step
from byway.daemon.core.executor import Executor
from byway.daemon.core.gates import Gates
from byway.daemon.core.intake import Intake
from byway.daemon.core.market import Market
from byway.daemon.core.owner import Owner
from byway.daemon.core.post import Post
from byway.daemon.core.reconciling import Reconciling
from byway.daemon.core.scopes import Scopes
from byway.daemon.core.tables import Archive
from byway.daemon.core.tickets import Tickets
from byway.protocol import messages
from byway.protocol.crowds import stretch
from byway.protocol.records import Record
from byway.protocol.tasks import Member, Outcome, State
from byway.protocol.traffic import Ack, Asking, Envelope, Halt, Load, Profile, Traffic

TICK_SECONDS = 1.0
TURNS_PER_REPEAT = 5  # How often Loads, Profiles and Askings go, though nothing has changed.
SUSPEND_SECONDS = 5.0  # A longer gap between two steps means that this node was not running.


class Node:
    """Call `handle` when there are events, and no later than `next_due`."""

    def __init__(
        self,
        me: Member,
        life: str,
        archive: Archive,
        now: float,
        wall: float,
        *,
        restored: bool = False,
        boot: str = "",
    ) -> None:
        self.context = context = Context(me, life, boot or life, archive, now, wall)
        self.market = market = Market(context)
        self._post = post = Post(context)
        self._endings = endings = Endings(context, post)
        self._owner = owner = Owner(context, post, endings, market)
        self._executor = executor = Executor(context, post, endings, market)
        self._tickets = tickets = Tickets(context, post, executor, market.slots)
        self.desk = desk = Desk(context, endings, tickets)
        cells = Cells(context, post)
        self._bus = bus = Bus(context, post, cells)
        gates = Gates(context, post, owner)
        self._intake = intake = Intake(context, post, endings, owner, cells, bus, gates)
        checks = Checks(context, owner, intake)
        owner.on_objection = gates.on_objection
        owner.begin_checks, owner.on_checker_settled = checks.begin, checks.on_settled
        batches = Batches(context, post, endings, market, owner, intake)
        scopes = Scopes(context, post, endings, owner)
        owner.on_batch_change, owner.review_scope = batches.on_change, scopes.review
        self._borrowing = borrowing = Borrowing(context, market, owner, executor)
        self._ticks = 0
        self._on_message: dict[type, Callable[[str, Any], None]] = {
            messages.Submit: intake.on_submit,
            messages.Charge: intake.on_charge,
            messages.Charged: intake.on_charged,
            messages.Offer: executor.on_offer,
            messages.Supersede: executor.on_supersede,
            messages.Finish: executor.on_finish,
            messages.Accept: owner.on_accept,
            messages.Decline: owner.on_decline,
            messages.Result: owner.on_result,
            messages.Ended: endings.on_ended,
            messages.Remember: cells.on_remember,
            messages.Plant: cells.on_plant,
            messages.Mark: cells.on_mark,
            messages.Feed: batches.on_feed,
            messages.Close: scopes.on_close,
            messages.Decide: gates.on_decide,
            messages.Spend: Budgets(context, post).on_spend,
            messages.Say: bus.on_say,
            messages.Hear: bus.on_hear,
            messages.Unhear: bus.on_unhear,
            **dict.fromkeys(get_args(messages.Answering), tickets.on_answer),
        }
        self._on_event: dict[type, Callable[[Any], None]] = {
            events.Arrived: lambda event: self._on_traffic(event.peer, event.traffic),
            events.PeerUp: lambda event: self._on_peer_up(event.member),
            events.PeerDown: lambda event: self._on_peer_down(event.node),
            events.PeerRevoked: lambda event: self._on_revoked(event.node),
            events.Called: desk.on_called,
            events.Left: lambda event: tickets.withdraw(event.nonce),
            events.SecretsChanged: market.on_secrets_changed,
            events.Reconfigured: market.on_reconfigured,
            events.Delivered: desk.on_delivered,
            events.Napping: lambda event: market.slots.nap(event.attempt, event.asleep),
            events.Attending: scopes.on_attending,
            events.Overdue: executor.on_overdue,
            events.Exited: self._on_exited,
            events.Lingering: executor.lineup.on_lingering,
            events.Leaving: lambda _: market.convoys.end(),
            events.Returned: executor.lineup.on_returned,
            events.Collected: owner.on_collected,
            events.Found: Reconciling(context, owner, executor).on_found,
            events.Disk: self._on_disk,
            events.Expecting: borrowing.on_expecting,
            events.Leased: borrowing.on_leased,
            events.Evicted: borrowing.on_evicted,
        }
        owner.recover()
        if restored:
            self._void()
        executor.recover()
        tickets.on_link_change()
        context.timers.set(self._tick, "", now)

    def _void(self) -> None:
        """The journal is a backup, so nothing that it shows as open can be believed."""
        reason = f"{self.context.me.name} was restored from a backup"
        outcome = Outcome(State.LOST, reason=reason, hint="it may have run")
        self._executor.void(outcome)
        self._tickets.void(reason)
        self._bus.void()
        self._owner.void(outcome)
        for peer in list(self.context.tables.channels.open):
            self._post.reset(peer)

    def next_due(self) -> float:
        return self.context.timers.next_due()

    def handle(self, batch: Iterable[Event], now: float, wall: float) -> Step:
        context = self.context
        if now - context.now > SUSPEND_SECONDS:
            # Peers that we could not have heard are not to blame for their silence.
            context.silent_since = dict.fromkeys(context.silent_since, now)
            context.awake_since = now
        context.now, context.wall = now, wall
        self._settle_down()
        for event in batch:
            self._on_event[type(event)](event)
            self._settle_down()
        while placement := self.market.next_placement():
            self._owner.offer(*placement)
            self._settle_down()
        self._post.flush()
        self.market.flush()
        return context.finish_step()

    def _settle_down(self) -> None:
        """Handle messages to ourselves, and alarms that are due, until there are no more."""
        context, loopback = self.context, self._post.loopback
        while True:
            context.trigger = None
            if loopback:
                self._receive(context.me.id, *loopback.popleft())
            elif due := context.timers.take_due(context.now):
                alarm, key = due
                alarm(key)
            else:
                return

    def _receive(self, sender: str, message: messages.Message, record: Record) -> None:
        self.context.trigger = record
        self._on_message[type(message)](sender, message)

    def _on_traffic(self, peer: str, traffic: Traffic) -> None:
        match traffic:
            case Envelope():
                if opened := self._post.open_envelope(peer, traffic):
                    self._receive(peer, *opened)
            case Ack():
                self._post.on_ack(peer, traffic)
            case Load():
                self.market.on_load(peer, traffic)
            case Profile():
                known = self.context.alive.get(peer)
                self.market.on_profile(peer, traffic.member)
                if known:
                    self._borrowing.on_prospects_changed(known.prospects, traffic.member.prospects)
            case Asking():
                self._endings.on_asking(peer, traffic)
            case Halt():
                # The sender may yet forget this, so it does not count as knowing.
                self._endings.on_ended(self.context.me.id, traffic.ended)

    def _on_peer_up(self, member: Member) -> None:
        context, peer = self.context, member.id
        known = context.tables.members.open.get(peer)
        if known != member:
            context.tables.members.put(peer, member, is_open=True)
        context.alive[peer] = member
        context.silent_since.pop(peer, None)
        if known and known.epoch != member.epoch:
            self._write_off(peer, "was restored from a backup")
        if known:
            self._borrowing.on_prospects_changed(known.prospects, member.prospects)
        self._post.resend(peer)
        self._endings.ask(peer)
        self.market.on_link_change(peer)
        self._owner.on_link_change(peer)
        self._tickets.on_link_change()

    def _write_off(self, peer: str, fate: str) -> None:
        """Nothing that is open between the peer and this node will be answered."""
        self._post.reset(peer)
        self._owner.on_peer_lost(peer, fate)
        self._intake.on_peer_lost(peer, fate)
        self._executor.on_peer_lost(peer, fate)
        self._bus.void(peer)
        self._tickets.void(f"{self.context.name_of(peer)} {fate}", owner=peer)

    def _on_revoked(self, node: str) -> None:
        context, is_me = self.context, node == self.context.me.id
        peers = list(context.tables.members.open) if is_me else [node]
        context.revoked.update(peers)
        for peer in peers:
            context.silent_since.pop(peer, None)
            if peer in context.tables.channels.open:
                fate = f"is out of reach, as {context.me.name} was revoked"
                gone = "has ended its job" if context.was_borrowed(peer) else "was revoked"
                self._write_off(peer, fate if is_me else gone)
        self._owner.refuse_stranded(list(context.tables.tasks.open.values()))

    def _on_peer_down(self, peer: str) -> None:
        if self.context.alive.pop(peer, None):
            self.context.silent_since[peer] = self.context.now
            self.market.on_link_change(peer)
            self._owner.on_link_change(peer)
            self._tickets.on_link_change()

    def _on_exited(self, event: events.Exited) -> None:
        self._tickets.withdraw_all(event.attempt)
        self._executor.on_exited(event)

    def _on_disk(self, event: events.Disk) -> None:
        self.context.disk = event.state
        for peer in self.context.alive:
            self.market.update(peer)

    def _tick(self, _: str) -> None:
        """Peers take turns, since a Load for each at every tick would swamp a large cluster."""
        self._ticks += 1
        self._borrowing.refuse_outlasting()
        ticks_per_turn = stretch(len(self.context.alive))
        turn, first = divmod(self._ticks, ticks_per_turn)
        for peer in islice(self.context.alive, first, None, ticks_per_turn):
            repeating = not (turn + first) % TURNS_PER_REPEAT
            if repeating:
                self.market.repeat(peer)
                self.market.introduce(peer)
            else:
                self.market.update(peer)
            if repeating or ticks_per_turn > 1:
                self._endings.ask(peer)
        self.context.timers.set(self._tick, "", self.context.now + TICK_SECONDS)
