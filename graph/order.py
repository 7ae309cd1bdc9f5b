"""Merging lives into one order in which every cause precedes its effect.

It depends on the records alone: not on clocks, and not on who asked or who answered first.
"""

import math
from collections.abc import Iterator

from byway.graph.pile import Life, Pile, split_id
from byway.protocol.errors import BywayError
from byway.protocol.records import Record


class _Queue:
    """The records of one life that have yet to be placed."""

    def __init__(self, pile: Pile, life: Life) -> None:
        self.life = life
        self.placed: float = -1  # The sequence of the last that was, or infinity once all are.
        self.head: Record | None = None
        self.needs: list[tuple[_Queue, int]] = []  # The head's causes in other lives.
        self.follows: _Queue | None = None
        self._records = pile.read(life)

    def advance(self, queues: dict[str, "_Queue"]) -> None:
        """Take the next record as the head, less its causes that are not in this run."""
        if self.head:
            self.placed = self.head.sequence
        self.head = head = next(self._records, None)
        self.needs = []
        if head is None:
            self.placed = math.inf
            return
        present = []
        for cause in head.causes:
            life, sequence = split_id(cause)
            if (queue := queues.get(life)) and queue.life.holds(sequence):
                present.append(cause)
                if queue.placed < sequence:
                    self.needs.append((queue, sequence))
        head.causes = present

    def caused(self) -> bool:
        return all(queue.placed >= sequence for queue, sequence in self.needs)


def in_causal_order(pile: Pile) -> Iterator[tuple[Life, Record]]:
    lives = sorted(pile.lives.values(), key=lambda life: (life.node, life.id))
    queues = {life.id: _Queue(pile, life) for life in lives}
    for queue in queues.values():
        queue.follows = queues.get(queue.life.follows or "")
        queue.advance(queues)
    while waiting := [queue for queue in queues.values() if queue.head]:
        stuck = True
        for queue in waiting:
            if queue.follows and queue.follows.head:
                continue
            life = queue.life
            while (head := queue.head) and head.sequence <= life.last_read:
                if queue.needs and not queue.caused():
                    break
                yield life, head
                queue.advance(queues)
                stuck = False
        if stuck:
            queue = _next_when_stuck(waiting)
            assert queue.head
            yield queue.life, queue.head
            queue.advance(queues)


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
