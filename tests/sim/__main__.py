"""`scripts/simulate`: run many seeds and count what they reached, or trace one."""

import argparse
import gc
import os
import resource
import sys
import time
import traceback
from collections import Counter

from sim.judges.facts import Broken
from sim.world import World

FAILURES_MAX = 20  # Then it gives up.


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__.split(": ")[1])
    parser.add_argument("count", nargs="?", type=int, help="of seeds (500, or 1 with --nodes)")
    parser.add_argument("--first", type=int, default=0, metavar="N", help="begin at this seed (0)")
    parser.add_argument("--seed", type=int, metavar="N", help="run just this one, with its trace")
    parser.add_argument("--nodes", type=int, metavar="N", help="so many, instead of up to four")
    options = parser.parse_args()
    if options.count is None:
        options.count = 1 if options.nodes else 500
    if options.count < 1:
        parser.error("the count of seeds must be at least 1")
    if options.nodes is not None and options.nodes < 1:
        parser.error("--nodes must be at least 1")
    if options.nodes:
        gc.set_threshold(1_000_000)  # Links are millions of objects, and nearly all of them last.
    if options.seed is not None:
        return trace(options.seed, options.nodes)
    return survey(range(options.first, options.first + options.count), options.nodes)


def trace(seed, nodes):
    world = World(seed, trace=True, nodes=nodes)
    try:
        world.run()
    except Exception as error:  # noqa: BLE001 (a crash of the core is a finding too)
        print(world.trace)
        print(error if isinstance(error, Broken) else traceback.format_exc())
        return 1
    print(world.trace)
    print(f"seed {seed} kept every promise")
    return 0


def survey(seeds, nodes):
    totals, reached, failures, done = Counter(), Counter(), 0, 0
    started = time.process_time()
    for seed in seeds:
        world = World(seed, nodes=nodes)
        try:
            world.run()
        except Exception as error:  # noqa: BLE001
            failures += 1
            print(f"seed {seed}: {error if isinstance(error, Broken) else repr(error)}", flush=True)
        done += 1
        if nodes:
            world.tally.update({f"traffic: {kind}": n for kind, n in world.network.carried.items()})
            world.tally["simulated seconds"] = round(world.agenda.now)
        totals.update(world.tally)
        reached.update((+world.tally).keys())
        if failures == FAILURES_MAX:
            break
    print(f"{'':44}{'times':>10}{'seeds':>8}")
    for name in sorted(totals):
        print(f"{name:44}{totals[name]:10}{reached[name]:8}")
    cpu, memory = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{done} seeds, {failures} failed, {cpu:.0f}s of CPU, {memory >> 10} MiB")
    if failures:
        size = f" --nodes {nodes}" if nodes else ""
        print(f"hint: `scripts/simulate --seed N{size}` shows what happened")
    return int(bool(failures))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
