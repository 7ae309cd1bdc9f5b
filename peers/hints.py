"""Where nodes are said to be, and when to dial each address. No I/O.

A hint confers nothing: it only causes a dial. Each source has its own room, so a flood of
unauthenticated ones from mDNS displaces no other.

A newcomer to a large cluster would drown in handshakes if every member dialled each of its
addresses at once. So there the newcomer dials, a few at a time, and the others wait before they do.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from byway.files.config import TUNNEL_PREFIX

Source = Literal["static", "remembered", "multicast", "peer", "mdns"]
SOURCES: tuple[Source, ...] = ("static", "remembered", "multicast", "peer", "mdns")

HINTS_MAX = 2048  # For each source. A further one displaces the stalest.
DIALS_MAX = 32  # At once, for each source. Other addresses wait their turn.
HINT_SECONDS = 60.0  # What was heard is forgotten unless it is heard again.
PAUSE_SECONDS = 0.4  # After a dial that nothing answered, it is stretched.
MISSES_BEFORE_SLOWING = 1200  # Ten minutes at the least.
SLOW_PAUSE_SECONDS = 5.0
TUNNEL_PAUSE_SECONDS_MAX = 10.0  # Each try may be a login, and hosts ban those that come fast.
WRONG_PAUSE_SECONDS_MAX = 30.0
CROWD_DIALS_MAX = 6  # Instead of DIALS_MAX, in a large cluster.
NEWCOMER_SECONDS = 3.0  # After finding itself in one, for which a node waits for no other's dial.
PATIENCE_SECONDS = (1.5, 3.0)  # Stretched. After that it waits so long, at random,
RELINK_SECONDS = (0.0, 0.4)  # or so long for a node that it has had a link to.


@dataclass
class _Dialling:
    due: float = -math.inf
    misses: int = 0  # Nothing answered, this many times in a row.
    wrongs: int = 0  # Something answered, but not the node that was hinted at.
    answered: str = ""  # The last id that was proved there.
    source: Source | None = None  # Whose turn it is using, while a dial is under way.


class Hints:
    def __init__(self, static: Iterable[str]) -> None:
        self.stretch = 1
        # When each (id, address) expires, the soonest first. A configured address names no id.
        self._hints: dict[Source, dict[tuple[str, str], float]] = {each: {} for each in SOURCES}
        self._by_node: dict[str, dict[tuple[Source, str], None]] = {}
        self._by_address: dict[str, set[tuple[Source, str]]] = {}
        self._dialling: dict[str, _Dialling] = {}
        self._busy = Counter[Source]()
        self._waits: dict[str, float] = {}  # Each node that is wanted, and until when it may dial.
        self._new_until = math.inf
        for address in static:
            self.add("static", "", address, 0.0)

    def add(self, source: Source, node_id: str, address: str, now: float) -> bool:
        """Whether it is news."""
        hints = self._hints[source]
        news = hints.pop((node_id, address), None) is None
        lasting = source in ("static", "remembered")
        hints[node_id, address] = math.inf if lasting else now + HINT_SECONDS
        if news:
            self._by_node.setdefault(node_id, {})[source, address] = None
            self._by_address.setdefault(address, set()).add((source, node_id))
        if len(hints) > HINTS_MAX:
            self._drop(source, *next(iter(hints)))
        if source == "multicast" and (state := self._dialling.get(address)) and not state.wrongs:
            # It has just been heard from.
            state.due = min(state.due, now + PAUSE_SECONDS * self.stretch)
        return news

    def remember(self, node_id: str, addresses: list[str], now: float) -> None:
        """These replace the node's earlier addresses, and never expire."""
        for source, address in list(self._by_node.get(node_id, ())):
            if source == "remembered" and address not in addresses:
                self._drop(source, node_id, address)
        for address in addresses:
            self.add("remembered", node_id, address, now)
            if state := self._dialling.get(address):
                state.misses = state.wrongs = 0
                state.due = min(state.due, now + PAUSE_SECONDS)

    def forgive(self) -> None:
        """Make every address due."""
        self._waits.clear()
        self._new_until = math.inf
        for state in self._dialling.values():
            state.misses = state.wrongs = 0
            state.due = -math.inf

    def sources(self, node_id: str, addresses: list[str]) -> set[str]:
        """The first-hand sources that have rightly placed a node which proved these addresses."""
        found: set[str] = {
            source
            for source, hints in self._hints.items()
            if source in ("mdns", "multicast")
            and any((node_id, address) in hints for address in addresses)
        }
        if any(self._answered(address) == node_id for _, address in self._hints["static"]):
            found.add("static")
        return found

    def take_due(self, is_wanted: Callable[[str], bool], now: float) -> list[str]:
        """The addresses to dial now. Each must be given back to `dialled`.

        `is_wanted` is asked about each node's id, which is empty if it is not known.
        """
        self._expire(now)
        self._note_wanted([node for node in self._by_node if node and is_wanted(node)], now)
        dials_max = DIALS_MAX if self.stretch == 1 else CROWD_DIALS_MAX
        wanted: dict[Source, set[str]] = {source: set() for source in SOURCES}
        wanted["static"] = {a for _, a in self._hints["static"] if is_wanted(self._answered(a))}
        for node_id in self._waits:
            for source, address in self._open_to_dial(node_id, now):
                wanted[source].add(address)
        taken = []
        for source, addresses in wanted.items():
            states = {each: self._dialling.setdefault(each, _Dialling()) for each in addresses}
            due = [
                (state.due, random.random(), address)
                for address, state in states.items()
                if state.due <= now and not state.source
            ]
            for *_, address in sorted(due)[: max(0, dials_max - self._busy[source])]:
                states[address].source = source
                self._busy[source] += 1
                taken.append(address)
        return taken

    def _note_wanted(self, nodes: list[str], now: float) -> None:
        if self.stretch == 1:
            self._new_until, self._waits = math.inf, dict.fromkeys(nodes, now)
            return
        self._new_until = min(self._new_until, now + NEWCOMER_SECONDS)
        waits = self._waits
        self._waits = {n: waits[n] if n in waits else now + self._patience(n, now) for n in nodes}

    def _patience(self, node_id: str, now: float) -> float:
        if now < self._new_until:
            return 0.0
        has_met = any(source == "remembered" for source, _ in self._by_node[node_id])
        return self.stretch * random.uniform(*(RELINK_SECONDS if has_met else PATIENCE_SECONDS))

    def _open_to_dial(self, node_id: str, now: float) -> list[tuple[Source, str]]:
        """In a large cluster, one address at a time. One from mDNS holds up no other source's."""
        hints = list(self._by_node[node_id])
        if self.stretch == 1:
            return hints
        states = {hint: self._dialling.setdefault(hint[1], _Dialling()) for hint in hints}
        dialling = {state.source for state in states.values()} - {None}
        if now < self._waits[node_id] or dialling - {"mdns"}:
            return []
        due = [hint for hint in hints if states[hint].due <= now and not states[hint].source]
        due.sort(key=lambda hint: (hint[0] == "mdns", states[hint].due))
        return [hint for hint in due[:1] if hint[0] not in dialling]

    def dialled(self, address: str, answered: str | None, now: float) -> None:
        """`answered` is the id that was proved, empty for a stranger, or None for no answer."""
        state = self._dialling[address]
        assert state.source
        self._busy[state.source] -= 1
        state.source = None
        if address not in self._by_address:
            del self._dialling[address]
            return
        if answered is None:
            state.misses += 1
            state.wrongs = 0
            pause = PAUSE_SECONDS if state.misses < MISSES_BEFORE_SLOWING else SLOW_PAUSE_SECONDS
            pause = max(pause, PAUSE_SECONDS * self.stretch)
            if address.startswith(TUNNEL_PREFIX):
                pause = min(PAUSE_SECONDS * 2 ** min(state.misses, 16), TUNNEL_PAUSE_SECONDS_MAX)
        else:
            expected = {hinted or answered for _, hinted in self._by_address[address]}
            state.misses = 0
            state.answered = answered
            state.wrongs = 0 if answered and expected == {answered} else state.wrongs + 1
            pause = min(PAUSE_SECONDS * 2 ** min(state.wrongs, 16), WRONG_PAUSE_SECONDS_MAX)
        state.due = now + pause

    def _answered(self, address: str) -> str:
        state = self._dialling.get(address)
        return state.answered if state else ""

    def _expire(self, now: float) -> None:
        for source, hints in self._hints.items():
            while hints and hints[oldest := next(iter(hints))] <= now:
                self._drop(source, *oldest)

    def _drop(self, source: Source, node_id: str, address: str) -> None:
        del self._hints[source][node_id, address]
        del self._by_node[node_id][source, address]
        if not self._by_node[node_id]:
            del self._by_node[node_id]
        self._by_address[address].remove((source, node_id))
        if not self._by_address[address]:
            del self._by_address[address]
            if (state := self._dialling.get(address)) and not state.source:
                del self._dialling[address]
