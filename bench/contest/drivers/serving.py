"""What all drivers share. A driver runs on a host, and does and times the jobs of one engine.

A job is a function of a size. It comes as a line of JSON on stdin, and its times go to stdout.
"""

import json
import os
import sys
import time


def serve(**jobs):
    """What a job gives is checked against `EXPECTED`, once the clock has stopped."""
    with os.fdopen(os.dup(1), "w", buffering=1) as answers:
        os.dup2(2, 1)  # Engines print.
        for line in sys.stdin:
            name, size, repeats = json.loads(line)
            spans = []
            for _ in range(repeats):
                started = time.monotonic()
                results = jobs[name](size)
                spans.append((started, time.monotonic()))
                expected = EXPECTED[name](size)
                assert results == expected, f"{name} of {size} gave {str(results)[:200]}"
            print(json.dumps(spans), file=answers)


def halves(size):
    """The sizes of the subtrees below the root of a tree of this many tasks."""
    return [half for half in (size // 2, (size - 1) // 2) if half]


EXPECTED = {
    "commands": lambda size: [0] * size,  # Exit codes.
    "naps": lambda size: [0] * size,
    "command": lambda size: 0,
    "calls": lambda size: list(range(size)),
    "call": lambda size: size,
    "tree": lambda size: size,
    "agent": lambda size: b"done\n",
}
