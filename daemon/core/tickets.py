"""Local clients' requests while another node, or this one, answers them.

Each is journalled under its nonce, so one that is sent again after a restart gets the first one's
answer and counts for nothing.
"""

from byway.daemon.core.context import Context
from byway.daemon.core.events import Called, Respond
from byway.daemon.core.executor import Executor
from byway.daemon.core.post import Post, aged
from byway.daemon.core.rows import Hosted, Ticket
from byway.daemon.core.slots import Slots
from byway.protocol.codec import kind_of
from byway.protocol.messages import Answering, Hear, Heard, Message, Refuse, Submit, Unhear
from byway.protocol.queries import Match
from byway.protocol.records import Request


class Tickets:
    def __init__(self, context: Context, post: Post, executor: Executor, slots: Slots) -> None:
        self._context = context
        self._post = post
        self._executor = executor
        self._slots = slots
        self._table = context.tables.tickets

    def repeat(self, nonce: str) -> bool:
        """Whether the request has been seen. If so, it gets its answer when there is one."""
        if ticket := self._table.get(nonce):
            self._respond(nonce, ticket)
        return ticket is not None

    def receive(self, call: Called, match: Match, caller: Hosted | None) -> None:
        """Journal the request, as the cause of what follows."""
        verb = kind_of(call.request)
        request = Request(run=match.run, task=match.task, verb=verb, user=call.user)
        causes = (caller.accepted, caller.heard) if caller else ()
        self._context.trigger = self._context.write(request, *causes, direction="in")

    def forward(self, call: Called, caller: Hosted | None, node: str, message: Message) -> None:
        """Send the request on as this message."""
        ticket = Ticket(Match(message.task, message.run, node), caller=caller.id if caller else "")
        self.receive(call, ticket.match, caller)
        if isinstance(message, Submit) and caller:
            ticket.lender = caller.id
            self._executor.count_child(caller.id, +1)
        elif isinstance(message, Submit):
            ticket.user = call.user
        elif isinstance(message, Hear) and caller:
            ticket.listener = caller.id
        ticket.record = self._post.send(node, message)
        self._table.put(call.nonce, ticket, is_open=True)
        self._note_stall(call.nonce, ticket)
        if node in self._context.revoked:
            self.void(f"{self._context.name_of(node)} is no longer in the cluster", owner=node)

    def on_link_change(self) -> None:
        for nonce, ticket in self._table.open.items():
            self._note_stall(nonce, ticket)

    def _note_stall(self, nonce: str, ticket: Ticket) -> None:
        """An attempt that waits for a dead node must not keep others' tasks off this one."""
        stalled = not (ticket.answer or self._context.reachable(ticket.match.owner))
        self._slots.stall(ticket.caller, nonce, stalled)

    def on_answer(self, node: str, answer: Answering) -> None:
        ticket = self._table.open.get(answer.nonce)
        if ticket is None:
            return
        ticket.answer, ticket.answered_at = answer, self._context.now
        self._table.put(answer.nonce, ticket)
        self._note_stall(answer.nonce, ticket)
        if isinstance(answer, Refuse):
            self._executor.count_child(ticket.lender, -1)
        elif isinstance(answer, Heard):
            self._executor.note_cause(ticket.listener, self._context.trigger_id)
        elif ticket.user:
            self._context.tables.latest.put(ticket.user, ticket.match)
        self._respond(answer.nonce, ticket)

    def _respond(self, nonce: str, ticket: Ticket) -> None:
        if answer := ticket.answer:
            answer = aged(answer, self._context.now - ticket.answered_at)
            self._context.emit(Respond(nonce, answer, ticket.match.owner))

    def started_by(self, nonce: str) -> Match | None:
        if ticket := self._table.get(nonce):
            return None if isinstance(ticket.answer, Refuse) else ticket.match
        # The request itself may still be on its way here, and must find that it is too late.
        match = Match(nonce, nonce, self._context.me.id)
        self._table.put(nonce, Ticket(match, answer=refusal(nonce, match, "it was cancelled")))
        return None

    def withdraw(self, nonce: str) -> None:
        if (ticket := self._table.open.get(nonce)) and ticket.listener:
            unhear = Unhear(run=ticket.match.run, task=ticket.match.task, nonce=nonce)
            self._post.send(ticket.match.owner, unhear, ticket.record)

    def withdraw_all(self, attempt: str) -> None:
        for nonce, ticket in self._table.open.items():
            if ticket.listener == attempt:
                self.withdraw(nonce)

    def void(self, reason: str, owner: str | None = None) -> None:
        """Refuse the requests that wait for this owner, or for any: no answer will come."""
        for nonce, ticket in list(self._table.open.items()):
            if owner in (None, ticket.match.owner):
                self.on_answer(ticket.match.owner, refusal(nonce, ticket.match, reason))


def refusal(nonce: str, match: Match, reason: str, hint: str = "") -> Refuse:
    return Refuse(run=match.run, task=match.task, nonce=nonce, reason=reason, hint=hint)
