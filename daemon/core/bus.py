"""A run's topics, at its root's owner. Each is a log that only grows.

Every task reads it from the start, one message each time that it listens. What it heard each
time, or that it heard nothing, is written once, so a replay hears the same.
"""

from itertools import count

from byway.daemon.core.cells import Cells
from byway.daemon.core.context import Context
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Listener, Said
from byway.protocol.cells import SPEECH
from byway.protocol.limits import SPEECHES_MAX
from byway.protocol.messages import Hear, Heard, Noted, Refuse, Say, Unhear
from byway.protocol.tasks import Speech, Task

SILENCE = 0  # In place of a message's number, which counts from 1.


class Bus:
    def __init__(self, context: Context, post: Post, cells: Cells) -> None:
        self._context = context
        self._tables = context.tables
        self._post = post
        self._cells = cells
        self._waiting: dict[tuple[str, str], dict[str, None]] = {}  # Nonces, by run and topic.
        for listener in sorted(self._tables.listeners.open.values(), key=lambda x: x.hear.ordinal):
            self._park(listener.hear.nonce, listener)

    def void(self, node: str | None = None) -> None:
        """Forget the listeners on this node, or on any: a restore has refused their requests."""
        for listener in list(self._tables.listeners.open.values()):
            if node in (None, listener.node):
                self._drop(listener.hear)

    def inherit(self, root: Task, record: str) -> None:
        """A resumed run's bus starts as the old one ended, since finished tasks will not speak."""
        for number in count():
            seed = self._cells.seed(root.id, root.order, f"{SPEECH}{number}")
            if seed is None or seed.value.speech is None:
                return
            self._append(root.run, seed.value.speech, record)

    def on_say(self, node: str, say: Say) -> None:
        run, speech = say.run, say.speech
        reason = self._cells.superseded(speech.sender, say.attempt) or self._context.collected(run)
        if not reason and self._length(run, speech.topic) >= SPEECHES_MAX:
            reason = f"the topic {speech.topic!r} has reached its limit of {SPEECHES_MAX} messages"
        if reason:
            self._post.send(node, Refuse(run=run, task=say.task, nonce=say.nonce, reason=reason))
            return
        self._append(run, speech, self._context.trigger_id)
        self._post.send(node, Noted(run=run, task=say.task, nonce=say.nonce))
        for nonce in list(self._waiting.get((run, speech.topic), ())):
            self._review(nonce)

    def _length(self, run: str, topic: str) -> int:
        return self._tables.counts.get(f"{run}/topic/{topic}") or 0

    def _append(self, run: str, speech: Speech, record: str) -> None:
        if speech.sender and self._tables.count(f"{speech.sender}/said/{speech.key}", run) > 1:
            return
        number = self._tables.count(f"{run}/topic/{speech.topic}", run)
        self._tables.speeches.put(f"{run}/{number}/{speech.topic}", Said(speech, record), run=run)

    def _said(self, hear: Hear, number: int) -> Said | None:
        return self._tables.speeches.get(f"{hear.run}/{number}/{hear.topic}")

    def on_hear(self, node: str, hear: Hear) -> None:
        if reason := self._cells.superseded(hear.task, hear.attempt):
            refuse = Refuse(run=hear.run, task=hear.task, nonce=hear.nonce, reason=reason)
            self._post.send(node, refuse)
            return
        listener = Listener(node, hear, self._context.trigger_id, self._context.after(hear.timeout))
        self._tables.listeners.put(hear.nonce, listener, is_open=True)
        self._park(hear.nonce, listener)
        self._review(hear.nonce)

    def on_unhear(self, node: str, unhear: Unhear) -> None:
        if listener := self._tables.listeners.open.get(unhear.nonce):
            self._answer(listener, None)

    def _park(self, nonce: str, listener: Listener) -> None:
        self._waiting.setdefault((listener.hear.run, listener.hear.topic), {})[nonce] = None
        self._context.timers.set(self._review, nonce, listener.give_up_at)

    def _review(self, nonce: str) -> None:
        listener, counts = self._tables.listeners.open[nonce], self._tables.counts
        hear = listener.hear
        key = f"{hear.task}/heard/{hear.ordinal}/{hear.topic}"
        if (number := counts.get(key)) is None:
            # If a later listen has had a message, this one was killed the first time. It must not
            # take a newer message now, or the replay would hear the two out of order.
            latest = f"{hear.task}/latest/{hear.topic}"
            overtaken = hear.ordinal < (counts.get(latest) or 0)
            number = SILENCE if overtaken else self._next_for(hear)
            patient = listener.give_up_at is None or listener.give_up_at > self._context.now
            if number != SILENCE:
                counts.put(latest, hear.ordinal, run=hear.run)
            elif patient and not overtaken:
                return
            counts.put(key, number, run=hear.run)
        self._answer(listener, self._said(hear, number))

    def _next_for(self, hear: Hear) -> int:
        """Take the first message that the task has not passed, and that is not for another."""
        key = f"{hear.task}/passed/{hear.topic}"
        passed = self._tables.counts.get(key) or 0
        for number in range(passed + 1, self._length(hear.run, hear.topic) + 1):
            self._tables.counts.put(key, number, run=hear.run)
            if (said := self._said(hear, number)) and said.speech.to in ("", hear.task):
                return number
        return SILENCE

    def _drop(self, hear: Hear) -> None:
        self._tables.listeners.delete(hear.nonce)
        self._context.timers.set(self._review, hear.nonce, None)
        del self._waiting[hear.run, hear.topic][hear.nonce]
        if not self._waiting[hear.run, hear.topic]:
            del self._waiting[hear.run, hear.topic]

    def _answer(self, listener: Listener, said: Said | None) -> None:
        self._drop(hear := listener.hear)
        heard = Heard(run=hear.run, task=hear.task, attempt=hear.attempt, nonce=hear.nonce)
        heard.speech = said.speech if said else None
        self._post.send(listener.node, heard, listener.record, said.record if said else "")
