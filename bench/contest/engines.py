"""The engines, and how each is started on fresh lab hosts with two slots."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import lab
from agents.serving import equip
from contest import handicaps, rivals
from contest.stage import Stage

PARALLEL = ["parallel", "--will-cite", "-j2"]
# Without this, each job would open a connection. Its own `--controlmaster` does the same.
SSH_SHARING = "ControlMaster auto\nControlPath /dev/shm/%h\nControlPersist yes\n"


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
    return re.search(r"\d[\w.]*", said.decode().rpartition("(Server ")[2])[0]  # As Temporal has.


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
