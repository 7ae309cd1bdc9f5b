"""The ledger as people and scripts see it."""

import math
import shlex
import time

from byway.daemon.growth import scaling
from byway.daemon.growth.ledger import Loan
from byway.daemon.growth.steward import Steward
from byway.protocol.growth import LoanReport, Order, PoolReport
from byway.protocol.readable import timestamp
from byway.protocol.text import format_duration, format_size

STARTING_SECONDS = 30.0  # From joining until a link can be expected.


def report_loan(loan: Loan, steward: Steward) -> LoanReport:
    report = LoanReport(
        name=loan.name,
        engine=steward.pool.order.engine,
        pool=loan.pool,
        job=loan.job or None,
        node=loan.node or None,
        host=loan.host or None,
        state="pending",
        reason=None,
        submitted=timestamp(loan.submitted),
        ends=None,
        copy=None,
    )
    if loan.ended is not None:
        report.state, report.reason = "failed" if loan.failed else "ended", loan.why
        report.ends = timestamp(loan.ended)
        report.copy = ("whole" if loan.whole else "partial") if loan.node else None
        return report
    watch, job = steward.watch(loan), steward.lookout.of(loan).job
    tail = watch.copier.tail if watch.copier else None
    if (left := steward.time_left(loan)) is not None and math.isfinite(left):
        report.ends = timestamp(round(time.time() + left))
    if watch.linked:
        report.state = "leaving" if steward.is_leaving(loan) else "alive"
        notes = [tail.leaving, tail.holdup] if tail else []
        notes += [watch.copier.holdup] if watch.copier else []
        report.reason = "; ".join(filter(None, notes)) or None
    elif tail or (loan.node and time.time() > loan.joined + STARTING_SECONDS):
        report.state, report.reason = "unreachable", job.reason if job else None
    elif job:
        report.reason = "starting" if job.running else job.reason
    return report


def report_pool(steward: Steward) -> PoolReport:
    pool, order = steward.pool, steward.pool.order
    waiting = pool.most and scaling.retry_at(pool) > time.time()
    return PoolReport(
        id=pool.id,
        engine=order.engine,
        description=_describe(order),
        max_nodes=pool.most or None,
        failures=pool.failures,
        retry_at=timestamp(scaling.retry_at(pool)) if waiting else None,
        problem=steward.trouble or steward.lookout.trouble or pool.problem or None,
    )


def _describe(order: Order) -> str:
    """All that makes it a pool of its own, as it would be typed."""
    flags = {
        "--address": order.address,
        "--slots": order.slots,
        "--gpus": order.gpus,
        "--memory": order.memory and format_size(order.memory),
        "--time": order.time and format_duration(order.time),
    }
    words = [order.engine, *(f"{flag}={value}" for flag, value in flags.items() if value)]
    words += [f"--label={key}={value}" for key, value in order.labels.items()]
    return shlex.join([*words, "--", *order.options] if order.options else words)
