"""Prints figures and verdicts. A ratio is taken within each round, and its median is judged."""

import os
import platform
import subprocess
from pathlib import Path
from statistics import median

from byway.protocol.versions import RELEASE


def print_machine(folder, versions):
    model = Path("/proc/cpuinfo").read_text().partition("model name\t:")[2].partition("\n")[0]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    findmnt = ["findmnt", "--noheadings", "--output", "FSTYPE", "--target", folder]
    disk = subprocess.check_output(findmnt, text=True).split()[-1]
    print(
        f"{len(os.sched_getaffinity(0))} cores of {model.strip() or platform.machine()},"
        f" {memory:.0f} GiB, {disk}, Linux {platform.release()}, load {os.getloadavg()[0]:.1f}"
    )
    print(", ".join([f"Python {platform.python_version()}", f"Byway {RELEASE}", *versions]))


def print_figures(samples, remarks):
    """`samples` has a list of each round's figures by engine. The first is what ratios are to."""
    first = next(iter(samples), "")
    for engine, rounds in samples.items():
        for unit in rounds[0]:
            values = [figures[unit] for figures in rounds]
            line = f"  {engine:<21}{_short(median(values)):>7} {unit:<13}{_range(values):<20}"
            if engine != first:
                line += f"{_short(median(ratios(rounds, samples[first], unit)))} x {first}"
            print(f"{line}{remarks.get(engine, '')}".rstrip())


def judge(target, samples):
    """False if it is missed. A target whose engines did not run is neither met nor missed."""
    unit = f"x {target.rival}" if target.rival else target.unit
    claim = f"{target.engine} {target.relation} {target.bound:g} {unit}"
    if target.engine not in samples or (target.rival and target.rival not in samples):
        print(f"  target: {claim}: not measured")
        return True
    ours = samples[target.engine]
    if target.rival:
        values = ratios(ours, samples[target.rival], target.unit)
    else:
        values = [figures[target.unit] for figures in ours]
    value = median(values)
    met = value >= target.bound if target.relation == "at least" else value <= target.bound
    verdict = f"{'met' if met else 'MISSED'}, at {_short(value)} {_range(values)}"
    print(f"  target: {claim}: {verdict}".rstrip())
    return met


def ratios(these, those, unit):
    return [this[unit] / that[unit] for this, that in zip(these, those, strict=False)]


def _range(values):
    return f"({_short(min(values))} to {_short(max(values))})" if len(values) > 1 else "(one round)"


def _short(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
