"""Where nodes are said to be, and when to dial each address. No I/O.

A hint confers nothing: it only causes a dial. Each source has its own room, so a flood of
unauthenticated ones from mDNS displaces no other.
"""

import math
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
PAUSE_SECONDS = 0.4
MISSES_BEFORE_SLOWING = 1200  # Ten minutes at the least.
SLOW_PAUSE_SECONDS = 5.0
TUNNEL_PAUSE_SECONDS_MAX = 10.0  # Each try may be a login, and hosts ban those that come fast.
WRONG_PAUSE_SECONDS_MAX = 30.0


@dataclass
class _Dialling:
    due: float = -math.inf
    misses: int = 0  # Nothing answered, this many times in a row.
    wrongs: int = 0  # Something answered, but not the node that was hinted at.
    answered: str = ""  # The last id that was proved there.
    source: Source | None = None  # Whose turn it is using, while a dial is under way.


class Hints:
    def __init__(self, static: Iterable[str]) -> None:
        # When each (id, address) expires. A configured address names no id.
        self._hints: dict[Source, dict[tuple[str, str], float]] = {each: {} for each in SOURCES}
        self._hints["static"] = {("", address): math.inf for address in static}
        self._dialling: dict[str, _Dialling] = {}

    def add(self, source: Source, node_id: str, address: str, now: float) -> bool:
        """Whether it is news."""
        hints = self._hints[source]
        news = hints.pop((node_id, address), None) is None
        hints[node_id, address] = math.inf if source == "remembered" else now + HINT_SECONDS
        if len(hints) > HINTS_MAX:
            del hints[next(iter(hints))]
        if source == "multicast" and (state := self._dialling.get(address)) and not state.wrongs:
            state.due = min(state.due, now + PAUSE_SECONDS)  # It has just been heard from.
        return news

    def remember(self, node_id: str, addresses: list[str], now: float) -> None:
        """These replace the node's earlier addresses, and never expire."""
        for key in [key for key in self._hints["remembered"] if key[0] == node_id]:
            del self._hints["remembered"][key]
        for address in addresses:
            self.add("remembered", node_id, address, now)
            if state := self._dialling.get(address):
                state.misses = state.wrongs = 0
                state.due = min(state.due, now + PAUSE_SECONDS)

    def forgive(self) -> None:
        """Make every address due."""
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
        busy = Counter(state.source for state in self._dialling.values())
        taken = []
        for source, hints in self._hints.items():
            wanted = {
                address: self._dialling.setdefault(address, _Dialling())
                for hinted, address in hints
                if is_wanted(hinted or self._answered(address))
            }
            due = [
                (state.due, address)
                for address, state in wanted.items()
                if state.due <= now and not state.source
            ]
            for _, address in sorted(due)[: DIALS_MAX - busy[source]]:
                wanted[address].source = source
                taken.append(address)
        return taken

    def dialled(self, address: str, answered: str | None, now: float) -> None:
        """`answered` is the id that was proved, empty for a stranger, or None for no answer."""
        state = self._dialling[address]
        state.source = None
        if answered is None:
            state.misses += 1
            state.wrongs = 0
            pause = PAUSE_SECONDS if state.misses < MISSES_BEFORE_SLOWING else SLOW_PAUSE_SECONDS
            if address.startswith(TUNNEL_PREFIX):
                pause = min(PAUSE_SECONDS * 2 ** min(state.misses, 16), TUNNEL_PAUSE_SECONDS_MAX)
        else:
            expected = {
                hinted or answered
                for hints in self._hints.values()
                for hinted, where in hints
                if where == address
            }
            state.misses = 0
            state.answered = answered
            state.wrongs = 0 if answered and expected == {answered} else state.wrongs + 1
            pause = min(PAUSE_SECONDS * 2 ** min(state.wrongs, 16), WRONG_PAUSE_SECONDS_MAX)
        state.due = now + pause

    def _answered(self, address: str) -> str:
        state = self._dialling.get(address)
        return state.answered if state else ""

    def _expire(self, now: float) -> None:
        for hints in self._hints.values():
            for key in [key for key, expires in hints.items() if expires <= now]:
                del hints[key]
        hinted = {address for hints in self._hints.values() for _, address in hints}
        self._dialling = {
            address: state
            for address, state in self._dialling.items()
            if address in hinted or state.source
        }
