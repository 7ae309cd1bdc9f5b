"""What a pool's next node will be like, and how many jobs it takes to follow the queues."""

import math

from msgspec.structs import replace

from byway.daemon.growth.lease import HANDOVER_SECONDS
from byway.daemon.growth.ledger import Ledger, Loan, Pool
from byway.daemon.growth.lenders import Shape
from byway.files.config import automatic_labels
from byway.protocol.growth import Order
from byway.protocol.limits import SIZE_BYTES_MAX
from byway.protocol.tasks import Member

BACK_OFF_SECONDS_FIRST = 10.0
BACK_OFF_SECONDS_MAX = 600.0


def guessed(pool: str, order: Order, shape: Shape) -> Member:
    """Where the order is silent on memory or time, any task may wait to find out."""
    labels = automatic_labels() | order.labels | {"engine": order.engine}
    prospect = Member(pool, f"a new {order.engine} node", "", shape.slots, labels, gpus=shape.gpus)
    lasts = order.time - HANDOVER_SECONDS if order.time else None
    return replace(prospect, memory=shape.memory or SIZE_BYTES_MAX, lasts=lasts)


def learnt(prospect: Member, member: Member) -> Member:
    """From a node of its pool. They may differ, and then the best of each kind counts."""
    if not prospect.version:
        prospect = replace(prospect, slots=0, gpus=0, memory=0, lasts=None, labels=member.labels)
    times = [lasts for lasts in (prospect.lasts, member.lasts) if lasts is not None]
    return replace(
        prospect,
        version=member.version,
        slots=max(prospect.slots, member.slots),
        gpus=max(prospect.gpus, member.gpus),
        memory=max(prospect.memory, member.memory),
        lasts=max(times, default=None),
    )


def retry_at(pool: Pool) -> float:
    if not pool.failures:
        return 0.0
    pause = BACK_OFF_SECONDS_FIRST * (1 << min(pool.failures - 1, 16))
    return pool.failed_at + min(pause, BACK_OFF_SECONDS_MAX)


def note_failure(pool: Pool, submitted: float, problem: str, now: float) -> None:
    """Jobs that were submitted together count once, however many of them fail."""
    if submitted >= pool.failed_at or not pool.failures:
        pool.failures, pool.failed_at = pool.failures + 1, now
    pool.problem = problem


def rivals(ledger: Ledger, pool: Pool, now: float) -> list[Member]:
    """A task that suits several pools is for the one with the smallest nodes that can grow."""

    def size(one: Pool) -> tuple[int, int, str]:
        return one.prospect.gpus, one.prospect.slots, one.id

    def can_serve(one: Pool) -> bool:
        return len(ledger.live_loans(one)) < one.most and now >= retry_at(one)

    smaller = (other for other in ledger.pools.values() if size(other) < size(pool))
    return [other.prospect for other in smaller if can_serve(other)]


def shortfall(pool: Pool, live: list[Loan], coming: int, demand: int, now: float) -> int:
    """`demand` is in slots, and `coming` of the live loans will take some of it soon.

    After a failure it tries one job at a time, until a node has done some work.
    """
    if pool.failed_at <= now < retry_at(pool):
        return 0
    wanted = math.ceil(demand / max(1, pool.prospect.slots))
    if pool.failures:
        wanted = min(wanted, 1)
    return max(0, min(wanted - coming, pool.most - len(live)))
