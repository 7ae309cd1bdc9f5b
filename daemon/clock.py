"""The node's own clock, which runs on through suspends, restarts and reboots.

Within one boot it is CLOCK_BOOTTIME plus a constant, so setting the wall clock does not move it.
Only the time spent switched off has to be judged by the wall clock.
"""

import time

from byway.journal.writer import Life


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


class Clock:
    def __init__(self, previous: Life | None, last_record_time: float) -> None:
        self.offset = 0.0
        if previous and previous.boot == boot_id():
            self.offset = previous.boot_offset
        elif previous:
            wall = max(time.time(), last_record_time, previous.started)
            self.offset = wall - previous.wall_offset - self.now()

    def now(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) + self.offset
