"""Real daemons on make-believe hosts, for tests, benchmarks and chaos runs.

Tests get a `Host` or a `Lan` from the fixtures in conftest.py. Any other program does this:

    lab.enclose()
    with lab.Lan(folder) as lan:
        ash, birch = lan.cluster(2)
        print(ash.delegate("--on", "birch", "--", "hostname").stdout)
"""

from lab.enclosure import Unavailable, enclose, require
from lab.host import Host
from lab.lan import Lan
from lab.sshd import Sshd
from lab.waiting import wait_until

__all__ = ["Host", "Lan", "Sshd", "Unavailable", "enclose", "require", "wait_until"]
