"""primes.py LIMIT: count the primes below LIMIT, by halving the range until each part is small."""

import math
import os
import sys
from collections import Counter
from dataclasses import dataclass

import byway

PART_MAX = 5_000_000


@dataclass
class Tally:
    last_digits: Counter[int]
    parts_by_node: Counter[str]


@byway.task(retries=2, setup="python3 -m venv .venv && .venv/bin/pip install --quiet numpy")
def sieve(span: range) -> Tally:
    import numpy  # Here, so that only this task needs it.

    is_prime = numpy.ones(len(span), dtype=bool)
    for factor in range(2, math.isqrt(span.stop) + 1):
        multiple = factor * max(factor, -(-span.start // factor))
        is_prime[multiple - span.start :: factor] = False
    digits = (numpy.flatnonzero(is_prime) + span.start) % 10
    counts = Counter(dict(enumerate(numpy.bincount(digits).tolist())))
    return Tally(counts, Counter([os.environ["BYWAY_NODE"]]))


@byway.task(retries=2)
def count(span: range) -> Tally:
    if len(span) <= PART_MAX:
        return sieve.delegate(span).result()
    middle = len(span) // 2
    low, high = byway.join(count.delegate(span[:middle]), count.delegate(span[middle:]))
    return Tally(low.last_digits + high.last_digits, low.parts_by_node + high.parts_by_node)


if __name__ == "__main__":
    tally = count.delegate(range(2, int(sys.argv[1]))).result()
    print(tally.last_digits.total(), "primes")
    for digit in 1, 3, 7, 9:
        print(tally.last_digits[digit], "end in", digit)
    for node, parts in sorted(tally.parts_by_node.items()):
        print(node, "sieved", parts, "of", tally.parts_by_node.total())
