"""What the scripts in `bench/` do before they measure."""

import os
import platform
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from lab import enclosure, installing


def enclose():
    if not enclosure.enclose():
        sys.exit("bench: this user may not make namespaces\nhint: run it as root")


@contextmanager
def scratch():
    """Not in /tmp, which may be a tmpfs, where a commit costs nothing."""
    (build := installing.CHECKOUT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=build) as name:
        yield Path(name)


def install(folder):
    """Install the checkout there, put it first on PATH, and return its folder of programs."""
    programs = installing.install(installing.copy_source(folder / "source"), folder / "venv")
    put_on_path(programs)
    return programs


def put_on_path(programs):
    os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"


def machine():
    return (
        f"Python {platform.python_version()} on {os.cpu_count()} cores"
        f" ({platform.machine()}), load {os.getloadavg()[0]:.1f}"
    )
