"""What a host runs on: network, pid, mount and uts namespaces that last for one boot."""

import os
import subprocess
import uuid
from contextlib import suppress

import psutil

from lab import enclosure
from lab.waiting import wait_until

# This becomes process 1. By ignoring SIGCHLD it has the kernel reap the orphans.
BOOT = """
cd "$1"
hostname "$2"
if [ -e /etc/machine-id ]; then mount --bind machine-id /etc/machine-id; fi
mount --bind boot-id /proc/sys/kernel/random/boot_id
mount -t tmpfs tmpfs "${1%/*}"  # Hides the other hosts' folders.
mkdir "$1"
mount --no-canonicalize --rbind . "$1"
ip link set lo up
echo booted
exec env --ignore-signal=CHLD cat
"""


class Machine:
    def __init__(self, name, folder):
        enclosure.require("unshare", "nsenter", "mount", "hostname", "ip")
        (folder / "boot-id").write_text(f"{uuid.uuid4()}\n")
        unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        self._keeper = subprocess.Popen(
            [*unshare, "sh", "-ec", BOOT, "boot", folder, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        said = self._keeper.stdout.readline()
        assert said == b"booted\n", f"{name} did not boot: {said!r}"
        [self.init] = psutil.Process(self._keeper.pid).children()

    def popen(self, argv, **options):
        # Left to `nsenter --pid`, the process would be a grandchild that signals do not reach.
        with enclosure.children_among(self.init.pid):
            enter = ["nsenter", f"--target={self.init.pid}", "--net", "--uts", "--mount"]
            return subprocess.Popen([*enter, *argv], **options)

    def processes(self):
        ours = os.readlink(f"/proc/{self.init.pid}/ns/pid")
        found = _processes(lambda process: os.readlink(f"/proc/{process.pid}/ns/pid") == ours)
        return [process for process in found if process != self.init]

    def outer_pid(self, pid):
        """The number that we know a process by, given its number on this machine."""
        for process in self.processes():
            with suppress(OSError), open(f"/proc/{process.pid}/status") as status:
                if any(
                    line.startswith("NSpid") and int(line.split()[-1]) == pid for line in status
                ):
                    return process.pid
        raise ProcessLookupError(pid)

    def halt(self, children):
        self.init.kill()
        for child in children:  # A pid namespace lasts until all in it have been reaped.
            child.wait()
        self._keeper.communicate()


class SharedMachine:
    """Stands in where namespaces are forbidden. It is enough for a daemon that opens no port."""

    def __init__(self, name, folder):
        self._prefix = f"{folder}/"

    def popen(self, argv, **options):
        return subprocess.Popen(argv, **options)

    def processes(self):
        def is_ours(process):
            return any(word.startswith(self._prefix) for word in process.environ().values())

        return _processes(is_ours)

    def outer_pid(self, pid):
        return pid

    def halt(self, children):
        def nothing_to_kill():
            found = self.processes()
            for process in found:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            return not found

        wait_until(nothing_to_kill)
        for child in children:
            child.kill()
            child.wait()


def _processes(wanted):
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            if wanted(process) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
