"""The job that `byway demo` runs: total a folder's lines by file type, and print them as JSON.

It is an ordinary program that knows nothing of nodes. Each subfolder with too many files goes
to a copy of itself through `delegate`, so the folder decides the shape of the tree.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

MODULE = "byway.cli.demo_job"
SHARES = 32  # A subfolder is too big if it has this fraction of all the files,
SHARE_FILES_MIN = 8  # and at least this many.
LEVELS_MAX = 4  # A task at this level counts all that is below it.
BLOCK_BYTES = 1 << 20
SKIPPED = ("__pycache__", "site-packages", "dist-packages", "node_modules")


def command(folder: str, share: int = 0, level: int = 1) -> list[str]:
    """Arguments for `delegate`."""
    name = "count " + ascii(os.path.basename(folder))[1:-1][:60] + "/"
    return ["--name", name, "--", sys.executable, "-m", MODULE, folder, str(share), str(level)]


def entries(folder: str) -> tuple[list[str], list[str]]:
    """Its subfolders and regular files, less links, mounts, and what is hidden or unreadable."""
    folders, files = [], []
    with suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            if entry.name.startswith(".") or entry.name in SKIPPED:
                continue
            if entry.is_dir(follow_symlinks=False) and not os.path.ismount(entry):
                folders.append(entry.path)
            elif entry.is_file(follow_symlinks=False):
                files.append(entry.path)
    return sorted(folders), files


def files_below(folder: str) -> Iterator[str]:
    pending = [folder]
    while pending:
        folders, files = entries(pending.pop())
        pending += folders
        yield from files


def count_lines(path: str) -> int | None:
    """None for a file that is binary or unreadable."""
    lines = 0
    try:
        with open(path, "rb") as file:
            while block := file.read(BLOCK_BYTES):
                if b"\0" in block:
                    return None
                lines += block.count(b"\n")
    except OSError:
        return None
    return lines


def total(folder: str, share: int, level: int) -> dict[str, Counter[str]]:
    share = share or max(sum(1 for _ in files_below(folder)) // SHARES, SHARE_FILES_MIN)
    subfolders, own_files = entries(folder)
    children = []
    for subfolder in subfolders:
        below = list(files_below(subfolder))
        if len(below) >= share and level < LEVELS_MAX:
            argv = ["delegate", *command(subfolder, share, level + 1)]
            children.append(subprocess.Popen(argv, stdout=subprocess.PIPE))
        else:
            own_files += below

    totals: dict[str, Counter[str]] = {"files": Counter(), "lines": Counter()}
    for path in own_files:
        if (lines := count_lines(path)) is not None:
            kind = os.path.splitext(path)[1].lower() or "(none)"
            totals["files"][kind] += 1
            totals["lines"][kind] += lines
    for child in children:
        output, _ = child.communicate()
        if child.returncode:
            sys.exit(child.returncode)
        for measure, counts in json.loads(output).items():
            totals[measure].update(counts)
    return totals


if __name__ == "__main__":
    print(json.dumps(total(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
