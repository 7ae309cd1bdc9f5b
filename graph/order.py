"""Merging lives into one order in which every cause precedes its effect.

It depends on the records alone: not on clocks, and not on who asked or who answered first.
"""

import math
from collections.abc import Iterator

from byway.graph.pile import Life, Pile, split_id
from byway.protocol.errors import BywayError
from byway.protocol.records import Record

Placed = tuple[Life, Record]


class _Queue:
    """The records of one life that have yet to be placed."""

    def __init__(self, pile: Pile, life: Life) -> None:
        self.life = life
        self.placed: float = -1  # The sequence of the last that was, or infinity once all are.
        self.head: Record | None = None
        self.needs: list[tuple[_Queue, int]] = []  # The head's causes in other lives.
        self.follows: _Queue | None = None
        self._records = pile.read(life)

    def advance(self, queues: dict[str, "_Queue"], through: int = -1) -> Iterator[Placed]:
        """Place the head, and those after it up to `through` for as long as they need nothing.

        A record loses its causes that are not in this run.
        """
        life = self.life
        needs = self.needs = []
        if self.head:
            yield life, self.head
            self.placed = self.head.sequence
        for record in self._records:
            for cause in record.causes:
                owner, sequence = split_id(cause)
                queue = queues.get(owner)
                if queue is None or sequence not in queue.life.sequences:
                    record.causes = [other for other in record.causes if other != cause]
                elif queue.placed < sequence:
                    needs.append((queue, sequence))
            if needs or record.sequence > through:
                self.head = record
                return
            yield life, record
            self.placed = record.sequence
        self.head, self.placed = None, math.inf

    def caused(self) -> bool:
        for queue, sequence in self.needs:  # noqa: SIM110 (a generator takes three times as long)
            if queue.placed < sequence:
                return False
        return True


def in_causal_order(pile: Pile) -> Iterator[Placed]:
    lives = sorted(pile.lives.values(), key=lambda life: (life.node, life.id))
    queues = {life.id: _Queue(pile, life) for life in lives}
    for queue in queues.values():
        queue.follows = queues.get(queue.life.follows or "")
        yield from queue.advance(queues)
    while waiting := [queue for queue in queues.values() if queue.head]:
        stuck = True
        for queue in waiting:
            if queue.follows and queue.follows.head:
                continue
            last_read = queue.life.last_read
            if queue.head and queue.head.sequence <= last_read and queue.caused():
                yield from queue.advance(queues, last_read)
                stuck = False
        if stuck:
            yield from _next_when_stuck(waiting).advance(queues)


def _next_when_stuck(waiting: list[_Queue]) -> _Queue:
    """An inferred record's causes are unknown, so it goes as late as it can: after them."""
    inferred = [q for q in waiting if q.head and q.head.sequence > q.life.last_read]
    needed = {need for queue in waiting for need in queue.needs}
    for queue in inferred:
        if queue.head and (queue, queue.head.sequence) in needed:
            return queue
    if inferred:
        return inferred[0]
    # Copies of a journal from before and after a restore may give its lives in the wrong order.
    for queue in waiting:
        if queue.caused():
            queue.follows = None
            return queue
    raise BywayError(
        "the records cannot be put in order, since their causes form a circle",
        "one of the journals has been altered; gather without it",
    )
