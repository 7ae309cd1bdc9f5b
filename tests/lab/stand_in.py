"""Just enough of `sbatch`, `squeue`, `scancel` and `slurmd` to run jobs where Slurm is too heavy.

It is called by those names, with its state in the folder that SLURM_CONF names. A file there can
spoil `sbatch`: `reject` makes it fail with that text, and `hang` makes it take a job and then wait.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

STATE = Path(os.environ.get("SLURM_CONF", ""))


def jobs():
    paths = sorted(STATE.glob("*.job"), key=lambda path: int(path.stem))
    return [json.loads(path.read_text()) for path in paths]


def save(job):
    (STATE / f"{os.getpid()}.new").write_text(json.dumps(job))
    (STATE / f"{os.getpid()}.new").rename(STATE / f"{job['id']}.job")


def claim(name):
    with suppress(FileExistsError):
        (STATE / name).mkdir()
        return True


def sbatch(options):
    with open(STATE / "calls", "a") as calls:
        print(time.time(), *sys.argv[1:], file=calls)
    script = sys.stdin.read()
    if (STATE / "reject").exists():
        sys.exit((STATE / "reject").read_text())
    if "--test-only" in options:
        return
    number = next(n for n in range(1, 1000) if claim(f"{n}.id"))
    (STATE / f"{number}.sh").write_text(script)
    minutes, _, seconds = options.get("--time", "600").partition(":")
    job = {"id": number, "name": options["--job-name"], "state": "PENDING", "host": "", "exit": 0}
    job |= {"limit": 60 * int(minutes) + int(seconds or 0), "env": dict(os.environ)}
    job["env"]["SLURM_CPUS_ON_NODE"] = options.get("--cpus-per-task", "1")
    job["env"]["SLURM_GPUS_ON_NODE"] = options.get("--gres", "0").removeprefix("gpu:")
    save(job)
    while (STATE / "hang").exists():
        time.sleep(0.05)
    print(number)


def squeue(options):
    for job in jobs():
        if job["name"] in options["--name"].split(","):
            left = max(0, int(job.get("ends", 0) - time.time()))
            left = f"{left // 3600}:{left // 60 % 60:02}:{left % 60:02}"
            cells = (
                job["name"],
                job["id"],
                job["state"],
                left,
                job["exit"] << 8,
                job["host"],
                "None",
            )
            print(*cells, "", sep="|")


def scancel(options):
    for job in jobs():
        if job["name"] == options["--name"]:
            (STATE / f"{job['id']}.cancel").touch()
            if claim(f"{job['id']}.taken"):
                save(job | {"state": "CANCELLED"})


def slurmd(options):
    """One job at a time."""
    while True:
        time.sleep(0.05)
        for job in jobs():
            if not (STATE / "hold").exists() and claim(f"{job['id']}.taken"):
                run(job)


def run(job):
    import psutil

    job |= {"state": "RUNNING", "host": socket.gethostname(), "ends": time.time() + job["limit"]}
    save(job)
    with open(STATE / f"{job['id']}.log", "w") as log:
        argv = ["sh", STATE / f"{job['id']}.sh"]
        process = subprocess.Popen(argv, env=job["env"], stdout=log, stderr=log)
    while process.poll() is None:
        cancelled = (STATE / f"{job['id']}.cancel").exists()
        if job["state"] == "RUNNING" and (cancelled or time.time() > job["ends"]):
            save(job := job | {"state": "CANCELLED" if cancelled else "TIMEOUT"})
            with suppress(psutil.Error):
                top = psutil.Process(process.pid)
                for each in [top, *top.children(recursive=True)]:
                    each.send_signal(signal.SIGTERM)
        time.sleep(0.05)
    if job["state"] == "RUNNING":
        state = "FAILED" if process.returncode else "COMPLETED"
        save(job | {"state": state, "exit": max(0, process.returncode)})


if __name__ == "__main__":
    given = dict(word.partition("=")[::2] for word in sys.argv[2:])
    {"sbatch": sbatch, "squeue": squeue, "scancel": scancel, "slurmd": slurmd}[sys.argv[1]](given)
