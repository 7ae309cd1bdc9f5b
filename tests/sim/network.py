"""Links between daemons. As in the mesh, each end finds out by itself that a link has died.

It is worse than TCP, since a live link may lose, double and reorder what it carries. That
takes a large cluster minutes to repair, so there a link is like TCP: if it loses anything, it ends.
"""

from collections import Counter
from copy import copy
from dataclasses import dataclass

from byway.daemon.core.events import Arrived, PeerDown, PeerUp
from byway.protocol.codec import Decoder, encode
from byway.protocol.crowds import stretch
from byway.protocol.traffic import Envelope, Traffic

TICK_SECONDS = 0.5
SILENT_TICKS_MAX = 5
LATENCY_SECONDS = 0.002
DELAY_SECONDS_MAX = 0.4

_decode = Decoder(Traffic)


@dataclass(eq=False, slots=True)
class End:
    daemon: object
    other: "End | None" = None
    silent_ticks: int = 0
    broken: bool = False  # Nothing more reaches this end.


class Network:
    def __init__(self, world):
        self._world = world
        self.cuts = []  # (sender, receiver), once for each fault that parts them.
        self.loss = self.duplication = self.reordering = 0.0
        self.carried = Counter()  # By kind.
        self._like_tcp = stretch(len(world.machines) - 1) > 1
        self._machines = list(world.machines.values())
        self._places = {machine: place for place, machine in enumerate(self._machines)}
        self._last_seen = {}
        self._doubtful = set()  # Pairs of places. Every other pair has a sound link.
        world.scope.spawn(self._keep_links())

    def connects(self, one, other):
        """Whether a query would be answered just now."""
        if not (one.serving and other.serving):
            return False
        end = one.daemon.links.get(other.id)
        return one is other or bool(end and self._hears(end) and self._hears(end.other))

    def _hears(self, end):
        here, there = end.daemon.machine, end.other.daemon.machine
        held = there.daemon is end.other.daemon and there.daemon.links.get(here.id) is end.other
        return held and not end.broken and there.frozen is None and (there, here) not in self.cuts

    def send(self, daemon, peer, traffic):
        world, random = self._world, self._world.random
        if isinstance(traffic, Envelope):
            world.tell("sent", daemon.machine, traffic)
        end = daemon.links.get(peer)
        if end is None or end.other.broken:
            return
        receiver = end.other.daemon.machine
        if (daemon.machine, receiver) in self.cuts or self._happens(
            self.loss, "fault: message lost"
        ):
            if self._like_tcp:
                end.other.broken = True
                self._doubt(daemon.machine, receiver)
            return
        self.carried[type(traffic).__name__] += 1
        for _ in range(1 + self._happens(self.duplication, "fault: message doubled")):
            delay = LATENCY_SECONDS
            if not self._like_tcp and self._happens(self.reordering, "fault: message overtaken"):
                delay += random.uniform(0, DELAY_SECONDS_MAX)
            end.other.daemon.scope.later(
                delay, self._deliver, end.other, daemon.machine.id, encode(traffic)
            )

    def _happens(self, chance, name):
        if chance and self._world.random.random() < chance:
            self._world.tally[name] += 1
            return True
        return False

    def _deliver(self, end, sender, payload):
        if end.daemon.links.get(sender) is end:
            end.daemon.post(Arrived(sender, _decode(payload)))

    def drop(self, machine, peer):
        if machine.serving and machine.daemon.links.pop(peer.id, None):
            self._doubt(machine, peer)
            self._world.tell("link_down", machine, peer)
            machine.daemon.post(PeerDown(peer.id))

    def _doubt(self, *pair):
        self._doubtful.add(tuple(sorted(self._places[machine] for machine in pair)))

    def unlinked(self):
        """The pairs that cannot ask each other just now, without a look at every pair."""
        for machine in self._machines:
            if self._last_seen.get(machine) != (state := (machine.daemon, machine.serving)):
                self._last_seen[machine] = state
                here = self._places[machine]
                self._doubtful.update((there, here) for there in range(here))
                self._doubtful.update((here, there) for there in range(here + 1, len(self._places)))
        for pair in self.cuts:
            self._doubt(*pair)
        machines = self._machines
        places = [
            (a, b) for a, b in sorted(self._doubtful) if not self.connects(machines[a], machines[b])
        ]
        self._doubtful = set(places)
        return [(machines[a], machines[b]) for a, b in places]

    def _keep_links(self):
        while True:
            for one, other in self.unlinked():
                parted = (one, other) in self.cuts or (other, one) in self.cuts
                if one.serving and other.serving and not parted:
                    self._link(one, other)
                else:
                    self._listen(one, other)
                    self._listen(other, one)
            yield TICK_SECONDS

    def _listen(self, machine, peer):
        if machine.serving and (end := machine.daemon.links.get(peer.id)) and not self._hears(end):
            end.silent_ticks += 1
            # A host that is up answers for its dead daemon at once.
            reset = peer.boot.alive and not peer.daemon and (peer, machine) not in self.cuts
            if reset or end.silent_ticks >= SILENT_TICKS_MAX:
                self.drop(machine, peer)

    def _link(self, one, other):
        near, far = End(one.daemon), End(other.daemon)
        near.other, far.other = far, near
        self._world.tell("link_up", one, other)
        for end in (near, far):
            member = copy(end.other.daemon.member)
            end.daemon.links[member.id] = end
            end.daemon.post(PeerUp(member))
