"""Matches this node's queue with the cluster's free slots, by exchanging Loads.

An owner offers a task only where it has been told of room, and otherwise says that it is waiting.
Loads are hints: a stale one costs a Decline or a short delay, and the next one repairs it.
"""

from msgspec.structs import replace

from byway.daemon.core.context import Context
from byway.daemon.core.convoys import Convoys, kind_of_work
from byway.daemon.core.events import Reconfigured, Respond, SecretsChanged, Transmit
from byway.daemon.core.placement import SLOTS, Need, lacks, place, suits
from byway.daemon.core.queue import Queue
from byway.daemon.core.reputation import Reputation
from byway.daemon.core.slots import Slots, lane_of
from byway.protocol.ids import is_called
from byway.protocol.tasks import Member, Task
from byway.protocol.traffic import Load, Profile

NEEDS_CACHED_MAX = 1024
NO_ROOM = Load()


class Market:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.slots = Slots(context.me.slots, context.me.gpus, context.me.memory)
        self.convoys = Convoys()
        self.reputation = Reputation(context)
        self.queue = Queue()
        self.heard: dict[str, Load] = {}
        self._waiting: dict[str, None] = {}  # Peers whose Load says so.
        self._said: dict[str, Load] = {}
        self._unanswered: dict[str, int] = {}  # Slots offered to each node.
        self._wants: dict[str, int] = {}  # Where we wait, and for how many slots.
        self._suitable: dict[Need, list[str]] = {}
        self._due: dict[str, None] = {}

    def on_link_change(self, peer: str) -> None:
        self._suitable.clear()
        self.heard.pop(peer, None)
        self._waiting.pop(peer, None)
        self.slots.want(peer, 0)
        self.repeat(peer)
        self.introduce(peer)

    def on_load(self, peer: str, load: Load) -> None:
        if peer in self._context.alive:
            self.heard[peer] = load
            if load.waiting:
                self._waiting[peer] = None
            else:
                self._waiting.pop(peer, None)
            self.slots.want(peer, load.wants)

    def on_profile(self, peer: str, member: Member) -> None:
        known = self._context.alive.get(peer)
        if known and known != member and (known.id, known.epoch) == (member.id, member.epoch):
            self._context.alive[peer] = member
            self._context.tables.members.put(peer, member, is_open=True)
            self._suitable.clear()

    def on_secrets_changed(self, event: SecretsChanged) -> None:
        self._context.me.secrets = event.names
        self._changed(event.nonce)

    def on_reconfigured(self, event: Reconfigured) -> None:
        me, new = self._context.me, event.member
        me.slots, me.gpus, me.memory = new.slots, new.gpus, new.memory
        me.labels, me.drained, me.models = new.labels, new.drained, new.models
        self._context.policy = event.policy
        self.slots.resize(me.slots, me.gpus, me.memory)
        self._changed(event.nonce)

    def _changed(self, nonce: str) -> None:
        self.announce()
        self._context.emit(Respond(nonce, None, needs_commit=False))

    def announce(self) -> None:
        """This node is not what it was."""
        self._suitable.clear()
        for peer in self._context.alive:
            self.introduce(peer)
            self.update(peer)

    def introduce(self, peer: str) -> None:
        if peer in self._context.alive:
            self._context.emit(Transmit(peer, Profile(replace(self._context.me))))

    def offered(self, node: str, slots: int) -> None:
        """A negative count takes back an Offer that has been answered or given up."""
        self._unanswered[node] = self._unanswered.get(node, 0) + slots

    def offered_ahead(self) -> int:
        """The unanswered Offers at nodes that have convoys."""
        me = self._context.me.id
        return sum(
            count
            for node, count in self._unanswered.items()
            if node == me or self.heard.get(node, NO_ROOM).ahead
        )

    def answered(self, node: str, slots: int, *, accepted: bool) -> None:
        """Guess the node's room until its next Load, which follows the answer."""
        if load := self.heard.get(node):
            share, ahead = (max(0, load.share - slots), load.ahead) if accepted else (0, {})
            self.heard[node] = replace(load, share=share, ahead=ahead)

    def own_load(self, owner: str) -> Load:
        if self._context.disk != "ok" or self._context.evicted:
            return NO_ROOM
        me = self._context.me
        leaving = me.drained and bool(me.sponsor)  # Which it cannot before its own tasks have run.
        load = self.slots.load_for(owner, drained=me.drained and not (leaving and owner == me.id))
        load.leaving = leaving
        if (left := self._context.remainder(self._context.stop_at)) is not None:
            load.lasts = max(0, int(left))
        if self.lines_up_for(owner):
            load.ahead = self.convoys.room_for(owner, load.free)
        return load

    def lines_up_for(self, owner: str) -> bool:
        """A convoy keeps its slot, so it must run out when another owner's turn has come."""
        context = self._context
        return context.disk == "ok" and not (
            context.me.drained or context.evicted or self.slots.wanted_by_others(owner)
        )

    def next_placement(self) -> tuple[str, str] | None:
        """A task and a node with room for it. With none left, work out where we are waiting."""
        me = self._context.me.id
        wants: dict[str, int] = {}
        if self.queue.size and self._context.disk != "full":
            loads = self._loads()
            rivals: dict[str, list[str]] = {}  # By node: the tasks that lack only a slot there.
            for line, task in self.queue.heads():
                nodes = self.reputation.trusted(line.lane, self._nodes_for(line.need))
                stocked = self.reputation.stocked(self._context.tables.tasks.open[task].definition)
                if node := place(line.need, line.lane, nodes, loads, stocked):
                    return task, node
                for node in nodes:
                    wants.setdefault(node, 0)
                    if lacks(loads[node], line.lane, line.need) == SLOTS:
                        wants[node] = min(wants[node] or line.need.slots, line.need.slots)
                        rivals.setdefault(node, []).append(task)
            if placement := self._ahead(rivals, loads):
                return placement
        for node in (*self._wants, *wants):
            self._due[node] = None
        self._wants = wants
        self.slots.want(me, wants.get(me, 0))
        return None

    def _ahead(
        self, rivals: dict[str, list[str]], loads: dict[str, Load]
    ) -> tuple[str, str] | None:
        """A brief task, and the node with most room in convoys that nothing else waits for."""
        most, placement = 0, None
        for node, (first, *others) in rivals.items():
            if loads[node].ahead and not others:
                task = self._context.tables.tasks.open[first]
                room = loads[node].ahead.get(kind_of_work(task.definition), 0)
                room -= self._unanswered.get(node, 0)
                if room > most and task.deadline is None and task.start_by_at is None:
                    most, placement = room, (first, node)
        return placement

    def shortage(self, task: Task) -> str:
        """What a queued task is waiting for, for people."""
        need, lane, loads = Need.of(task.spec), lane_of(task), self._loads()
        nodes = self.reputation.trusted(lane, self._nodes_for(need))
        lacking = dict.fromkeys(lacks(loads[node], lane, need) or SLOTS for node in nodes)
        for sponsor in self._context.members():
            for prospect in sponsor.prospects if not need.on else ():
                if suits(prospect, need) and not prospect.drained:
                    lacking[f"{prospect.name} from `byway grow` on {sponsor.name}"] = None
        return ", or ".join(lacking) or f"{self._called(need.on)} to come back"

    def _called(self, text: str) -> str:
        named = (member.name for member in self._context.members() if is_called(member, text))
        return next(named, "a node that suits it")

    def _loads(self) -> dict[str, Load]:
        me = self._context.me.id
        loads = {me: self.own_load(me)}
        for peer in self._context.alive:
            load = self.heard.get(peer, NO_ROOM)
            if unanswered := self._unanswered.get(peer):
                load = replace(load, share=max(0, load.share - unanswered))
            loads[peer] = load
        return loads

    def _nodes_for(self, need: Need) -> list[str]:
        if need not in self._suitable:
            if len(self._suitable) >= NEEDS_CACHED_MAX:
                self._suitable.clear()
            members = [self._context.me, *self._context.alive.values()]
            self._suitable[need] = [member.id for member in members if suits(member, need)]
        return self._suitable[need]

    def update(self, peer: str) -> None:
        """Send the peer our Load in this step, if it has changed."""
        self._due[peer] = None

    def repeat(self, peer: str) -> None:
        """Send the peer our Load in this step, even if it has not changed."""
        self._said.pop(peer, None)
        self._due[peer] = None

    def flush(self) -> None:
        self._due.update(self._waiting)
        for peer in self._due:
            if peer in self._context.alive:
                wants = self._wants.get(peer)
                load = replace(self.own_load(peer), waiting=wants is not None, wants=wants or 0)
                if load != self._said.get(peer):
                    self._said[peer] = load
                    self._context.emit(Transmit(peer, load))
        self._due.clear()
