"""Byway beside other engines, on the same work and with two slots each.

Run it with `scripts/bench versus`. Engines take turns in each round of a row. Each turn has fresh
lab hosts inside closed namespaces, and nothing else is running meanwhile. An engine that no
target names is in the first round only, unless `--only` names it. The command exits with 1 if a
target is missed or an engine fails.
"""

import argparse
import os
import sys

from contest import report
from contest.engines import ENGINES
from contest.rows import ROWS, Target
from contest.stage import Failed

import lab
from lab import benching, installing

INSTALL = installing.CHECKOUT / ".venv" / "ordinary"  # Each run replaces only Byway in it.
GROWTH_MAX = 1.3  # Of the time for each task, when there are more of them.


class Contest:
    def __init__(self, folder, engines, options):
        self._folder = folder
        self._engines = engines
        self._options = options
        source = installing.copy_source(folder / "source")
        self._programs = installing.install(source, INSTALL)
        os.environ["PATH"] = f"{self._programs}:{os.environ['PATH']}"
        self.passed = True

    def compare(self, row):
        size = _scaled(row.size, self._options.scale)
        turns = {
            name: (engine, _scaled(size, engine.share if row.shared else 1))
            for name in row.engines
            if (engine := self._engines.get(name))
        }
        if turns:
            print(f"\n{row.title.format(size=size)}", flush=True)
            judged = {name for target in row.targets for name in (target.engine, target.rival)}
            samples = self._take_turns(row, turns, again=self._options.only or judged)
            fewer = {name: f", of only {own:,}" for name, (_, own) in turns.items() if own != size}
            self._conclude(samples, row.targets, fewer)

    def grow(self, row):
        """Byway beside itself."""
        sizes = row.size, max(row.size + 1, _scaled(row.size, self._options.scale))
        for engine in filter(None, map(self._engines.get, row.engines)):
            print(f"\n{row.title.format(size=sizes[1])}, on {engine.name}", flush=True)
            turns = {f"{size:,} tasks": (engine, size) for size in sizes}
            samples = {
                name: [_per_task(figures, turns[name][1]) for figures in rounds]
                for name, rounds in self._take_turns(row, turns, again=turns).items()
            }
            small, large = turns
            self._conclude(samples, [Target(large, "ms a task", "at most", GROWTH_MAX, small)], {})

    def _take_turns(self, row, turns, again):
        """Every other round goes backwards, so that a drift in the machine favours nobody."""
        samples = {name: [] for name in turns}
        for number in range(1 if row.steady else self._options.rounds):
            for name in list(samples)[:: -1 if number % 2 else 1]:
                if number and name not in again:
                    continue
                engine, size = turns[name]
                try:
                    with engine.running(self._folder, self._programs) as stage:
                        samples[name].append(row.measure(stage, size))
                except lab.Unavailable as reason:
                    print(f"  {name} is skipped: {reason}", flush=True)
                    del samples[name]
                except (Failed, AssertionError) as failure:
                    print(f"  {name} FAILED: {failure}", flush=True)
                    del samples[name]
                    self.passed = False
        return samples

    def _conclude(self, samples, targets, remarks):
        report.print_figures(samples, remarks)
        for target in targets:
            self.passed &= report.judge(target, samples)
        sys.stdout.flush()


def _scaled(size, factor):
    return max(2, round(size * factor))


def _per_task(figures, size):
    return {"ms a task": 1000 * (figures["s"] / size if "s" in figures else 1 / figures["tasks/s"])}


def parse_options():
    parser = argparse.ArgumentParser("scripts/bench versus", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} (all)")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="of each row (3)")
    parser.add_argument(
        "--only", nargs="+", choices=ENGINES, metavar="ENGINE", help=f"of {', '.join(ENGINES)}"
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        metavar="K",
        help="multiplies each size; above 1, Byway is compared with itself at the usual size",
    )
    options = parser.parse_args()
    if options.rounds < 1 or not 0 < options.scale <= 1000:
        parser.error("--rounds must be at least 1, and --scale above 0 and at most 1000")
    known = [name for name, row in ROWS.items() if row.scales or options.scale <= 1]
    if unknown := [name for name in options.rows if name not in known]:
        parser.error(f"{unknown[0]} is not one of the rows {', '.join(known)}")
    options.rows = [ROWS[name] for name in options.rows or known]
    options.engines = [
        engine
        for name, engine in ENGINES.items()
        if name in (options.only or ENGINES)
        and any(name in row.engines for row in options.rows)
        and (engine.ours or options.scale <= 1)
    ]
    if not options.engines:
        parser.error("none of those engines takes part in those rows")
    return options


def main():
    options = parse_options()
    engines, versions = {}, []
    for engine in options.engines:
        try:
            versions += engine.prepare()
            engines[engine.name] = engine
        except lab.Unavailable as reason:
            print(f"{engine.name} is skipped: {reason}")
    benching.enclose()
    with benching.scratch() as folder:
        report.print_machine(folder, dict.fromkeys(versions))
        contest = Contest(folder, engines, options)
        for row in options.rows:
            (contest.grow if options.scale > 1 else contest.compare)(row)
    sys.exit(0 if contest.passed else 1)


if __name__ == "__main__":
    main()
