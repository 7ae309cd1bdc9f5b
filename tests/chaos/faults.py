"""The faults. Each is a generator that does its harm, yields, and then mends it.

A host has one fault at a time and so has the network, so several overlap.
"""

import random
from collections import Counter
from contextlib import suppress

import psutil

from byway.files.home import WORKER_MODULE

LASTS_SECONDS = (0.5, 9.0)  # Some end before a peer notices, and some after it has given up.
CLOCK_ERROR_SECONDS_MAX = 86400
NETWORK = "the network"


def kill_daemon(lan, host, rng):
    host.kill_daemon()
    yield
    host.up()


def kill_worker(lan, host, rng):
    """Any of the workers and fork servers, or two of them."""
    found = host.processes(WORKER_MODULE)
    for process in rng.sample(found, min(len(found), rng.randint(1, 2))):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    yield


def power_off(lan, host, rng):
    host.power_off()
    yield
    host.boot()
    host.up()


def freeze(lan, host, rng):
    frozen = set()
    while fresh := set(host.processes()) - frozen:
        frozen |= fresh
        for process in fresh:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
    yield
    for process in frozen | set(host.processes()):
        with suppress(psutil.NoSuchProcess):
            process.resume()


def jump_clock(lan, host, rng):
    host.set_clock(rng.randint(-CLOCK_ERROR_SECONDS_MAX, CLOCK_ERROR_SECONDS_MAX))
    yield


def fill_disk(lan, host, rng):
    host.disk.fill()
    yield
    host.disk.free()


def isolate(lan, host, rng):
    lan.isolate(host)
    yield
    lan.heal()


def cut_one_way(lan, host, rng):
    lan.cut(host, rng.choice([other for other in lan.hosts if other is not host]), one_way=True)
    yield
    lan.heal()


def garble(lan, host, rng):
    lan.lose_packets(rng.randint(5, 40))
    if sum(each.is_on for each in lan.hosts) > 1:
        lan.duplicate_packets(rng.randint(5, 40))
    yield
    lan.heal()


FAULTS = {
    "daemon-kill": kill_daemon,
    "worker-kill": kill_worker,
    "power-off": power_off,
    "freeze": freeze,
    "clock-jump": jump_clock,
    "full-disk": fill_disk,
    "partition": isolate,
    "one-way-cut": cut_one_way,
    "packet-loss": garble,
}
OF_THE_NETWORK = (isolate, cut_one_way, garble)
INSTANT = (kill_worker, jump_clock)


class Faults:
    def __init__(self, lan, seed, names, say):
        self.counts = Counter()
        self._lan = lan
        self._rng = random.Random(f"faults {seed}")
        self._names = names
        self._say = say
        self._deck = []
        self._active = {}  # By what it harms: its name, its generator, and when to mend it.

    def is_frozen(self, host):
        return host in self._active and self._active[host][0] == "freeze"

    def strike(self, now):
        """Faults are dealt from a shuffled deck, so that a short run has some of each."""
        self._deck = self._deck or self._rng.sample(self._names, len(self._names))
        name, host = self._deck.pop(), self._rng.choice(self._lan.hosts)
        fault, seconds = FAULTS[name], self._rng.uniform(*LASTS_SECONDS)
        target = NETWORK if fault in OF_THE_NETWORK else host
        self._mend(target)
        self._say(name if fault is garble else f"{name} on {host.name}")
        harm = fault(self._lan, host, random.Random(self._rng.random()))
        next(harm)
        self.counts[name] += 1
        if fault not in INSTANT:
            self._active[target] = (name, harm, now + seconds)

    def mend(self, now=float("inf")):
        for target, (_, _, due) in list(self._active.items()):
            if due <= now:
                self._mend(target)

    def _mend(self, target):
        if target in self._active:
            name, harm, _ = self._active.pop(target)
            self._say(f"{name} is over")
            next(harm, None)
