"""docs/faults.md names the tests behind each promise."""

import re
from pathlib import Path

HERE = Path(__file__).parent


def test_each_promise_names_tests_that_exist():
    sources = "".join(path.read_text() for path in HERE.glob("test_*.py"))
    tests = " ".join(re.findall(r"def (test_\w+)", sources))
    page = (HERE.parents[1] / "docs/faults.md").read_text()
    cells = [row.split(" | ")[-1] for row in page.splitlines() if row.startswith("| **")]
    named = [re.findall(r"`(\w+)`", cell) for cell in cells]
    assert named and all(named)
    assert [name for names in named for name in names if name not in tests] == []
