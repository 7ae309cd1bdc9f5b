"""A first `--send` beside rsync over ssh, and `gather` of a large run.

Run it with `scripts/bench bulk`, as root. It measures an ordinary install on lab hosts inside
closed namespaces, and needs 6 GB of free disk. It exits with 1 if a target is missed.
"""

import argparse
import hashlib
import json
import os
import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from typing import NamedTuple

import lab
from lab import benching, enclosure
from lab.sshd import Sshd

LARGE_BYTES = 10**9
SMALL_FILES = 20_000
FILE_BYTES_MAX = 16 << 10  # Sizes are spread evenly up to this, much as in a tree of source code.
FILES_PER_FOLDER = 50
TASKS = 100_000
SEND_RATIO_TARGET = 1.5
GATHER_SECONDS_TARGET = 15
GATHER_MEGABYTES_TARGET = 500
PATIENCE_SECONDS = 3600

FINGERPRINT = "find data -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | sha256sum"
FORMATS = {"tree": "run.txt", "json": "run.json", "db": "run.db"}
# This runs on the host, since only a parent learns a process's peak.
PEAK = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
assert status == 0
print(usage.ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # Of all hosts together.
    megabytes: float = 0  # The client's peak RSS, where that is measured.


def cpu_seconds(hosts):
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    living = (sum(process.cpu_times()[:4]) for host in hosts for process in host.processes())
    return ended.ru_utime + ended.ru_stime + sum(living)


def timed(hosts, argv):
    """Run a command on the first host, once the disk has nothing left to write."""
    os.sync()
    cpu, started = cpu_seconds(hosts), time.perf_counter()
    done = hosts[0].run(argv, timeout=PATIENCE_SECONDS)
    seconds = time.perf_counter() - started
    return Cost(seconds, cpu_seconds(hosts) - cpu), done.stdout


def write_large(folder, size):
    """Gives what FINGERPRINT should print, as does `write_small`."""
    digest = hashlib.sha256()
    folder.mkdir()
    with open(folder / "large", "wb") as file:
        while block := os.urandom(min(1 << 20, size - file.tell())):
            file.write(block)
            digest.update(block)
    return digest.hexdigest()


def write_small(folder, count):
    digest, dice = hashlib.sha256(), random.Random(0)
    for number in range(count):
        path = folder / f"part{number // FILES_PER_FOLDER:07}" / f"file{number:09}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content := os.urandom(dice.randint(1, FILE_BYTES_MAX)))
        digest.update(content)
    return digest.hexdigest()


def send_by_byway(ash, birch, expected):
    """Until a task that was sent the files has run and been reported."""
    delegate = ["delegate", "--on", birch.name, "--send", "data", "--"]
    cost, _ = timed([ash, birch], [*delegate, "true"])
    seen = ash.run([*delegate, "sh", "-c", FINGERPRINT], timeout=PATIENCE_SECONDS).stdout
    assert seen.split()[0].decode() == expected
    lab.wait_until(lambda: not any((birch.home / "work").iterdir()))
    return cost


def send_by_rsync(ash, birch, expected):
    """rsync leaves its copy in the page cache, so the time to flush that is given too."""
    cost, _ = timed([ash, birch], ["rsync", "-a", "data", f"{birch.name}:"])
    started = time.perf_counter()
    os.sync()
    flushed = cost._replace(seconds=cost.seconds + time.perf_counter() - started)
    seen = birch.run(["sh", "-c", FINGERPRINT], timeout=PATIENCE_SECONDS).stdout
    assert seen.split()[0].decode() == expected
    return cost, flushed


def measure_send(folder, write, amount, rounds):
    """Each round has new hosts, and the two take turns to go first. Gives costs by name."""
    enclosure.require("rsync")
    costs = {"delegate --send": [], "rsync -a": [], "rsync -a, then sync": []}
    ours, theirs, flushed = costs.values()
    for number in range(rounds):
        with tempfile.TemporaryDirectory(dir=folder) as name, lab.Lan(name) as lan:
            ash, birch = lan.cluster(2)
            Sshd(birch).admit(ash)
            ash.run(["ssh", birch.name, "true"])
            ash.delegate("--on", birch.name, "--", "true")
            expected = write(ash.cwd / "data", amount)
            if number % 2:
                ours.append(send_by_byway(ash, birch, expected))
            cached, durable = send_by_rsync(ash, birch, expected)
            theirs.append(cached)
            flushed.append(durable)
            if not number % 2:
                ours.append(send_by_byway(ash, birch, expected))
    return costs


def run_batch(hosts, count):
    items = b"".join(b"%d\n" % number for number in range(count))
    done = hosts[0].delegate("--each", "--", "echo", input=items, timeout=PATIENCE_SECONDS)
    assert sorted(done.stdout.split()) == sorted(items.split())


def measure_gather(hosts, count, rounds):
    """Gather the first host's last run, a batch of `count`. Gives costs by format."""
    costs = {form: [] for form in FORMATS}
    for _ in range(rounds):
        for form, name in FORMATS.items():
            argv = [sys.executable, "-c", PEAK, "gather", "last", "-o", name]
            cost, peak = timed(hosts, argv)
            costs[form].append(cost._replace(megabytes=int(peak) / 1e6))
            assert count_succeeded(form, hosts[0].cwd / name) == count + 1
            (hosts[0].cwd / name).unlink()
    return costs


def count_succeeded(form, path):
    if form == "tree":
        return int(path.read_text().rpartition("(")[2].split()[0].replace(",", ""))
    if form == "json":
        with open(path) as lines:
            tasks = (json.loads(line.rstrip(",\n")) for line in lines if '"attempts":' in line)
            return sum(task["state"] == "succeeded" for task in tasks)
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT sum(state = 'succeeded') FROM tasks").fetchone()[0]


def median_of(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def describe(name, costs):
    median, times = median_of(costs), [cost.seconds for cost in costs]
    spread = f"({min(times):.2f} to {max(times):.2f}, n={len(costs)})"
    return f"  {name:<22}{median.seconds:7.2f} s  {spread}  {median.cpu_seconds:.1f} s of CPU"


def verdict(value, target, unit):
    return f"target {target:g} {unit}: {'met' if value <= target else 'MISSED'}"


def report_send(title, costs):
    print(title, *(describe(*item) for item in costs.items()), sep="\n")
    ours, theirs, flushed = (median_of(samples).seconds for samples in costs.values())
    ratio = ours / theirs
    print(f"  {'over rsync':<22}{ratio:7.2f} x  {verdict(ratio, SEND_RATIO_TARGET, 'x')}")
    print(f"  {'over rsync and sync':<22}{ours / flushed:7.2f} x", flush=True)
    return ratio <= SEND_RATIO_TARGET


def report_gather(title, costs, scale):
    print(title)
    met, seconds_target = True, GATHER_SECONDS_TARGET * scale
    for form, samples in costs.items():
        seconds, _, megabytes = median_of(samples)
        print(f"{describe(form, samples)}  {verdict(seconds, seconds_target, 's')}")
        print(f"{megabytes:31.0f} MB  {verdict(megabytes, GATHER_MEGABYTES_TARGET, 'MB')}")
        met &= seconds <= seconds_target and megabytes <= GATHER_MEGABYTES_TARGET
    return met


def bench_send(folder, rounds, scale):
    size, count = round(LARGE_BYTES * scale), round(SMALL_FILES * scale)
    large = measure_send(folder, write_large, size, rounds)
    met = report_send(f"A file of {size / 1e6:,.0f} MB to a peer", large)
    small = measure_send(folder, write_small, count, rounds)
    return report_send(f"{count:,} small files to a peer", small) and met


def bench_gather(folder, rounds, scale):
    count = round(TASKS * scale)
    with tempfile.TemporaryDirectory(dir=folder) as name, lab.Lan(name) as lan:
        run_batch(hosts := lan.cluster(3), count)
        costs = measure_gather(hosts, count, rounds)
    return report_gather(f"gather of {count:,} tasks from three nodes", costs, scale)


def main():
    parts = {"send": bench_send, "gather": bench_gather}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="both, if left out")
    parser.add_argument("--rounds", type=int, default=3, help="of each measurement (3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (1)")
    options = parser.parse_args()
    if options.rounds < 1 or not options.scale * SMALL_FILES >= 1:
        parser.error("a median needs at least one sample, and a sample at least one file")
    benching.enclose()
    with benching.scratch() as folder:
        benching.install(folder)
        print(f"Medians with {benching.machine()}", flush=True)
        chosen = [parts[options.part]] if options.part else parts.values()
        met = [bench(folder, options.rounds, options.scale) for bench in chosen]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
