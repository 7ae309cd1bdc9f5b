"""`scripts/chaos`: exits with 1 if a promise was broken, and then keeps the hosts' folders."""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter

import lab
from byway.protocol.errors import BywayError
from byway.protocol.text import parse_duration
from chaos.faults import FAULTS
from chaos.promises import broken_promises
from chaos.trial import Trial

SHOWN_MAX = 40  # Broken promises. The rest are counted.


def duration(text):
    try:
        return parse_duration(text)
    except BywayError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def parse():
    parser = argparse.ArgumentParser(
        prog="scripts/chaos", description="Put real daemons through faults, and check the promises."
    )
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(1 << 32), metavar="N", help="(random)")
    add("--for", type=duration, default=60.0, dest="seconds", metavar="D", help="of faults (1m)")
    add("--hosts", type=int, default=3, choices=range(2, 11), metavar="N", help="2 to 10 (3)")
    add("--only", action="append", choices=FAULTS, help="use only this fault; repeatable")
    return parser.parse_args()


def tally(counts):
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def main():
    options = parse()
    lab.enclose()
    folder = tempfile.mkdtemp(prefix="chaos-")
    with lab.Lan(folder) as lan:
        trial = Trial(lan, options.seed, options.hosts, options.only or list(FAULTS))
        print(f"seed {options.seed}, {options.hosts} hosts on {trial.disk}", flush=True)
        trial.run(options.seconds)
        broken, tasks = broken_promises(trial)
        if broken:
            trial.keep_folders(f"{folder}/kept")
    print(f"faults: {tally(trial.faults.counts)}")
    print(
        f"{len(trial.orders)} runs, {len(tasks)} tasks: {tally(Counter(t['state'] for t in tasks))}"
    )
    for line in broken[:SHOWN_MAX]:
        print(f"BROKEN: {line}")
    if broken:
        print(f"{len(broken)} broken; see {folder}/kept and {trial.ledger}")
        return 1
    shutil.rmtree(folder)
    print("no promise was broken")
    return 0


try:
    sys.exit(main())
except lab.Unavailable as reason:
    print(f"chaos: {reason}\nhint: docs/development.md lists what the lab needs", file=sys.stderr)
    sys.exit(2)
