"""Real daemons on make-believe hosts, for tests, benchmarks and chaos runs."""

from lab.enclosure import Unavailable, enclose, require
from lab.waiting import wait_until

__all__ = ["Unavailable", "enclose", "require", "wait_until"]
