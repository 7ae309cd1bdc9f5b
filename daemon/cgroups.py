"""Finding out whether this daemon has been given a cgroup with a memory controller.

A cgroup that has a controller on for its children can hold no process. So the daemon moves to a
leaf, and the units turn the controller off after it ends, or systemd could not start the next one.
"""

import logging
import os

from byway.daemon.worker.memory import DAEMON_GROUP, read_text, write_text

CGROUP_ROOT = "/sys/fs/cgroup"

log = logging.getLogger(__name__)


def _is_delegated(group: str) -> bool:
    """systemd marks what it delegates. Being able to write to a cgroup does not make it ours."""
    for attribute in ("user.delegate", "trusted.delegate"):
        try:
            return os.getxattr(group, attribute) == b"1"
        except OSError:
            continue
    return False


def claim_cgroup() -> str:
    """The cgroup below which attempts may have their own. Empty if there is none."""
    _, found, rest = f"\n{read_text('/proc/self/cgroup')}".partition("\n0::")
    group = CGROUP_ROOT + rest.partition("\n")[0].removesuffix(f"/{DAEMON_GROUP}")
    controllers = read_text(f"{group}/cgroup.controllers").split()
    if not (found and "memory" in controllers and _is_delegated(group)):
        return ""
    try:
        os.makedirs(f"{group}/{DAEMON_GROUP}", exist_ok=True)
        write_text(f"{group}/{DAEMON_GROUP}/cgroup.procs", os.getpid())
        write_text(f"{group}/cgroup.subtree_control", "+memory")
    except OSError as error:
        log.warning(
            "cannot use the cgroup %s (%s), so --memory is enforced by watching", group, error
        )
        return ""
    return group
