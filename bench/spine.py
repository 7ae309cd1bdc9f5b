"""How soon a node is usable, how soon a dead one is missed, and what `delegate` costs.

Run it with `scripts/bench spine`. It measures an ordinary install, since the editable one in
.venv starts more slowly, on two lab hosts inside closed namespaces.
"""

import argparse
import json
import random
import statistics
import time

import lab
from byway.client.calls import call
from byway.files.home import Home
from byway.protocol.operating import Peers, Roster
from lab import benching

# This runs on the host, so that the cost of entering its namespaces is in neither figure.
STOPWATCH = """
import json, os, sys, time

def seconds(*argv):
    started = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(argv[0], argv, os.environ), 0)
    assert status == 0, argv
    return time.perf_counter() - started

commands = [sys.executable, "-c", "pass"], ["delegate", "--", "true"]
print(json.dumps([[seconds(*argv) for argv in commands] for _ in range(int(sys.argv[1]))]))
"""
WARM_UP_PAIRS = 5


def wait_for(observer, subject, *, alive):
    """Asks over the socket, since starting `byway peers` would take longer than the answer."""

    def has_happened():
        peers = call(Home(str(observer.home)), Peers(), Roster).peers
        return any(peer.name == subject.name and peer.state == "alive" for peer in peers) == alive

    lab.wait_until(has_happened, interval=0.01)


def start_to_usable(ash, birch):
    """From launching birch's daemon until a task from ash has run there."""
    started = time.perf_counter()
    starting = birch.spawn(["byway", "up"])
    wait_for(ash, birch, alive=True)
    ash.delegate("--on", birch.name, "--", "true")
    seconds = time.perf_counter() - started
    assert starting.wait() == 0, birch.log()
    return seconds


def fault_to_missed(ash, birch, fault):
    time.sleep(random.uniform(0, 2))  # Or it would always come at the same point of a heartbeat.
    started = time.perf_counter()
    fault()
    wait_for(ash, birch, alive=False)
    return time.perf_counter() - started


def measure_liveness(lan, rounds):
    ash, birch = lan.enrol(2)
    ash.up()
    starts, kills, silences = [], [], []
    for _ in range(rounds):
        starts.append(start_to_usable(ash, birch))
        kills.append(fault_to_missed(ash, birch, birch.daemon().kill))
        starts.append(start_to_usable(ash, birch))
        silences.append(fault_to_missed(ash, birch, birch.power_off))
        birch.boot()
    report("daemon started, to usable by a peer", starts, "s", target=2)
    report("daemon killed, to not alive", kills, "s", target=5)
    report("host powered off, to not alive", silences, "s", target=5)


def measure_client(host, python, pairs):
    host.up()
    stopwatch = host.run([python, "-c", STOPWATCH, WARM_UP_PAIRS + pairs], timeout=60 + pairs)
    timings = json.loads(stopwatch.stdout)[WARM_UP_PAIRS:]
    report("python -c pass", [bare * 1000 for bare, _ in timings], "ms")
    report("delegate -- true", [ours * 1000 for _, ours in timings], "ms")
    report("delegate over python, pair by pair", [b / a for a, b in timings], "x", target=4)


def report(what, samples, unit, target=None):
    median = statistics.median(samples)
    spread = f"{min(samples):.2f} to {max(samples):.2f}, n={len(samples)}"
    verdict = (
        f"  target {target} {unit}: {'met' if median <= target else 'MISSED'}" if target else ""
    )
    print(f"{what:<37}{median:7.2f} {unit:<2}  ({spread}){verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="of each fault")
    parser.add_argument("--pairs", type=int, default=200, help="of python and delegate")
    options = parser.parse_args()
    if min(options.rounds, options.pairs) < 1:
        parser.error("a median needs at least one sample")
    benching.enclose()
    with benching.scratch() as folder:
        programs = benching.install(folder)
        print(f"Medians with {benching.machine()}")
        with lab.Lan(folder / "pair") as lan:
            measure_liveness(lan, options.rounds)
        with lab.Lan(folder / "single") as lan:
            measure_client(lan.add(), programs / "python", options.pairs)


if __name__ == "__main__":
    main()
