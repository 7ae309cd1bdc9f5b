"""An example as a user has it: copied to one host, with its README's commands."""

import re
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example:
    """The copy is in the host's own folder, which no other host can see."""

    def __init__(self, name, host):
        self.path = shutil.copytree(EXAMPLES / name, host.cwd / name)
        self._host = host

    def _blocks(self, language):
        readme = (self.path / "README.md").read_text()
        return re.findall(rf"```{language}\n(.*?)```", readme, re.DOTALL)

    def run(self, block=0, **options):
        script = self._blocks("sh")[block]
        return self._host.run(["bash", "-ec", script], cwd=self.path, **options)

    def shows(self, output):
        """Whether this starts as the README says, where … stands for any part of a line."""
        (shown,) = self._blocks("text")
        return re.match(".+".join(map(re.escape, shown.split("…"))), output.decode())


@pytest.fixture
def example():
    return Example
