"""Logging of what others do, at a rate that they cannot raise."""

import logging
from collections import defaultdict
from collections.abc import Callable

from byway.protocol.errors import BywayError
from byway.protocol.text import clip, printable

WINDOW_SECONDS = 60.0
LINES_MAX = 10  # For each topic and window, so that junk cannot hide another kind of trouble.
LINE_CHARS_MAX = 400

log = logging.getLogger(__name__)


class Complaints:
    """A topic is a word of ours or a member's id. The text may come from anyone."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._said: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)

    def say(self, topic: str, text: str) -> None:
        """A warning, unless it has just been given."""
        text = clip(text, LINE_CHARS_MAX)
        if all(text != earlier for _, earlier in self._recent(topic)):
            self.note(topic, text, logging.WARNING)

    def explain(self, what: str, error: BywayError) -> None:
        hint = f"; {error.hint}" if error.hint else ""
        self.say(type(error).__name__, f"{what}: {error}{hint}")

    def note(self, topic: str, text: str, level: int = logging.INFO) -> None:
        recent = self._recent(topic)
        if len(recent) < LINES_MAX:
            recent.append((self._clock(), text))
            last = " (no more like this for now)" if len(recent) == LINES_MAX else ""
            log.log(level, "%s%s", printable(text), last)

    def _recent(self, topic: str) -> list[tuple[float, str]]:
        recent = self._said[topic]
        while recent and self._clock() - recent[0][0] >= WINDOW_SECONDS:
            del recent[0]
        return recent
