"""The process that is a borrowed node's job: join, keep a daemon running, and leave nothing behind.

Workers outlive a daemon, and not every engine would find them. So this adopts and kills them.
"""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import msgspec
import trio

from byway.daemon.growth.bootstrap import PATIENCE_SECONDS
from byway.daemon.growth.lease import Terms, write_terms
from byway.daemon.growth.lenders import Shape
from byway.daemon.growth.script import EXIT_NO_DAEMON, EXIT_NOT_ADMITTED, Plan
from byway.daemon.growth.slurm import allotment
from byway.daemon.worker import processes
from byway.files.home import Home, write_durably
from byway.files.removal import remove_tree
from byway.peers.joining import join
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.versions import RELEASE as RELEASE  # The bootstrap looks at it.

STARTS_MAX = 4  # Of a daemon that keeps dying.
KILL_SECONDS_MAX = 5.0
_NOT_INHERITED = ("BYWAY_", "PYTHONPATH", "PYTHONHOME", "NOTIFY_SOCKET")


def _join(home: Home, plan: Plan) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            trio.run(join, home, plan.token, plan.name)
            return
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(2)


def _flags(plan: Plan) -> list[str]:
    shape = allotment(os.environ) if plan.engine == "slurm" else Shape(*plan.shape)
    flags = [f"--slots={shape.slots}", f"--gpus={shape.gpus}", "--discovery=none"]
    flags += [f"--memory={shape.memory}"] if shape.memory else []
    flags += [f"--peer={address}" for address in plan.seeds]
    labels = plan.labels | {"engine": plan.engine}
    return flags + [f"--label={key}={value}" for key, value in labels.items()]


def _keep_daemon(home: Home, plan: Plan) -> int:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    argv = [sys.executable, "-Pm", "byway.cli.main", "daemon", *_flags(plan)]
    stopping = False

    def pass_on(number: int, _: object) -> None:
        nonlocal stopping
        stopping = True
        daemon.send_signal(signal.SIGTERM)

    for _ in range(STARTS_MAX):
        daemon = subprocess.Popen(
            argv,
            env=env | {"BYWAY_HOME": home.path},
            stdin=subprocess.DEVNULL,
            cwd="/",
            preexec_fn=partial(processes.die_with_parent, signal.SIGTERM),
        )
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, pass_on)
        while (ended := os.wait())[0] != daemon.pid:
            pass  # An orphan.
        daemon.returncode = os.waitstatus_to_exitcode(ended[1])
        if stopping or not daemon.returncode:
            return 0
    return EXIT_NO_DAEMON


def _kill_the_rest() -> None:
    deadline = time.monotonic() + KILL_SECONDS_MAX
    while processes.reap()[1] and time.monotonic() < deadline:
        rest = processes.with_descendants(processes.children(os.getpid()))
        processes.signal_all(rest, signal.SIGKILL)
        time.sleep(0.01)


def main(scratch: str) -> int:
    home = Home(f"{scratch}/node")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with open(f"{scratch}/plan.json", "rb") as file:
            plan = msgspec.json.decode(file.read(), type=Plan)
        os.unlink(file.name)
        _join(home, plan)
        write_terms(home, Terms(plan.sponsor, plan.idle, plan.drain))
        # `gc` must not take what the sponsor has yet to copy.
        write_durably(home.config, b"keep_for = 0\nkeep_size = 0\n")
        processes.become_subreaper()
        return _keep_daemon(home, plan)
    except BywayError as error:
        print(f"byway: {error.message}", file=sys.stderr)
        return EXIT_NOT_ADMITTED
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_the_rest()
        remove_tree(scratch)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
