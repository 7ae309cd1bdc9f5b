"""Moving one output stream from its pipe to its file.

The program gets a pipe rather than the file, which `>/dev/stderr` would truncate. When the disk
is full the pump stops reading, so the program waits and no byte is lost.
"""

import os

from byway.protocol.masking import Mask

READ_BYTES = 256 << 10


class Pump:
    def __init__(self, path: str, masks: list[bytes]) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.size = 0
        self.at_end = False
        self.overflowed = False
        self._mask = Mask(masks) if masks else None
        self._path = path
        self._file: int | None = None  # Made on first use: most tasks leave a stream empty.
        self._held = b""

    @property
    def stuck(self) -> bool:
        return bool(self._held)

    def move(self, allowance: int, *, may_drop: bool) -> bool:
        """Move one piece, or as much as is allowed. False if there is none, or the disk is full."""
        if not self._held and not self.at_end:
            try:
                piece = os.read(self.reader, READ_BYTES)
            except BlockingIOError:
                return False
            self.at_end = not piece
            piece = self._mask.apply(piece) if self._mask else piece
            self.overflowed |= len(piece) > allowance
            self._held = piece[: max(0, allowance)]
        if not self._held:
            return not self.at_end
        try:
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            while self._held:
                written = os.write(self._file, self._held)
                self.size += written
                self._held = self._held[written:]
        except OSError:
            if not may_drop:
                return False
            self._held = b""
        return True

    def close(self) -> None:
        os.close(self.reader)
        if self._file is not None:
            os.close(self._file)
