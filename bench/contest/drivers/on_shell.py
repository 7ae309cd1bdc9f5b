"""A program such as xargs, whose words are the arguments. It reads items from stdin."""

import os
import subprocess
import sys

from serving import serve


def each(argv, items):
    """Such programs exit with 0 only if every item did."""
    lines = "".join(f"{item}\n" for item in items)
    return [subprocess.run(argv, input=lines.encode()).returncode] * len(items)


def once(argv):
    return os.waitpid(os.posix_spawnp(argv[0], argv, os.environ), 0)[1]


if __name__ == "__main__":
    serve(
        commands=lambda size: each([*sys.argv[1:], "/bin/true"], range(size)),
        command=lambda size: once(sys.argv[1:]),
    )
