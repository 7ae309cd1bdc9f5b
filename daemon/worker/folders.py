"""Attempts' empty folders are used again, since a disk may take a millisecond to remove one."""

import os
import stat

MODE = 0o700


class SpareFolders:
    """Keeps up to `count` of them, under names that begin with `stem`."""

    def __init__(self, stem: str, count: int) -> None:
        self._vacant = [f"{stem}.{number}" for number in range(count)]
        self._kept: list[str] = []

    def make(self, path: str) -> None:
        if self._kept:
            self._vacant.append(spare := self._kept.pop())
            try:
                os.rename(spare, path)
                return
            except OSError:
                pass  # Somebody has removed it, or an earlier life has filled the other.
        os.makedirs(path, mode=MODE, exist_ok=True)

    def take_back(self, path: str) -> bool:
        """False, and it stays where it is, unless it is as good as new."""
        try:
            if not self._vacant or os.lstat(path).st_mode != stat.S_IFDIR | MODE:
                return False
            if os.listdir(path):
                return False
            os.rename(path, self._vacant[-1])
        except OSError:
            return False
        self._kept.append(self._vacant.pop())
        return True
