"""Installs the other engines' Python packages, in a virtual environment apart from Byway's."""

import subprocess
import sys
from pathlib import Path

import lab
from lab import installing

FOLDER = installing.CHECKOUT / ".venv" / "rivals"
PYTHON = FOLDER / "bin" / "python"
CONSTRAINTS = Path(__file__).with_name("constraints.txt")


def install(package):
    """It needs the package index, so call it before `lab.enclose`."""
    receipt, pins = FOLDER / f"{package}.installed", CONSTRAINTS.read_text()
    if receipt.exists() and receipt.read_text() == pins:
        return
    print(f"bench: installing {package} in {FOLDER}", file=sys.stderr)
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", FOLDER], check=True)
    pip = [sys.executable, "-m", "pip", "--python", PYTHON]
    log = FOLDER / f"{package}.log"
    with open(log, "w") as said:
        argv = [*pip, "install", "--constraint", CONSTRAINTS, package]
        if subprocess.call(argv, stdout=said, stderr=said):
            raise lab.Unavailable(f"pip could not install {package}: see {log}")
    receipt.write_text(pins)


def version(package):
    program = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.check_output([PYTHON, "-c", program], text=True).strip()
