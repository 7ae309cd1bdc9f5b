"""The hosts of one running engine: giving its driver jobs, and reading what it uses."""

import json
import re
import select
import subprocess
from contextlib import suppress
from pathlib import Path

import lab
from agents.scripted import Server

DRIVERS = Path(__file__).with_name("drivers")
PATIENCE_SECONDS = 1800
# In smaps: the offset, device and inode of a mapping, and then its figures.
MAPPING = re.compile(r"^\w+-\w+ \S+ (\w+ \S+ \d+)(.*?)^VmFlags", re.MULTILINE | re.DOTALL)


class Failed(Exception):
    """An engine crashed, hung or gave wrong results."""


class Stage:
    """One engine's hosts. `worksite` is the one that runs the tasks."""

    def __init__(self, folder, programs, stack):
        self.folder = folder
        self.programs = programs  # Those of Byway's install.
        self.stack = stack
        self.hosts = []
        self.model = Server()
        self.model.script = lambda request: "done"
        stack.callback(self.model.close)

    @property
    def worksite(self):
        return self.hosts[-1]

    def alone(self):
        """A host with only a loopback."""
        self.hosts = [lab.Host("ash", self.folder / "hosts" / "ash")]
        self.stack.callback(self.worksite.close)
        return self.worksite

    def pair(self):
        lan = self.stack.enter_context(lab.Lan(self.folder))
        self.hosts = [lan.add(), lan.add()]
        return lan

    def drive(self, python, driver, *arguments):
        host = self.hosts[0]
        host.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"])
        self._log = host.cwd / "driver.log"
        with open(self._log, "w") as log:
            argv, env = [python, DRIVERS / driver, *arguments], {"TMPDIR": str(host.cwd)}
            self.driver = host.spawn(argv, env=env, stdin=subprocess.PIPE, stderr=log, bufsize=0)
        self.stack.callback(self.driver.stdin.close)

    def do(self, job, size=1, repeats=1):
        """When each repeat began and ended, by `time.monotonic`."""
        with suppress(BrokenPipeError):
            self.driver.stdin.write(json.dumps([job, size, repeats]).encode() + b"\n")
        answered, _, _ = select.select([self.driver.stdout], [], [], PATIENCE_SECONDS)
        if not (answered and (line := self.driver.stdout.readline())):
            said = self._log.read_text(errors="replace")[-2000:]
            raise Failed(f"{job} of {size} {'failed' if answered else 'hung'}\n{said}")
        return json.loads(line)

    def pss_mib(self):
        """Of all processes on the worksite."""
        total = 0
        for process in self.worksite.processes():
            with suppress(OSError, IndexError):
                total += _kib(Path(f"/proc/{process.pid}/smaps_rollup").read_text(), "Pss")
        return total / 1024

    def unshared_mib(self):
        """What its PSS would be if no other host had a share in the pages of its libraries."""
        anonymous, mapped = 0, {}
        for process in self.worksite.processes():
            with suppress(OSError, IndexError):
                folder = Path(f"/proc/{process.pid}")
                anonymous += _kib((folder / "smaps_rollup").read_text(), "Pss_Anon")
                for part, text in MAPPING.findall((folder / "smaps").read_text()):
                    resident = _kib(text, "Rss") - _kib(text, "Anonymous")
                    mapped[part] = max(mapped.get(part, 0), resident)
        return (anonymous + sum(mapped.values())) / 1024

    def cpu_seconds(self):
        """By thread, from the scheduler, since ticks are too coarse for an idle process."""
        seconds = {}
        for process in self.worksite.processes():
            with suppress(OSError):
                for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
                    seconds[path] = int(path.read_text().split()[0]) / 1e9
        return seconds

    def processes_made(self):
        """Since the worksite booted. It has its own pids, so the next one counts them."""
        return int(self.worksite.run(["sh", "-c", "echo $$"]).stdout)


def _kib(text, field):
    return int(text.partition(f"\n{field}:")[2].split()[0])
