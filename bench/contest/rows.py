"""The work that is measured, who does it, and Byway's targets."""

from collections.abc import Callable
from dataclasses import dataclass

from contest import measures
from contest.handicaps import DELAY_MS, SYNC_MS

BYWAYS = ("byway", "byway-peer")
LIBRARIES = ("ray", "dask", "dbos", "temporal")
HANDICAPPED = ("byway-far", "byway-slow-disk", "byway-far-slow-disk")


@dataclass(frozen=True)
class Target:
    """With a rival, the bound is a multiple of that engine's figure."""

    engine: str
    unit: str
    relation: str  # "at least" or "at most".
    bound: float
    rival: str = ""


@dataclass(frozen=True)
class Row:
    title: str
    measure: Callable[..., dict[str, float]]
    size: int
    engines: tuple[str, ...]
    targets: list[Target]
    shared: bool = False  # Its figures do not depend on its size, so slow engines may do less.
    steady: bool = False  # It is slow and varies little, so it is in the first round only.
    scales: bool = False  # It is part of a `--scale` above 1.


ROWS = {
    "commands": Row(
        "{size:,} of /bin/true",
        measures.commands,
        5000,
        (*BYWAYS, "xargs", *LIBRARIES, "parallel", "parallel-ssh"),
        [
            Target(engine, "tasks/s", "at least", bound, rival)
            for engine in BYWAYS
            for bound, rival in [(0.6, "xargs"), (1.5, "ray")]
        ],
        shared=True,
        scales=True,
    ),
    "calls": Row(
        "{size:,} Python tasks that return their argument",
        measures.calls,
        5000,
        (*BYWAYS, *LIBRARIES),
        [
            Target("byway", "tasks/s", "at least", 3, "ray"),
            Target("byway-peer", "tasks/s", "at least", 2, "ray"),
        ],
        shared=True,
        scales=True,
    ),
    "trip": Row(
        "The round trip of one such task, {size:,} times",
        measures.round_trip,
        300,
        (*BYWAYS, *LIBRARIES),
        [
            Target("byway", "ms", "at most", 1, "ray"),
            Target("byway-peer", "ms", "at most", 1.5, "ray"),
        ],
        shared=True,
    ),
    "tree": Row(
        "A recursive tree of {size:,} Python tasks",
        measures.tree,
        255,
        ("byway", "dask", "ray", "dbos", "temporal"),
        [Target("byway", "s", "at most", 1, "dask")],
        scales=True,
    ),
    "memory": Row(
        "Peak PSS in a tree of {size:,}, the client included",
        measures.tree_memory,
        255,
        ("byway", "dask", "ray", "dbos", "temporal"),
        [Target("byway", "MiB", "at most", 1, "dask")],
        steady=True,
    ),
    "client": Row(
        "`delegate -- true` or `python -c pass`, from launch to exit, {size:,} times",
        measures.client,
        60,
        ("byway", "python"),
        [Target("byway", "ms", "at most", 3, "python")],
    ),
    "agent": Row(
        "From launching `delegate --agent` to its first request, warm, {size:,} times",
        measures.agent,
        15,
        ("byway",),
        [Target("byway", "ms", "at most", 100)],
    ),
    "idle": Row(
        "PSS and CPU when idle, after {size:,} commands and as many Python tasks",
        measures.idle,
        20,
        ("byway-peer", *LIBRARIES),
        [
            Target("byway-peer", "MiB", "at most", 60),
            Target("byway-peer", "% of a core", "at most", 0.5),
        ],
        steady=True,
    ),
    "busy": Row(
        f"{{size:,}} of `sleep 0.1`; far is {DELAY_MS} ms each way, and a slow sync {SYNC_MS} ms",
        measures.busy,
        200,
        HANDICAPPED,
        [Target(engine, "% busy", "at least", 90) for engine in HANDICAPPED],
        steady=True,
    ),
}
