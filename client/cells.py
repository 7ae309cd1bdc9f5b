"""The calling task's memory, in plain maps: what steps and timers are made of."""

from __future__ import annotations

import time

from byway.client.session import Session, new_nonce
from byway.protocol.cells import STEP_BEGUN, STEP_DONE, TIMER
from byway.protocol.errors import BywayError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from byway.client.connection import Map

NAP_SECONDS_MAX = 10.0  # A socket's time-out does not count time spent suspended, and we do.
CUT_OFF = {"state": "lost"}


def keep(session: Session, key: str, value: Map | None, *, counted: bool = False) -> Map:
    """Write the cell if it is empty. Gives a Recall."""
    request = {"kind": "keep", "nonce": new_nonce(), "key": key, "counted": counted}
    return session.call({**request, "value": value})


def begin_step(session: Session, key: str, digest: str, *, repeatable: bool) -> Map | None:
    """None if the step is to run now. Otherwise its outcome, which may be CUT_OFF."""
    recall = keep(session, STEP_DONE + key, None)
    if "value" not in recall:
        recall = keep(session, STEP_BEGUN + key, {"digest": digest})
    if recall["value"].get("digest") != digest:
        raise BywayError(f"the step {key!r} already stands for other work", "use a new key")
    outcome: Map | None = recall["value"].get("outcome")
    return outcome or (None if recall.get("fresh") or repeatable else CUT_OFF)


def end_step(session: Session, key: str, digest: str, outcome: Map) -> Map:
    """The outcome that counts."""
    kept: Map = keep(session, STEP_DONE + key, {"digest": digest, "outcome": outcome})["value"]
    return dict(kept["outcome"])


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def sleep(session: Session, seconds: float) -> None:
    timer = keep(session, f"{TIMER}{seconds}", {}, counted=True)
    due = _now() + seconds - timer.get("age", 0.0)

    def nap() -> None:
        if due > _now():
            connection = session.connect()
            connection.send({"kind": "nap"})
            while (left := due - _now()) > 0:
                connection.set_timeout(min(left, NAP_SECONDS_MAX))
                try:
                    connection.receive()
                except TimeoutError:
                    pass

    session.persist(nap)
