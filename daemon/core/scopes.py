"""`byway.run` at its owner: a root with no process, whose children come from a program outside.

The program closes it. If the program dies, its children run on, and then the scope is lost.
"""

from collections import Counter

from byway.daemon.core.context import Context
from byway.daemon.core.endings import Endings
from byway.daemon.core.events import Attending
from byway.daemon.core.owner import Owner
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Owned, Phase
from byway.protocol.limits import LOST_AFTER_SECONDS_ONCE_ONLY
from byway.protocol.messages import Close, Noted
from byway.protocol.tasks import Outcome, State

CHILDREN_CHECK_SECONDS = 5.0  # While only its children keep an abandoned scope open.


class Scopes:
    def __init__(self, context: Context, post: Post, endings: Endings, owner: Owner) -> None:
        self._context = context
        self._post = post
        self._endings = endings
        self._owner = owner
        self._attendants = Counter[str]()
        self._alone_since: dict[str, float] = {}

    def _open(self, task: str) -> Owned | None:
        scope = self._context.tables.tasks.open.get(task)
        is_open = scope and scope.definition.spec.scope and scope.phase is Phase.SPREADING
        return scope if is_open else None

    def on_attending(self, event: Attending) -> None:
        self._attendants[event.task] += 1 if event.present else -1
        if not self._attendants[event.task]:
            del self._attendants[event.task]
        self.review(event.task)

    def on_close(self, node: str, close: Close) -> None:
        if scope := self._open(close.task):
            state = State.FAILED if close.error else State.SUCCEEDED
            self._end(scope, Outcome(state, int(bool(close.error)), error=close.error))
        self._post.send(node, Noted(run=close.run, task=close.task, nonce=close.nonce))

    def review(self, task: str) -> None:
        if not (scope := self._open(task)):
            return
        now, lost_after = self._context.now, scope.definition.spec.lost_after
        patience = LOST_AFTER_SECONDS_ONCE_ONLY if lost_after is None else lost_after
        if scope.stopping:
            self._end(scope, scope.stopping)
        elif task in self._attendants:
            self._alone_since.pop(task, None)
        elif (due := self._alone_since.setdefault(task, now) + patience) > now:
            self._context.timers.set(self.review, task, due)
        elif self._endings.has_work_below(task):
            self._context.timers.set(self.review, task, now + CHILDREN_CHECK_SECONDS)
        else:
            self._end(scope, Outcome(State.LOST, reason="its program ended without closing it"))

    def _end(self, scope: Owned, outcome: Outcome) -> None:
        self._alone_since.pop(scope.definition.id, None)
        self._context.timers.set(self.review, scope.definition.id, None)
        self._owner.settle(scope, outcome)
