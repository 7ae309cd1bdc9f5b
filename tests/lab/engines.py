"""Real Slurm and real Ray on lab hosts, whose network leads nowhere.

Run neither outside the lab. Slurm's commands search DNS when they find no config, and Ray looks
for a public address and for cloud metadata as it starts.
"""

import json
import os
import shlex
import sys
from pathlib import Path

from lab import enclosure
from lab.installing import CHECKOUT
from lab.waiting import wait_until

RAY = CHECKOUT / ".venv" / "tools" / "ray" / "bin"
SLURM_CONF = """
ClusterName=lab
SlurmctldHost={controller.name}({controller.address})
SlurmUser=root
StateSaveLocation={controller.cwd}/slurm
SlurmdSpoolDir=/run/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu
PartitionName=batch Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""
MUNGE = """
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/munge /run/slurmd
mknod /run/nvidia0 c 1 3; mknod /run/nvidia1 c 1 5
munged --force --key-file "$0" --log-file /run/munged.log --seed-file /run/munged.seed
"""


def hide_byway(host):
    """As on a machine where it was never installed."""
    host.run(["mount", "-t", "tmpfs", "tmpfs", os.path.dirname(sys.executable)])


class Slurm:
    """Each of `nodes` has two CPUs and two make-believe GPUs."""

    def __init__(self, controller, nodes, folder):
        enclosure.require("munged", "slurmctld", "slurmd", "sbatch")
        enclosure.require_real_root("starting Slurm")
        self.host = controller
        folder.mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        conf = SLURM_CONF.format(controller=controller, folder=folder) + "".join(
            f"NodeName={n.name} NodeAddr={n.address} CPUs=2 RealMemory=2000 Gres=gpu:2\n"
            for n in nodes
        )
        (folder / "slurm.conf").write_text(conf)
        (folder / "gres.conf").write_text("Name=gpu File=/run/nvidia[0-1]\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would need systemd.
        for host in controller, *nodes:
            host.env["SLURM_CONF"] = str(folder / "slurm.conf")
            host.run(["sh", "-ec", MUNGE, folder / "munge.key"])
        controller.run(["slurmctld"])
        for node in nodes:
            node.run(["slurmd"])
        wait_until(lambda: self.ask("sinfo", "-hN", "-o%T") == ["idle"] * len(nodes), "Slurm")

    def ask(self, *argv):
        return self.host.run(argv).stdout.decode().split()

    def jobs(self):
        """The ids of those that wait or run."""
        return self.ask("squeue", "-h", "-o%i")

    def listings(self):
        """All that Slurm shows of everyone's jobs."""
        shown = self.ask("scontrol", "-dd", "show", "jobs") + self.ask("squeue", "-o%all")
        return " ".join(shown)

    def stop(self, job):
        self.host.run(["scancel", job])


class Ray:
    """A head that runs nothing, and `nodes` with two CPUs and two make-believe GPUs each."""

    def __init__(self, head, nodes, token=None):
        if not (RAY / "ray").exists():
            raise enclosure.Unavailable("Ray is not installed: run `scripts/engines`")
        self.host = head
        self.address = f"http://{head.address}:8265"
        self._token = token
        self._start(head, "--head", "--num-cpus=0", f"--dashboard-host={head.address}")
        for node in nodes:
            self._start(node, f"--address={head.address}:6379", "--num-cpus=2", "--num-gpus=2")

    def _start(self, host, *flags):
        (host.cwd / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        host.run(["mount", "-t", "tmpfs", "tmpfs", "/run"])  # Its sockets need a short path.
        env = {
            "PATH": f"{RAY}:{host.env['PATH']}",
            "RAY_TMPDIR": "/run",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token" if self._token else "disabled",
            "RAY_AUTH_TOKEN": self._token or "",
        }
        argv = [RAY / "ray", "start", f"--node-ip-address={host.address}", *flags]
        argv += ["--object-store-memory=100000000", "--disable-usage-stats"]
        with open(host.cwd / "ray.log", "wb") as log:
            host.run(argv, env=env, stdout=log, stderr=log, timeout=180)

    def _call(self, method, path):
        program = (
            "import sys, http.client; line = http.client.HTTPConnection(sys.argv[1], 8265);"
            "line.request(*sys.argv[2:]); print(line.getresponse().read().decode())"
        )
        argv = [RAY / "python", "-c", program, self.host.address, method, f"/api/{path}"]
        return self.host.run(argv).stdout.decode()

    def jobs(self):
        listed = json.loads(self.listings())
        return [job["submission_id"] for job in listed if job["status"] in ("PENDING", "RUNNING")]

    def listings(self):
        return self._call("GET", "jobs/")

    def stop(self, job):
        self._call("POST", f"jobs/{job}/stop")


class StandIn:
    """Slurm's commands, from stand_in.py. Each of `nodes` runs one job at a time."""

    def __init__(self, controller, nodes, folder):
        self.host = controller
        self.folder = folder
        (folder / "bin").mkdir(parents=True)
        program = [sys.executable, "-P", Path(__file__).with_name("stand_in.py")]
        for name in "sbatch", "squeue", "scancel":
            script = f'#!/bin/sh\nexec {shlex.join(map(str, program))} {name} "$@"\n'
            (folder / "bin" / name).write_text(script)
            (folder / "bin" / name).chmod(0o755)
        for host in controller, *nodes:
            host.env |= {"SLURM_CONF": str(folder), "PATH": f"{folder}/bin:{host.env['PATH']}"}
        for node in nodes:
            node.spawn([*program, "slurmd"])
            wait_until(lambda node=node: node.processes("-P") and not node.processes("nsenter"))

    def all_jobs(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("*.job")]

    def jobs(self):
        return [str(job["id"]) for job in self.all_jobs() if job["state"] in ("PENDING", "RUNNING")]

    def listings(self):
        return (self.folder / "calls").read_text() + json.dumps(self.all_jobs())

    def stop(self, job):
        (self.folder / f"{job}.cancel").touch()
