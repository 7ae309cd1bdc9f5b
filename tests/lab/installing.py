"""Installs Byway as a user would, but from the wheels that `scripts/setup test` downloaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from lab import enclosure

CHECKOUT = Path(__file__).parents[2]
WHEELS = CHECKOUT / ".venv" / "wheels"


def copy_source(target):
    """Copy the checkout as it is on disk. Building in place could pack stale files from build/."""
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(CHECKOUT, target, ignore=leftovers)


def build_wheel(source, folder):
    _pip("wheel", "--no-deps", "--wheel-dir", folder, source)
    [wheel] = folder.glob("byway-*.whl")
    return wheel


def install(requirement, folder):
    """Make a virtual environment that holds Byway, and return its folder of programs."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    _pip("--python", folder / "bin" / "python", "install", requirement)
    return folder / "bin"


def _pip(*arguments):
    if not WHEELS.is_dir():
        raise enclosure.Unavailable("no wheels have been downloaded: run `scripts/setup test`")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": WHEELS.as_uri(), "PIP_NO_CACHE_DIR": "1"}
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments],
        env=os.environ | offline,
        check=True,
    )
