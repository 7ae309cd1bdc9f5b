"""Taking secrets' values out of a stream, however it is cut into pieces."""

import re
from collections.abc import Iterable

MASK = b"***"
SECRETS_VARIABLE = "BYWAY_SECRETS"  # The names of those that a task was given.


class Mask:
    def __init__(self, values: Iterable[bytes]) -> None:
        self._values = sorted(filter(None, values), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._values)))
        self._held = b""

    def apply(self, piece: bytes) -> bytes:
        """An empty piece ends the stream. Until then, what might begin a value is held back."""
        if not self._values:
            return piece
        data = self._held + piece
        parts, done = [], 0
        cut = self._doubtful_from(data, 0) if piece else len(data)
        while (match := self._pattern.search(data, done)) and match.start() < cut:
            parts += [data[done : match.start()], MASK]
            if (done := match.end()) > cut:
                cut = self._doubtful_from(data, done)
        self._held = data[cut:]
        return b"".join([*parts, data[done:cut]])

    def _doubtful_from(self, data: bytes, least: int) -> int:
        """Where the longest end of `data` starts that is an unfinished value."""
        earliest = len(data)
        for value in self._values:
            start = data.find(value[:1], max(least, len(data) - len(value) + 1))
            while 0 <= start < earliest and not value.startswith(data[start:]):
                start = data.find(value[:1], start + 1)
            earliest = min(earliest, start) if start >= 0 else earliest
        return earliest
