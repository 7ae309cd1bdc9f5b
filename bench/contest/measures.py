"""Each function takes a started engine and a size, warms it up, and gives figures by their unit."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from contest.stage import Failed

WARM_UP_TASKS = 50
NAP_SECONDS = 0.1
SLOTS = 2
IDLE_SECONDS = 10
WARM_PROCESSES_LEAVE_SECONDS = 35
SETTLE_SECONDS_MAX = 3
SETTLED_CPU_PERCENT = 20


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
        _settle(stage)
    percent = _cpu_percent(stage, IDLE_SECONDS)
    return {"MiB": stage.pss_mib(), "MiB unshared": stage.unshared_mib(), "% of a core": percent}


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
    _settle(stage)


def _settle(stage):
    """Some engines are still starting their other processes when the first results come."""
    deadline = time.monotonic() + SETTLE_SECONDS_MAX
    while _cpu_percent(stage, 0.2) > SETTLED_CPU_PERCENT and time.monotonic() < deadline:
        pass


def _cpu_percent(stage, seconds):
    before, started = stage.cpu_seconds(), time.monotonic()
    time.sleep(seconds)
    used = sum(total - before.get(thread, 0) for thread, total in stage.cpu_seconds().items())
    return 100 * used / (time.monotonic() - started)


def _seconds(stage, job, size):
    [(started, ended)] = stage.do(job, size)
    return ended - started


def _typical_ms(stage, job, repeats):
    stage.do(job, repeats=max(2, repeats // 10))
    _settle(stage)
    spans = stage.do(job, repeats=repeats)
    return 1000 * statistics.median(ended - started for started, ended in spans)
