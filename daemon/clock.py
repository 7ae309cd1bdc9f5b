"""The node's own clock, which runs on through suspends, restarts and reboots.

Within one boot it is CLOCK_BOOTTIME plus a constant, so setting the wall clock does not move it.
Only the time spent switched off has to be judged by the wall clock.
"""

import time

from byway.daemon.stamp import Stamp
from byway.daemon.worker.processes import boot_id
from byway.journal.writer import Journal


class Clock:
    def __init__(self, journal: Journal, stamp: Stamp | None) -> None:
        self.offset = 0.0
        previous = journal.last_life()
        if previous and previous.boot == boot_id():
            self.offset = previous.boot_offset
        elif previous:
            # A wall clock that is now behind must not take us back past the last commit. The stamp
            # says best when that was, since the wall clock may have been set after the last record.
            if stamp and (stamp.life, stamp.position) == (previous.life, journal.last_position()):
                reached = stamp.now
            else:
                reached = max(journal.last_time(), previous.started) - previous.wall_offset
            self.offset = max(time.time() - previous.wall_offset, reached) - self.now()

    def now(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) + self.offset
