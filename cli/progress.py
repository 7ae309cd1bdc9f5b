"""A batch's progress bar: the last line of a terminal, kept out of the way of the items' output."""

import os
import time
from collections import deque

from byway.cli.terminal import write_all
from byway.protocol.queries import Tally
from byway.protocol.text import format_duration

BAR_CHARS = 24
RATE_SECONDS = 60.0  # The time left is judged by the pace over this long.
_ERASE = b"\r\x1b[K"


class Progress:
    def __init__(self) -> None:
        self._enabled = os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._shown = False
        self._samples: deque[tuple[float, int]] = deque()

    def hide(self) -> None:
        if self._shown:
            self._shown = False
            write_all(2, _ERASE)

    def show(self, tally: Tally) -> None:
        if self._enabled:
            width = (os.get_terminal_size(2).columns or 80) - 1
            write_all(2, _ERASE + self.line(tally, time.monotonic())[:width].encode())
            self._shown = True

    def line(self, tally: Tally, now: float) -> str:
        samples = self._samples
        samples.append((now, tally.ended))
        while len(samples) > 2 and now - samples[1][0] > RATE_SECONDS:
            samples.popleft()
        filled = BAR_CHARS * tally.ended // max(tally.fed, 1)
        total = f"{tally.fed}" if tally.sealed else f"{tally.fed}+"
        parts = [f"[{'#' * filled:-<{BAR_CHARS}}] {tally.ended}/{total}"]
        if tally.unsuccessful:
            parts.append(f"{tally.unsuccessful} failed")
        since, ended_then = samples[0]
        if tally.sealed and tally.ended > ended_then:
            left = (now - since) * (tally.fed - tally.ended) / (tally.ended - ended_then)
            parts.append(f"{format_duration(max(1, round(left)))} left")
        return ", ".join(parts)
