"""Where local clients' requests become messages, and the answers find their way back.

Each request is journalled under its nonce, so one that is sent again after a restart gets the
first one's answer and counts for nothing.
"""

from byway.daemon.core.context import Context, earliest
from byway.daemon.core.endings import Endings
from byway.daemon.core.events import Called, Delivered, Respond
from byway.daemon.core.executor import Executor
from byway.daemon.core.lineage import child_task, keeper_of, root_task
from byway.daemon.core.placement import is_called, unknown_node
from byway.daemon.core.post import Post, aged
from byway.daemon.core.rows import Hosted, Ticket
from byway.protocol.codec import kind_of
from byway.protocol.errors import BywayError
from byway.protocol.ids import resumed_id, short, work_digest
from byway.protocol.messages import (
    Admit,
    Ended,
    Plant,
    Planted,
    Recall,
    Refuse,
    Remember,
    Submit,
)
from byway.protocol.queries import Match
from byway.protocol.records import Deliver, Request
from byway.protocol.requests import Cancel, Cancelling, Delegate, Keep, Sow
from byway.protocol.tasks import State


class Desk:
    def __init__(self, context: Context, post: Post, endings: Endings, executor: Executor) -> None:
        self._context = context
        self._post = post
        self._endings = endings
        self._executor = executor
        self._tickets = context.tables.tickets

    def on_called(self, call: Called) -> None:
        if ticket := self._tickets.get(call.nonce):
            self._respond(call.nonce, ticket)
            return
        try:
            match call.request:
                case Delegate() if call.caller and not call.request.resumes:
                    self._delegate_child(call, call.request, self._caller(call.caller))
                case Delegate():
                    self._delegate_root(call, call.request)
                case Keep():
                    self._keep(call, call.request, self._caller(call.caller))
                case Sow():
                    self._sow(call, call.request)
                case Cancel():
                    self._cancel(call, call.request)
        except BywayError as error:
            # Nothing has been written yet, so there is nothing for the refusal to wait for.
            refuse = _refuse(call.nonce, Match(call.nonce, call.nonce, ""), error.message)
            refuse.hint = error.hint
            self._context.emit(Respond(call.nonce, refuse, needs_commit=False))

    def _caller(self, attempt: str | None) -> Hosted:
        if attempt is None:
            raise BywayError("this works only inside a task", "run the script with `delegate`")
        if caller := self._context.tables.attempts.open.get(attempt):
            return caller
        raise BywayError(f"task {short(attempt)} is over, so it can ask for nothing")

    def owner_for(self, caller: str | None, name: str) -> str:
        """The node that would own a request from this attempt, or a root with this `--owner`."""
        context = self._context
        if caller:
            return keeper_of(self._caller(caller).definition, context.me.id)
        if not name:
            return context.me.id
        member = next((member for member in context.members() if is_called(member, name)), None)
        if member is None:
            refusal = unknown_node(name, context.members())
            raise BywayError(refusal.reason, refusal.hint)
        if not context.reachable(member.id):
            hint = "see `byway peers`, and name another --owner"
            raise BywayError(f"the owner, {member.name}, is not alive", hint)
        return member.id

    def _receive(self, call: Called, match: Match, *causes: str) -> None:
        verb = kind_of(call.request)
        request = Request(run=match.run, task=match.task, verb=verb, user=call.user)
        self._context.trigger = self._context.write(request, *causes, direction="in")

    def _delegate_root(self, call: Called, request: Delegate) -> None:
        if call.caller:
            raise BywayError("a task cannot resume a run", "run `byway resume` outside any task")
        if self._context.disk != "ok":
            raise BywayError(
                f"the disk of {self._context.me.name} is full, so it takes no new work",
                "make room there; work that it has accepted is safe, and goes on by itself",
            )
        if request.spec.undoes:
            raise BywayError("--undoes works only inside a task", "it names a sibling by its --key")
        task = root_task(request, self.owner_for(None, request.owner), call.user)
        match = Match(task.id, task.run, task.owner)
        self._receive(call, match)
        self._tickets.put(call.nonce, Ticket(match, user=call.user), is_open=True)
        submit = Submit(run=task.run, task=task.id, nonce=call.nonce, definition=task)
        submit.deadline = task.spec.deadline
        self._post.send(task.owner, submit)

    def _delegate_child(self, call: Called, request: Delegate, parent: Hosted) -> None:
        context, spec, above = self._context, request.spec, parent.definition
        if request.owner:
            hint = "leave it out: a child's owner follows from its parent"
            raise BywayError("--owner works only outside a task", hint)
        if parent.stopping and not spec.undoes:
            raise BywayError(
                f"task {short(above.id)} is being stopped: {parent.stopping.reason}",
                "from now on only `--undoes` children may start",
            )
        key = spec.key or self._counted(parent, work_digest(spec))
        task = child_task(above, spec, key, keeper_of(above, context.me.id))
        if not above.depth and not parent.has_children and above.owner != context.me.id:
            context.tables.roots.put(above.run, above)
        inherited = context.remainder(parent.deadline)
        if inherited is not None and spec.undoes:
            inherited += above.spec.grace
        match = Match(task.id, task.run, task.owner)
        self._receive(call, match, parent.accepted, parent.heard)
        self._tickets.put(call.nonce, Ticket(match, lender=parent.id), is_open=True)
        self._executor.count_child(parent.id, +1)
        submit = Submit(
            run=task.run,
            task=task.id,
            nonce=call.nonce,
            definition=task,
            parent_attempt=parent.number,
            deadline=earliest(inherited, spec.deadline),
        )
        self._post.send(task.owner, submit)

    def _counted(self, attempt: Hosted, what: str) -> str:
        """Identical requests differ only by number, so their order cannot matter."""
        counts, key = self._context.tables.counts, f"{attempt.id}/{what}"
        count = (counts.get(key) or 0) + 1
        counts.put(key, count)
        return f"{what}#{count}"

    def _keep(self, call: Called, request: Keep, caller: Hosted) -> None:
        task = caller.definition
        match = Match(task.id, task.run, keeper_of(task, self._context.me.id))
        self._receive(call, match, caller.accepted, caller.heard)
        self._tickets.put(call.nonce, Ticket(match), is_open=True)
        remember = Remember(
            run=task.run,
            task=task.id,
            attempt=caller.number,
            nonce=call.nonce,
            key=self._counted(caller, request.key) if request.counted else request.key,
            value=request.value,
            order=task.order,
        )
        self._post.send(match.owner, remember)

    def _sow(self, call: Called, request: Sow) -> None:
        run = resumed_id(request.resumes)
        match = Match(run, run, self.owner_for(None, request.owner))
        self._receive(call, match)
        self._tickets.put(call.nonce, Ticket(match), is_open=True)
        plant = Plant(run=run, task=run, nonce=call.nonce, order=request.order, seeds=request.seeds)
        self._post.send(match.owner, plant)

    def _cancel(self, call: Called, request: Cancel) -> None:
        match = request.match or self._started_by(request.nonce)
        if match is None:
            self._context.emit(Respond(call.nonce, Cancelling(None)))
            return
        self._receive(call, match)
        reason = f"cancelled by {call.user}"
        ended = Ended(run=match.run, task=match.task, state=State.CANCELLED, reason=reason)
        self._endings.announce(ended)
        self._endings.tell_of(match.task, match.owner)
        reached = self._context.reachable(match.owner)
        self._context.emit(Respond(call.nonce, Cancelling(match, owner_reached=reached)))

    def _started_by(self, nonce: str | None) -> Match | None:
        if nonce is None:
            return None
        if ticket := self._tickets.get(nonce):
            return None if isinstance(ticket.answer, Refuse) else ticket.match
        # The request itself may still be on its way here, and must find that it is too late.
        match = Match(nonce, nonce, self._context.me.id)
        self._tickets.put(nonce, Ticket(match, answer=_refuse(nonce, match, "it was cancelled")))
        return None

    def on_answer(self, node: str, answer: Admit | Refuse | Recall | Planted) -> None:
        ticket = self._tickets.open.get(answer.nonce)
        if ticket is None:
            return
        ticket.answer, ticket.answered_at = answer, self._context.now
        self._tickets.put(answer.nonce, ticket)
        if isinstance(answer, Refuse):
            self._executor.count_child(ticket.lender, -1)
        elif ticket.user:
            self._context.tables.latest.put(ticket.user, ticket.match)
        self._respond(answer.nonce, ticket)

    def _respond(self, nonce: str, ticket: Ticket) -> None:
        if answer := ticket.answer:
            answer = aged(answer, self._context.now - ticket.answered_at)
            self._context.emit(Respond(nonce, answer, ticket.match.owner))

    def void(self, reason: str, owner: str | None = None) -> None:
        """Refuse the requests that wait for this owner, or for any: no answer will come."""
        for nonce, ticket in list(self._tickets.open.items()):
            if owner in (None, ticket.match.owner):
                self.on_answer(ticket.match.owner, _refuse(nonce, ticket.match, reason))

    def on_delivered(self, event: Delivered) -> None:
        task = self._context.tables.tasks.get(event.task)
        if task and self._context.disk != "full":
            deliver = Deliver(run=task.definition.run, task=event.task)
            self._context.write(deliver, task.last, direction="out")
        self._context.emit(Respond(event.nonce, None, needs_commit=False))


def _refuse(nonce: str, match: Match, reason: str) -> Refuse:
    return Refuse(run=match.run, task=match.task, nonce=nonce, reason=reason)
