"""Whether a node slows down with age: a journal with a million old tasks, beside an empty one.

Run it with `scripts/bench aged`. The old tasks are copies of two real runs under fresh ids, put in
through `Journal.commit`. Half are runs of their own, and half are items in batches. A million take
about 4 GB of disk, and eight minutes of CPU to write.
"""

import argparse
import json
import os
import platform
import re
import shutil
import sqlite3
import statistics
import time
from contextlib import closing
from pathlib import Path

import msgspec

import lab
from byway.files.home import Home
from byway.journal.reader import Reader
from byway.journal.writer import Journal
from byway.protocol.ids import ID_CHARS
from byway.protocol.records import Record, Row, Shelf
from lab import benching

RATIO_TARGET = 1.3
ITEMS_PER_BATCH = 99
TASKS_PER_COMMIT = 10_000
WARM_UP_ROUNDS = 1
GC_SECONDS_MAX = 600
ID = re.compile(f"[0-9a-f]{{{ID_CHARS}}}")
ROWS_OF_RUN = """SELECT shelf, key, body FROM state
    WHERE run = (SELECT number FROM runs WHERE id = ?) ORDER BY position"""

# This runs on the host, so that the cost of entering its namespaces is in no figure.
STOPWATCH = """
import json, resource, subprocess, time

def daemon_cpu():
    with open(f"/proc/{pid}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9

def clocks():
    clients = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), clients.ru_utime + clients.ru_stime + (daemon_cpu() if pid else 0)

def cost(*argv):
    before = clocks()
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
    return [now - then for now, then in zip(clocks(), before)]

pid = None
costs = {"start-up": cost("byway", "up", "--slots", "2")}
pid = json.loads(subprocess.check_output(["byway", "status", "--json"]))["pid"]
costs["start-up"][1] += daemon_cpu()
costs["first task"] = cost("delegate", "--", "true")
costs["new task"] = sorted(cost("delegate", "--", "true") for _ in range(5))[2]
costs["ps"] = cost("byway", "ps")
cost("delegate", "--", "sh", "-c", "delegate true; delegate true")
costs["gather of three tasks"] = cost("gather", "last")
subprocess.run(["byway", "down"], check=True)
print(json.dumps(costs))
"""

_decode_run = msgspec.msgpack.Decoder(tuple[list[Record], list[Row]]).decode


class Mould:
    """One real run's records and rows, cut open at each id that is the run's own."""

    def __init__(self, path, run):
        with closing(Reader(path)) as reader, closing(sqlite3.connect(path)) as database:
            pages = [reader.page(run, 0)]
            while pages[-1].more:
                pages.append(reader.page(run, pages[-1].position))
            records = [record for page in pages for record in page.records]
            found = database.execute(ROWS_OF_RUN, (run,))
            rows = [Row(Shelf(shelf), key, body, False, run) for shelf, key, body in found]
            node, _ = reader.identity()
        tasks = {record.task for record in records}
        ids = {found for row in rows for found in ID.findall(row.key)} - {node} | tasks
        whole = msgspec.msgpack.encode((records, rows))
        self.tasks = len(tasks)
        self._pieces = re.split(f"({'|'.join(ids)})".encode(), whole)
        self._ids = set(self._pieces[1::2])

    def cast(self, sequence):
        """A copy under fresh ids, whose records are numbered from `sequence`."""
        fresh = {old: os.urandom(ID_CHARS // 2).hex().encode() for old in self._ids}
        pieces = self._pieces.copy()
        pieces[1::2] = [fresh[old] for old in pieces[1::2]]
        records, rows = _decode_run(b"".join(pieces))
        renamed = {}
        for number, record in enumerate(records, sequence):
            old, record.sequence = record.id, number
            renamed[old] = record.id
            record.causes = [renamed.get(cause, cause) for cause in record.causes]
        return records, rows


def age(host, tasks):
    host.up("--slots", 2)
    runs = []
    for batch in b"", b"".join(b"%d\n" % number for number in range(ITEMS_PER_BATCH)):
        host.delegate(*(["--each"] if batch else []), "--", "true", input=batch)
        runs += {task["run"] for task in host.json("byway", "ps", "--all")} - set(runs)
    host.down()
    path = Home(str(host.home)).journal
    single, batch = (Mould(path, run) for run in runs)
    moulds = [single] * batch.tasks + [batch]
    with closing(Journal(path)) as journal:
        sequence, done = journal.last_position() + 1, 0
        while done < tasks:
            records, rows, goal = [], [], min(tasks, done + TASKS_PER_COMMIT)
            while done < goal:
                for mould in moulds:
                    more_records, more_rows = mould.cast(sequence + len(records))
                    records += more_records
                    rows += more_rows
                    done += mould.tasks
            journal.commit(records, rows, None)
            sequence += len(records)


def measure_commands(empty, aged, python, rounds):
    def once(host):
        return json.loads(host.run([python, "-c", STOPWATCH]).stdout)

    pairs = [(once(empty), once(aged)) for _ in range(WARM_UP_ROUNDS + rounds)][WARM_UP_ROUNDS:]
    for clock, title in enumerate(["Time", "CPU of client and daemon"]):
        print(f"{title:30}{'empty':>10}{'aged':>10}  ratio, pair by pair")
        for what in pairs[0][0]:
            samples = [(young[what][clock], old[what][clock]) for young, old in pairs]
            young, old = (statistics.median(side) * 1000 for side in zip(*samples, strict=True))
            ratio = statistics.median(old / young for young, old in samples)
            verdict = f"target {RATIO_TARGET}: {'met' if ratio <= RATIO_TARGET else 'MISSED'}"
            print(f"  {what:28}{young:7.0f} ms{old:7.0f} ms  {ratio:.2f}  {verdict}", flush=True)


def measure_upkeep(*hosts):
    """`byway gc` does what the daemon does by itself every quarter of an hour."""

    def collect(host):
        host.up("--slots", 2)
        daemon = host.daemon()
        before = sum(daemon.cpu_times()[:2])
        host.byway("gc", timeout=GC_SECONDS_MAX)
        cost = (sum(daemon.cpu_times()[:2]) - before) * 1000, daemon.memory_info().rss >> 20
        host.down()
        return cost

    times, sizes = zip(*map(collect, hosts), strict=True)
    print(f"{'CPU for a gc with nothing due':30}" + "".join(f"{ms:7.0f} ms" for ms in times))
    print(f"{'RSS after that':30}" + "".join(f"{size:6} MiB" for size in sizes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000, help="old ones (1000000)")
    parser.add_argument("--rounds", type=int, default=15, help="of each command (15)")
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="keep the aged node here, or use the one that is",
    )
    options = parser.parse_args()
    if min(options.tasks, options.rounds) < 1:
        parser.error("--tasks and --rounds are at least 1")
    kept = options.keep
    if kept and kept.exists() and not (kept / "journal.db").exists():
        parser.error(f"{kept} is not a node that --keep left")
    benching.enclose()
    with benching.scratch() as folder:
        programs = benching.install(folder)
        with lab.Lan(folder / "pair") as lan:
            empty, aged = lan.add(), lan.add()
            if kept and kept.exists():
                shutil.move(kept, aged.home)
            else:
                started = time.monotonic()
                age(aged, options.tasks)
                print(f"{options.tasks} old tasks took {time.monotonic() - started:.0f} s to write")
            try:
                print(
                    f"Medians with Python {platform.python_version()} on {os.cpu_count()} cores,"
                    f" load {os.getloadavg()[0]:.1f}, and an aged journal of"
                    f" {(aged.home / 'journal.db').stat().st_size / 1e9:.2f} GB"
                )
                measure_commands(empty, aged, programs / "python", options.rounds)
                measure_upkeep(empty, aged)
            finally:
                if kept:
                    aged.power_off()
                    shutil.move(aged.home, kept)


if __name__ == "__main__":
    main()
