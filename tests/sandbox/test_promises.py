"""Each promise, under each mechanism, as root and as an ordinary user."""

import json
import sys
from pathlib import Path

import pytest

from byway.files import restrictions
from lab import wait_until

PROBE = Path(__file__).with_name("probe.py").read_text()
LISTENERS = Path(__file__).with_name("listeners.py").read_text()
OWN = {"write its folder", "write TMPDIR", "read the system"}


@pytest.fixture(scope="module")
def targets(box):
    path = f"{box.elsewhere}/socket"
    pid, port = map(
        int, box.spawn([sys.executable, "-c", LISTENERS, path]).stdout.readline().split()
    )
    neighbour = box.work(box.detach("--", "sh", "-c", "echo x >file; exec sleep 3000"))
    wait_until((neighbour / "file").exists)
    box.run(["touch", "diary", box.elsewhere / "file"])
    files = {
        "a home's file": box.cwd / "diary",
        "another task's file": neighbour / "file",
        "a file elsewhere": box.elsewhere / "file",
    }
    node = {"the key": "node.key", "the journal": "journal.db", "a secret": "secrets/TOKEN"}
    return {
        "pid": pid,
        "port": port,
        "read": files | {name: box.home / path for name, path in node.items()},
        "list": {"blobs": box.home / "blobs", "secrets": box.home / "secrets"},
        "write": files | {"the node's programs": box.home / "bin" / "new"},
        "connect": {
            "a socket": path,
            "an abstract one": f"\0{path}",
            "the node": box.home / "socket",
        },
    }


def probing(targets):
    return [sys.executable, "-c", PROBE, json.dumps(targets, default=str)]


def worked(output):
    return {name for name, could in json.loads(output).items() if could}


def test_all_that_the_probe_tries_works_without_a_sandbox(box, targets):
    outcomes = json.loads(box.delegate("--", *probing(targets)).stdout)
    assert {name for name, could in outcomes.items() if not could} <= {"have capabilities"}


def test_a_task_and_its_child_reach_nothing_but_their_own(box, targets):
    both = ["sh", "-ec", '"$@"; env -i "$(command -v delegate)" -- "$@"', "sh", *probing(targets)]
    lines = box.delegate("--sandbox", "--", *both).stdout.splitlines()
    assert list(map(worked, lines)) == [OWN, OWN]


def test_network_opens_the_network_and_nothing_else(box, targets):
    done = box.delegate("--sandbox", "--network", "--", *probing(targets))
    old = restrictions.landlock_abi() < restrictions.SCOPES_ABI
    assert worked(done.stdout) == OWN | {"tcp", "udp"} | (
        {"connect to an abstract one"} if old else set()
    )


def test_a_function_and_its_setup_are_confined_and_leave_the_prepared_folder_alone(box, targets):
    (box.cwd / "probe.py").write_text(PROBE)
    (box.cwd / "given.json").write_text(json.dumps(targets, default=str))
    (box.cwd / "app.py").write_text(FUNCTIONS)
    by_setup, by_function, rest = box.run([sys.executable, "app.py"]).stdout.splitlines()
    assert worked(by_setup) == worked(by_function) == OWN
    assert rest == b"read-only 300000"


FUNCTIONS = """
import os, subprocess, sys, byway

PROBE = f'{sys.executable} probe.py "$(cat given.json)"'

@byway.task()
def echo(text: str) -> str:
    return text

@byway.task(sandbox=True, send=["probe.py", "given.json"], setup=f"{PROBE} >setup; pwd >where")
def look() -> str:
    seen = open("setup").read() + subprocess.check_output(PROBE, shell=True, text=True)
    try:
        open(open("where").read().strip() + "/setup", "a")
    except OSError:
        seen += "read-only"
    return f"{seen} {len(echo.delegate('x' * 300_000).result())}"

if __name__ == "__main__":
    print(look.delegate().result())
"""


def test_codes_signals_and_input_come_through(box):
    def end(*argv):
        done = box.delegate("--sandbox", "--stdin", "--json", "--", *argv, input=b"in", check=False)
        report = json.loads(done.stdout)
        return done.returncode, report["reason"], report["stdout"]

    assert end("sh", "-c", "cat; yes | head -c1; exit 139") == (139, None, "iny")
    assert end("sh", "-c", "kill -SEGV $$") == (139, "killed by signal 11 (Segmentation fault)", "")
    assert end("no-such-program") == (127, None, "")


def test_it_delegates_after_a_restart_and_is_then_stopped_with_grace(box):
    script = """
    early=$(delegate --detach -- echo early); touch ready
    until [ -e go ]; do sleep 0.05; done
    touch asking; byway wait $early; delegate -- printenv BYWAY_RUN
    setsid sh -c 'trap "sleep 0.3; echo stray; exit" TERM; touch set; while :; do sleep 0.1; done' &
    trap 'sleep 0.3; echo graceful; exit' TERM; touch trapped; while :; do sleep 0.1; done
    """
    task = box.detach("--sandbox", "--grace", "100s", "--", "sh", "-c", script)
    wait_until((box.work(task) / "ready").exists)
    box.kill_daemon()
    (box.work(task) / "go").touch()
    wait_until((box.work(task) / "asking").exists)
    box.up()
    wait_until(lambda: all((box.work(task) / name).exists() for name in ("set", "trapped")))
    box.byway("cancel", task)
    lines = box.byway("logs", task).stdout.decode().split()
    assert (lines[:2], sorted(lines[2:])) == (["early", task], ["graceful", "stray"])
