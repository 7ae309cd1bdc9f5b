"""Small programs for tasks to run, by which a test counts side effects and holds a task still."""

import os
from collections import Counter

import pytest

from lab import wait_until

LINGERING = "sleep 86400"

PROGRAMS = {
    # mark NAME: a side effect.
    "mark": 'echo "$1" >> "$STAGE/marks"',
    # gate NAME: wait until the test opens it.
    "gate": 'until [ -e "$STAGE/open-$1" ]; do sleep 0.1; done',
    # is-open NAME
    "is-open": '[ -e "$STAGE/open-$1" ]',
    # work NAME: start, wait at a gate, and print.
    "work": 'mark "$1"; gate "$1"; echo "$1"',
    # linger NAME: never end, ignore TERM, and leave an orphan in a session of its own.
    "linger": f"""trap '' TERM
(setsid sh -c 'mark "$0"; exec {LINGERING}' "$1" &)
exec {LINGERING}""",
}


class Stage:
    """A folder that every host sees, and that no fault touches."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "marks").touch()
        for name, text in PROGRAMS.items():
            self.program(name, text)

    def program(self, name, text):
        """Put a shell script on every task's PATH, and return its name."""
        (self.folder / name).write_text(f"#!/bin/sh\nSTAGE='{self.folder}'\n{text}\n")
        (self.folder / name).chmod(0o755)
        return name

    @property
    def marks(self):
        """How often each mark has been made."""
        return Counter((self.folder / "marks").read_text().splitlines())

    def reached(self, *names):
        """Wait for these marks. A name that is given twice must be made twice."""
        __tracebackhide__ = True
        wait_until(lambda: not Counter(names) - self.marks, f"the marks {names}")

    def open(self, *names):
        for name in names:
            (self.folder / f"open-{name}").touch()

    def lingering(self, *hosts):
        return [process for host in hosts for process in host.processes(LINGERING)]

    def cleared(self, *hosts):
        """Wait until nothing that `linger` started is left on these hosts."""
        __tracebackhide__ = True
        wait_until(lambda: not self.lingering(*hosts), "the last process to end")


@pytest.fixture(autouse=True)  # So that it comes before the hosts, which copy our PATH.
def stage(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Stage(tmp_path)
