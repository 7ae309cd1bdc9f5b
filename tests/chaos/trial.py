"""One chaos run: people give orders while faults strike, then all is mended and must finish."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass

from chaos.faults import Faults
from chaos.jobs import NOTE, Entry, Job, make_job
from lab import Host, enclosure

OPEN_RUNS_MAX = 6
SLOTS = 4
FAULT_GAP_SECONDS = (0.5, 4.0)
TICK_SECONDS = 0.1
RETRY_SECONDS = 0.5
RECOVERY_SECONDS_MAX = 180  # Once all is mended, for every run to end.


@dataclass
class Order:
    """A root, and what its submitter has been told of it."""

    job: Job
    host: Host
    ends: str  # by itself, cancelled, or at its deadline
    max_tasks: int | None
    id: str = ""
    verdict: dict | None = None


class Trial:
    def __init__(self, lan, seed, hosts, faults):
        self.lan = lan
        self.ledger = lan.shared / "ledger"
        self.orders = []
        self.faults = Faults(lan, seed, faults, self._say)
        self._seed = seed
        self._people = []
        self.disk = _disk()
        self.ledger.touch()
        (lan.shared / "note").write_text(NOTE)
        for host in lan.enrol([lan.add(disk=self.disk, megabytes=192) for _ in range(hosts)]):
            host.set_clock(0)
            host.up("--slots", SLOTS)
        lan.converge()
        self._began = time.monotonic()

    def _now(self):
        return time.monotonic() - self._began

    def _say(self, text):
        print(f"{self._now():6.1f} s  {text}", flush=True)

    def entries(self):
        return [Entry(*line.split()) for line in self.ledger.read_text().splitlines()]

    def run(self, seconds):
        rng = random.Random(f"gaps {self._seed}")
        strike_at = rng.uniform(*FAULT_GAP_SECONDS)
        while self._now() < seconds:
            if len(self._people) < OPEN_RUNS_MAX:
                self._people.append(self._person(len(self.orders)))
            self.faults.mend(self._now())
            if self._now() >= strike_at:
                self.faults.strike(self._now())
                strike_at = self._now() + rng.uniform(*FAULT_GAP_SECONDS)
            self._tick()
        self.faults.mend()
        self._say("all is mended")
        give_up_at = self._now() + RECOVERY_SECONDS_MAX
        while self._people and self._now() < give_up_at:
            self._tick()

    def _tick(self):
        self._people = [person for person in self._people if next(person, False) is None]
        time.sleep(TICK_SECONDS)

    def _person(self, number):
        """Submits a run, may cancel it, and waits for it. Yields whenever it would block."""
        rng, hosts = random.Random(f"run {self._seed} {number}"), self.lan.hosts
        ends = rng.choices(["by itself", "cancelled", "at its deadline"], [7, 2, 1])[0]
        job = make_job(rng, f"r{number}", [h.name for h in hosts], endless=ends != "by itself")
        order = Order(job, rng.choice(hosts), ends, rng.choice([None, None, 3]))
        self.orders.append(order)
        job.write(self.lan.shared)
        # With a key it is safe to ask again when no answer came.
        submit = ["delegate", "--detach", "--key", job.name, "--owner", order.host.name]
        submit += ["--max-tasks", order.max_tasks] if order.max_tasks else []
        submit += ["--deadline", "5s"] if ends == "at its deadline" else []
        submit += job.arguments(self.lan.shared)
        while not order.id:
            order.id = (yield from self._command(rng.choice(hosts), submit)).stdout.strip()
        if ends == "cancelled":
            yield from self._pause(rng.uniform(0, 5))
            while True:
                cancel = ["byway", "cancel", "--no-wait", order.id]
                said = yield from self._command(rng.choice(hosts), cancel)
                if said.returncode == 0 and "disk is full" not in said.stderr:
                    break
        while not order.verdict:
            wait = ["byway", "wait", "--json", order.id]
            said = yield from self._command(rng.choice(hosts), wait)
            if said.returncode >= 0 and said.stdout:
                order.verdict = json.loads(said.stdout)

    def _pause(self, seconds):
        until = self._now() + seconds
        while self._now() < until:
            yield

    def _command(self, host, argv):
        while not host.is_on or self.faults.is_frozen(host):
            yield
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            client = host.spawn(argv, stdout=stdout, stderr=stderr)
            while client.poll() is None:
                yield
            stdout.seek(0)
            stderr.seek(0)
            said = subprocess.CompletedProcess(
                argv, client.returncode, stdout.read(), stderr.read()
            )
        if said.returncode and not said.stdout:
            yield from self._pause(RETRY_SECONDS)
        return said

    def keep_folders(self, target):
        """The hosts' disks go when the LAN does. `gather --from` reads these copies."""
        for host in self.lan.hosts:
            host.byway("down", check=False)
            skipped = shutil.ignore_patterns("*socket", "work")
            shutil.copytree(host.home, f"{target}/{host.name}", ignore=skipped)


def _disk():
    """Only an image on a loop device loses what was not synced, and only root may mount one."""
    is_root = os.environ.get(enclosure.MARK) == "root"
    usable = is_root and os.path.exists("/dev/loop-control") and shutil.which("mkfs.ext4")
    return "ext4" if usable else "tmpfs"
