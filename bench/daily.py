"""What an edited tree costs to send again, and how large daemons grow for big files and batches.

Run it with `scripts/bench daily`. Each part has two fresh lab hosts inside closed namespaces.
The large file needs six times its size in free disk. It exits with 1 if a target is missed.
"""

import argparse
import hashlib
import os
import random
import sys
import time
from pathlib import Path

import lab
from byway.protocol.errors import BywayError
from byway.protocol.text import format_size, parse_size
from lab import benching

FILE_BYTES_MAX = 16 << 10  # Sizes are spread evenly up to this, much as in a tree of source code.
FILES_PER_FOLDER = 50
RESENT_PERCENT_TARGET = 1
PEAK_MEGABYTES_TARGET = 300
PATIENCE_SECONDS = 4 * 3600


def wire_bytes(host):
    """All that has crossed the host's cable, both ways, headers and heartbeats included."""
    table = Path(f"/proc/{host.processes()[0].pid}/net/dev").read_text()
    counters = table.partition("eth0:")[2].split()
    return int(counters[0]) + int(counters[8])


def peak_megabytes(host):
    status = Path(f"/proc/{host.daemon().pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure_resend(ash, birch, count):
    project, dice, total = ash.cwd / "project", random.Random(0), 0
    for number in range(count):
        path = project / f"part{number // FILES_PER_FOLDER}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        total += path.write_bytes(dice.randbytes(dice.randint(1, FILE_BYTES_MAX)))
    edited = dice.choice(sorted(project.glob("*/*"))).relative_to(project)

    def send():
        before = wire_bytes(birch)
        command = ["--on", birch.name, "--send", ".", "--", "cat", edited]
        done = ash.delegate(*command, cwd=project, timeout=PATIENCE_SECONDS)
        assert done.stdout == (project / edited).read_bytes()
        return wire_bytes(birch) - before

    first = send()
    with open(project / edited, "ab") as file:
        file.write(b"# edited\n")
    again = send()
    print(f"{count:,} files of {total:,} bytes: {first:,} on the wire, then {again:,}")
    return report("sent again after one edit", 100 * again / total, "%", RESENT_PERCENT_TARGET)


def measure_large_file(ash, birch, size):
    """The task changes the file, or nothing would have to travel back."""
    expected = hashlib.sha256()
    with open(ash.cwd / "large", "wb") as file:
        while block := os.urandom(min(1 << 20, size - file.tell())):
            file.write(block)
            expected.update(block)
    expected.update(b"\n")
    options = ["--on", birch.name, "--send", "large", "--fetch", "large"]
    started = time.perf_counter()
    ash.delegate(*options, "--", "sh", "-c", "echo >> large", timeout=PATIENCE_SECONDS)
    seconds = time.perf_counter() - started
    with open(ash.cwd / "large", "rb") as file:
        assert hashlib.file_digest(file, "sha256").digest() == expected.digest()
    print(f"A file of {format_size(size)}, there and back: {seconds:.1f} s")
    return report_peaks(ash, birch)


def measure_batch(ash, birch, count):
    items = b"".join(b"%d\n" % number for number in range(count))
    started = time.perf_counter()
    done = ash.delegate(
        "--each", "--keep-order", "--", "echo", input=items, timeout=PATIENCE_SECONDS
    )
    seconds = time.perf_counter() - started
    assert done.stdout == items
    print(f"A batch of {count:,} items: {seconds:.1f} s, {count / seconds:.0f} a second")
    return report_peaks(ash, birch)


def report_peaks(owner, peer):
    met = report("the owner's peak RSS", peak_megabytes(owner), "MB", PEAK_MEGABYTES_TARGET)
    return report("its peer's peak RSS", peak_megabytes(peer), "MB", PEAK_MEGABYTES_TARGET) and met


def report(what, value, unit, target):
    verdict = f"target {target} {unit}: {'met' if value < target else 'MISSED'}"
    print(f"  {what:<28}{value:7.2f} {unit:<2}  {verdict}", flush=True)
    return value < target


def size(text):
    try:
        return 0 if text == "0" else parse_size(text)
    except BywayError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="0 leaves a part out.")
    parser.add_argument("--files", type=int, default=5000, help="in the tree (5000)")
    parser.add_argument("--size", type=size, default="2G", help="of the large file (2G)")
    parser.add_argument("--items", type=int, default=100_000, help="in the batch (100000)")
    options = parser.parse_args()
    if min(options.files, options.items) < 0:
        parser.error("a count cannot be negative")
    benching.enclose()
    benching.put_on_path(Path(sys.executable).parent)
    print(benching.machine())
    parts = {
        measure_resend: options.files,
        measure_large_file: options.size,
        measure_batch: options.items,
    }
    met = True
    for measure, amount in parts.items():
        if amount:
            with benching.scratch() as folder, lab.Lan(folder) as lan:
                met &= measure(*lan.cluster(2), amount)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
