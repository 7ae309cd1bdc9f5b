"""Waiting on a condition, so that no test has to guess how long something takes."""

import time

PATIENCE_SECONDS = 60  # Generous, since only a failing test waits this long.


def wait_until(condition, what="", *, timeout=PATIENCE_SECONDS, interval=0.05):
    """Call `condition` until it gives something true, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(interval)
    return value
