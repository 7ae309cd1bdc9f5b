"""Each function takes a started engine and a size, warms it up, and gives figures by their unit."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from contest.engines import Failed

WARM_UP_TASKS = 50
NAP_SECONDS = 0.1
SLOTS = 2
IDLE_SECONDS = 10
WARM_PROCESSES_LEAVE_SECONDS = 35
RIVALS_SETTLE_SECONDS = 3


def commands(stage, size):
    _warm_up(stage, "commands", size)
    before = stage.processes_made()
    seconds = _seconds(stage, "commands", size)
    # Pids wrap around at 32,768 on some machines, so a large batch is held to its exit codes alone.
    if size < 10_000 and (made := stage.processes_made() - before) < size:
        raise Failed(f"{size} commands made only {made} processes")
    return {"tasks/s": size / seconds}


def calls(stage, size):
    _warm_up(stage, "calls", size)
    return {"tasks/s": size / _seconds(stage, "calls", size)}


def round_trip(stage, size):
    return {"ms": _typical_ms(stage, "call", size)}


def client(stage, size):
    return {"ms": _typical_ms(stage, "command", size)}


def tree(stage, size):
    _warm_up(stage, "tree", 3)
    return {"s": _seconds(stage, "tree", size)}


def tree_memory(stage, size):
    """Apart from `tree`, because reading memory this often slows the engine."""
    _warm_up(stage, "tree", 3)
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        growing = pool.submit(stage.do, "tree", size)
        while not growing.done():
            peak = max(peak, stage.pss_mib())
            time.sleep(0.02)
        growing.result()
    return {"MiB": max(peak, stage.pss_mib())}


def idle(stage, size):
    """Byway has run every kind of task, and its client has left. The others live in theirs."""
    stage.do("commands", size)
    stage.do("calls", size)
    if stage.worksite.home.exists():
        stage.do("agent")
        stage.driver.kill()
        time.sleep(WARM_PROCESSES_LEAVE_SECONDS)
    else:
        time.sleep(RIVALS_SETTLE_SECONDS)
    before, started = stage.cpu_seconds(), time.monotonic()
    time.sleep(IDLE_SECONDS)
    used = sum(seconds - before.get(thread, 0) for thread, seconds in stage.cpu_seconds().items())
    return {"MiB": stage.pss_mib(), "% of a core": 100 * used / (time.monotonic() - started)}


def agent(stage, size):
    asked = []
    stage.model.script = lambda request: asked.append(time.monotonic()) or "done"
    stage.do("agent", repeats=3)
    asked.clear()
    spans = stage.do("agent", repeats=size)
    waits = [at - started for at, (started, _) in zip(asked, spans, strict=True)]
    return {"ms": 1000 * statistics.median(waits)}


def busy(stage, size):
    """From the client's launch to its exit, so both ends of the batch count as idle."""
    _warm_up(stage, "naps", 2 * SLOTS)
    return {"% busy": 100 * size * NAP_SECONDS / SLOTS / _seconds(stage, "naps", size)}


def _warm_up(stage, job, size):
    stage.do(job, min(size, WARM_UP_TASKS))


def _seconds(stage, job, size):
    [(started, ended)] = stage.do(job, size)
    return ended - started


def _typical_ms(stage, job, repeats):
    stage.do(job, repeats=max(2, repeats // 10))
    spans = stage.do(job, repeats=repeats)
    return 1000 * statistics.median(ended - started for started, ended in spans)
