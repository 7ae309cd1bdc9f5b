"""The engines, and how each is started on fresh lab hosts with two slots."""

import json
import os
import re
import select
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

import lab
from agents.scripted import Server
from agents.serving import equip
from contest import handicaps, rivals

DRIVERS = Path(__file__).with_name("drivers")
PATIENCE_SECONDS = 1800
PARALLEL = ["parallel", "--will-cite", "-j2"]
# Without this, each job would open a connection. Its own `--controlmaster` does the same.
SSH_SHARING = "ControlMaster auto\nControlPath /dev/shm/%h\nControlPersist yes\n"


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
                text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                total += int(text.partition("Pss:")[2].split()[0])
        return total / 1024

    def cpu_seconds(self):
        """By thread, from the scheduler, since ticks are too coarse for an idle process."""
        seconds = {}
        for process in self.worksite.processes():
            with suppress(OSError, psutil.Error):
                for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
                    seconds[path] = int(path.read_text().split()[0]) / 1e9
        return seconds

    def processes_made(self):
        """Since the worksite booted. It has its own pids, so the next one counts them."""
        return int(self.worksite.run(["sh", "-c", "echo $$"]).stdout)


@dataclass(frozen=True)
class Engine:
    name: str
    start: Callable[[Stage], None]
    package: str = ""
    programs: tuple[str, ...] = ()
    share: float = 1  # Of a row's tasks. A slow engine gets fewer.

    @property
    def ours(self):
        return self.name.startswith("byway")

    def prepare(self):
        """Gives the versions of what it needs, or raises `lab.Unavailable`."""
        lab.require(*self.programs)
        versions = [f"{program} {_version(program)}" for program in self.programs]
        if self.package:
            rivals.install(self.package)
            versions.append(f"{self.package} {rivals.version(self.package)}")
        return versions

    @contextmanager
    def running(self, folder, programs):
        with tempfile.TemporaryDirectory(dir=folder) as name, ExitStack() as stack:
            stage = Stage(Path(name), programs, stack)
            self.start(stage)
            yield stage
        os.sync()  # Or the next engine's commits would wait for this one's files.


def _version(program):
    flag = "-V" if program == "ssh" else "--version"
    said = subprocess.run([program, flag], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    return re.search(r"\d[\w.]*( \(Server [\d.]+)?", said.decode())[0].replace(" (Server ", "/")


def _byway(stage, *, slow_disk=False):
    host = stage.alone()
    if slow_disk:
        handicaps.slow_disk(host)
    equip(host, stage.model)
    host.up("--slots", 2)
    stage.drive(stage.programs / "python", "on_byway.py")


def _byway_on_peer(stage, *, far=False, slow_disk=False):
    lan = stage.pair()
    lan.enrol(stage.hosts)
    if far:
        stage.stack.enter_context(handicaps.long_cable(*stage.hosts))
    equip(stage.worksite, stage.model)
    for host in stage.hosts:
        if slow_disk:
            handicaps.slow_disk(host)
        host.up("--slots", 2)
    lan.converge()
    stage.drive(stage.programs / "python", "on_byway.py", stage.worksite.name)


def _program(*argv):
    def start(stage):
        stage.alone()
        stage.drive(stage.programs / "python", "on_shell.py", *argv)

    return start


def _parallel_over_ssh(stage):
    stage.pair()
    client, server = stage.hosts
    lab.Sshd(server).admit(client)
    with open(client.cwd / ".ssh" / "config", "a") as config:
        config.write(SSH_SHARING)
    stage.drive(stage.programs / "python", "on_shell.py", *PARALLEL, "-S", f"2/{server.name}")


def _library(driver):
    def start(stage):
        stage.alone()
        stage.drive(rivals.PYTHON, driver)

    return start


ENGINES = {
    engine.name: engine
    for engine in [
        Engine("byway", _byway),
        Engine("byway-peer", _byway_on_peer),
        Engine("byway-far", partial(_byway_on_peer, far=True)),
        Engine("byway-slow-disk", partial(_byway, slow_disk=True)),
        Engine("byway-far-slow-disk", partial(_byway_on_peer, far=True, slow_disk=True)),
        Engine("python", _program("python", "-c", "pass")),
        Engine("xargs", _program("xargs", "-P2", "-n1"), programs=("xargs",)),
        Engine("parallel", _program(*PARALLEL), programs=("parallel",), share=0.1),
        Engine("parallel-ssh", _parallel_over_ssh, programs=("parallel", "ssh"), share=0.01),
        Engine("ray", _library("on_ray.py"), "ray"),
        Engine("dask", _library("on_dask.py"), "distributed", share=0.2),
        Engine("dbos", _library("on_dbos.py"), "dbos", share=0.06),
        Engine("temporal", _library("on_temporal.py"), "temporalio", ("temporal",), share=0.06),
    ]
}
