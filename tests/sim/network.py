"""Links between daemons. As in the mesh, each end finds out by itself that a link has died.

It is worse than TCP, since a live link may lose, double and reorder what it carries.
"""

from copy import copy
from dataclasses import dataclass
from itertools import combinations

from byway.daemon.core.events import Arrived, PeerDown, PeerUp
from byway.protocol.codec import Decoder, encode
from byway.protocol.traffic import Envelope, Traffic

TICK_SECONDS = 0.5
SILENT_TICKS_MAX = 5
LATENCY_SECONDS = 0.002
DELAY_SECONDS_MAX = 0.4

_decode = Decoder(Traffic)


@dataclass(eq=False)
class End:
    daemon: object
    other: "End | None" = None
    silent_ticks: int = 0


class Network:
    def __init__(self, world):
        self._world = world
        self.cuts = []  # (sender, receiver), once for each fault that parts them.
        self.loss = self.duplication = self.reordering = 0.0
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
        return held and there.frozen is None and (there, here) not in self.cuts

    def send(self, daemon, peer, traffic):
        world, random = self._world, self._world.random
        if isinstance(traffic, Envelope):
            world.tell("sent", daemon.machine, traffic)
        end = daemon.links.get(peer)
        if end is None or (daemon.machine, end.other.daemon.machine) in self.cuts:
            return
        if self._happens(self.loss, "fault: message lost"):
            return
        for _ in range(1 + self._happens(self.duplication, "fault: message doubled")):
            delay = LATENCY_SECONDS
            if self._happens(self.reordering, "fault: message overtaken"):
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
            self._world.tell("link_down", machine, peer)
            machine.daemon.post(PeerDown(peer.id))

    def _keep_links(self):
        while True:
            for one, other in combinations(self._world.machines.values(), 2):
                if self.connects(one, other):
                    continue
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
