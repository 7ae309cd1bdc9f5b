"""Many real daemons on one switch: how soon they meet, what idling costs, and whether they last.

Run it with `scripts/bench crowd`. Each daemon has a lab host and the default discovery, and at
first knows only its inviter. All share this machine's cores, and a hundred need 6 GB of memory.
"""

import argparse
import os
import platform
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
from byway.client.calls import call
from byway.files.home import Home
from byway.protocol.operating import NodeReport, Status
from lab import benching

HOSTS_MAX = 254
MEETING_SECONDS_TARGET = 10
PATIENCE_SECONDS = 180
SETTLING_SECONDS = 25  # After meeting, for the last introductions and the first announcements.
ITEMS_PER_NODE = 4


def status(host):
    """Asks over the socket, since starting `byway status` would cost more than the answer."""
    return call(Home(str(host.home)), Status(), NodeReport)


def wait_until_each_sees(hosts, peers):
    unsure = list(hosts)

    def all_do():
        while unsure and status(unsure[-1]).peers_alive == peers:
            unsure.pop()
        return not unsure

    lab.wait_until(all_do, f"each to see {peers} peers", timeout=PATIENCE_SECONDS, interval=0.1)


def cpu_seconds(daemons):
    return sum(sum(daemon.cpu_times()[:2]) for daemon in daemons)


def traffic(daemon):
    """Bytes and packets that its host has received, and then those that it has sent."""
    counters = Path(f"/proc/{daemon.pid}/net/dev").read_text().partition("eth0:")[2].split()
    return [int(counters[column]) for column in (0, 1, 8, 9)]


def links_lost(hosts):
    """A node is suspect, and later dead, only once its link has ended."""
    logs = ((host.home / "daemon.log").read_text() for host in hosts)
    return sum(" the link to " in line for log in logs for line in log.splitlines())


def meet(hosts, at_once):
    launches = []

    def start(host):
        launches.append(time.monotonic())
        host.byway("up", "--slots", 1, timeout=PATIENCE_SECONDS)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(start, hosts))
    wait_until_each_sees(hosts, len(hosts) - 1)
    seconds = time.monotonic() - max(launches)
    daemons = [host.process(status(host).pid) for host in hosts]
    report("first launch to last", f"{max(launches) - min(launches):.1f} s")
    report("last launch, to all seeing all", f"{seconds:.1f} s", seconds <= MEETING_SECONDS_TARGET)
    report("CPU until then, per daemon", f"{cpu_seconds(daemons) / len(hosts):.2f} s")
    return daemons


def idle(daemons, seconds):
    def look():
        return [cpu_seconds(daemons), *map(sum, zip(*map(traffic, daemons), strict=True))]

    time.sleep(min(SETTLING_SECONDS, len(daemons) / 2))
    started, before = time.monotonic(), look()
    time.sleep(seconds)
    node_seconds = (time.monotonic() - started) * len(daemons)
    cpu, *rates = ((new - old) / node_seconds for old, new in zip(before, look(), strict=True))
    memory = sum(daemon.memory_full_info().pss for daemon in daemons) / len(daemons)
    report("idle CPU, per daemon", f"{cpu:.2%} of a core")
    report("idle traffic in, per host", f"{rates[0] / 1000:.1f} kB/s, {rates[1]:.0f} packets/s")
    report("idle traffic out, per host", f"{rates[2] / 1000:.1f} kB/s, {rates[3]:.0f} packets/s")
    report("PSS, per daemon", f"{memory / (1 << 20):.0f} MiB")


def run_everywhere(host, hosts):
    said = host.delegate("--all", "--", "hostname", timeout=PATIENCE_SECONDS).stdout.decode()
    missing = {each.name for each in hosts} - set(said.split())
    assert not missing, f"--all from {host.name} missed {sorted(missing)}"


def roll_call(hosts):
    started = time.monotonic()
    run_everywhere(hosts[-1], hosts)
    report("delegate --all -- hostname", f"{time.monotonic() - started:.1f} s")


def load(hosts, daemons, minutes):
    """With no pause, each time from any node: `--all`, beside a batch that fills every slot."""
    started, cpu = time.monotonic(), cpu_seconds(daemons)
    items = [b"%d\n" % number for number in range(ITEMS_PER_NODE * len(hosts))]
    batch = ["--each", "--", "sh", "-c", "sleep 0.5", "{}"]

    def keep_on(work):
        rounds = 0
        while time.monotonic() < started + minutes * 60:
            work(random.choice(hosts))
            rounds += 1
        return rounds

    with ThreadPoolExecutor() as pool:
        calls, batches = pool.map(
            keep_on,
            [
                lambda host: run_everywhere(host, hosts),
                lambda host: host.delegate(*batch, input=b"".join(items), timeout=PATIENCE_SECONDS),
            ],
        )
    seconds, tasks = time.monotonic() - started, calls * len(hosts) + batches * len(items)
    cpu = (cpu_seconds(daemons) - cpu) / seconds / len(hosts)
    report("load", f"{tasks} tasks in {seconds:.0f} s")
    report("CPU under load, per daemon", f"{cpu:.2%} of a core")


def power_cut(hosts):
    *others, victim = hosts
    started = time.monotonic()
    victim.power_off()
    wait_until_each_sees(others, len(others) - 1)
    report("host powered off, to alive nowhere", f"{time.monotonic() - started:.1f} s")


def report(what, figure, met=None):
    verdict = {None: "", True: "  (target met)", False: "  (target MISSED)"}[met]
    print(f"  {what:<37}{figure}{verdict}", flush=True)


def measure(lan, count, options):
    print(f"{count} nodes, load {os.getloadavg()[0]:.1f} before", flush=True)
    hosts = lan.crowd(count)
    daemons = meet(hosts, options.at_once)
    report("links lost while meeting", early := links_lost(hosts))
    if options.idle:
        idle(daemons, options.idle)
    roll_call(hosts)
    if options.minutes:
        load(hosts, daemons, options.minutes)
    report("links lost since meeting", lost := links_lost(hosts) - early, not lost)
    power_cut(hosts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--nodes", type=int, nargs="+", default=[10, 30, 100], metavar="N", help="(10 30 100)")
    add("--minutes", type=float, default=5, metavar="M", help="under load, at each size (5)")
    add("--idle", type=float, default=30, metavar="SECONDS", help="to measure idling for (30)")
    add("--at-once", type=int, default=os.cpu_count(), metavar="N", help="launches (one per core)")
    options = parser.parse_args()
    if not all(2 <= count <= HOSTS_MAX for count in options.nodes):
        parser.error(f"a crowd has 2 to {HOSTS_MAX} nodes")
    if min(options.minutes, options.idle) < 0 or options.at_once < 1:
        parser.error("times cannot be negative, and --at-once is at least 1")
    benching.enclose()
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    print(f"Python {platform.python_version()} on {os.cpu_count()} cores ({platform.machine()})")
    with benching.scratch() as folder:
        benching.install(folder)
        for number, count in enumerate(options.nodes):
            with lab.Lan(folder / str(number)) as lan:
                measure(lan, count, options)


if __name__ == "__main__":
    main()
