"""What type checkers make of a user's program, with Byway installed beside it."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from lab import require

PROGRAM = Path(__file__).with_name("typed_program.py")


def report(argv, folder):
    done = subprocess.run([*argv, PROGRAM.name], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1, done
    return done.stdout


def mypy(folder):
    lines = report([sys.executable, "-m", "mypy", "--strict", "--output=json"], folder).splitlines()
    return [
        (it["line"], it["message"]) for it in map(json.loads, lines) if it["severity"] == "error"
    ]


def pyright(folder):
    require("node")
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    # The wheel holds the whole checker. Its Python wrapper would ask PyPI for a newer one.
    argv = ["node", files("pyright") / "dist/index.js", "--pythonpath", sys.executable]
    found = json.loads(report([*argv, "--outputjson"], folder))["generalDiagnostics"]
    return [(it["range"]["start"]["line"] + 1, it["message"]) for it in found]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_infers_results_and_rejects_each_mistake(checker, tmp_path):
    shutil.copy(PROGRAM, tmp_path)
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    wrong = {number: line for number, line in lines if line.endswith("# wrong")}
    errors = dict(checker(tmp_path))
    assert {number: error for number, error in errors.items() if number not in wrong} == {}
    assert [line for number, line in wrong.items() if number not in errors] == []
