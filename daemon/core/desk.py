"""Where local clients' requests become messages to the nodes that decide them."""

from msgspec.structs import replace

from byway.daemon.core.context import Context, earliest
from byway.daemon.core.endings import Endings
from byway.daemon.core.events import Called, Delivered, Respond
from byway.daemon.core.lineage import (
    child_task,
    keeper_of,
    root_task,
    with_inherited_files,
    with_inherited_sandbox,
    with_inherited_tools,
)
from byway.daemon.core.placement import unknown_node
from byway.daemon.core.rows import Hosted
from byway.daemon.core.tickets import Tickets, refusal
from byway.protocol.errors import BywayError
from byway.protocol.ids import (
    attempt_id,
    content_digest,
    folder_id,
    is_called,
    resumed_id,
    short,
    work_digest,
)
from byway.protocol.messages import (
    Close,
    Decide,
    Ended,
    Feed,
    Hear,
    Mark,
    Plant,
    Remember,
    Say,
    Spend,
    Submit,
)
from byway.protocol.queries import Match
from byway.protocol.records import Deliver
from byway.protocol.requests import (
    Cancel,
    Cancelling,
    Delegate,
    Dissolve,
    Judge,
    Keep,
    Listen,
    Meter,
    Save,
    Sow,
    Speak,
    Supply,
)
from byway.protocol.tasks import State

LOCAL_SCOPE_PATIENCE_SECONDS = 30.0  # No network lies between such a scope and its program.


class Desk:
    def __init__(self, context: Context, endings: Endings, tickets: Tickets) -> None:
        self._context = context
        self._endings = endings
        self._tickets = tickets

    def on_called(self, call: Called) -> None:
        if self._tickets.repeat(call.nonce):
            return
        try:
            caller = self.caller(call.caller) if call.caller else self._scope_of(call.request)
            match call.request:
                case Delegate() if caller:
                    self._delegate_child(call, call.request, caller)
                case Delegate():
                    self._delegate_root(call, call.request)
                case Keep():
                    self._keep(call, call.request, self.caller(call.caller))
                case Listen():
                    self._listen(call, call.request, caller or self.caller(None))
                case Speak():
                    self._speak(call, call.request, caller)
                case Save():
                    self._save(call, call.request, caller)
                case Supply():
                    self._supply(call, call.request, caller)
                case Sow():
                    self._sow(call, call.request)
                case Dissolve(nonce, match, error):
                    close = Close(run=match.run, task=match.task, nonce=nonce, error=error)
                    self._tickets.forward(call, caller, match.owner, close)
                case Meter():
                    self._meter(call, call.request, self.caller(call.caller))
                case Judge() if caller:
                    raise BywayError("a task may not approve or deny", "do that outside any task")
                case Judge():
                    self._judge(call, call.request)
                case Cancel():
                    self._cancel(call, call.request)
        except BywayError as error:
            # Nothing has been written yet, so there is nothing for the refusal to wait for.
            refuse = refusal(
                call.nonce, Match(call.nonce, call.nonce, ""), error.message, error.hint
            )
            self._context.emit(Respond(call.nonce, refuse, needs_commit=False))

    def caller(self, attempt: str | None) -> Hosted:
        if attempt is None:
            raise BywayError("this works only inside a task", "run the script with `delegate`")
        if caller := self._context.tables.attempts.open.get(attempt):
            return caller
        raise BywayError(f"task {short(attempt)} is over, so it can ask for nothing")

    def _scope_of(self, request: object) -> Hosted | None:
        """The program of a scope stands in for an attempt, which has the number 0."""
        if not (isinstance(request, Delegate | Speak | Listen) and request.scope):
            return None
        if scope := self._context.tables.attempts.get(attempt_id(request.scope, 0)):
            return scope
        raise BywayError(f"run {short(request.scope)} was not opened on this node")

    def owner_of(self, call: Called, name: str) -> str:
        """The node that would own the request."""
        scope = None if call.caller else self._scope_of(call.request)
        return scope.definition.owner if scope else self.owner_for(call.caller, name)

    def owner_for(self, caller: str | None, name: str) -> str:
        """The node that would own a request from this attempt, or a root with this `--owner`."""
        context = self._context
        if caller:
            return keeper_of(self.caller(caller).definition, context.me.id)
        if not name:
            return context.me.id
        member = next((member for member in context.members() if is_called(member, name)), None)
        if member is None:
            unknown = unknown_node(name, context.members())
            raise BywayError(unknown.reason, unknown.hint)
        if not context.reachable(member.id):
            hint = "see `byway peers`, and name another --owner"
            raise BywayError(f"the owner, {member.name}, is not alive", hint)
        return member.id

    def _require_room(self) -> None:
        if self._context.disk != "ok":
            raise BywayError(
                f"the disk of {self._context.me.name} is full, so it takes no new work",
                "make room there; work that it has accepted is safe, and goes on by itself",
            )

    def _delegate_root(self, call: Called, request: Delegate) -> None:
        self._require_room()
        if request.spec.undoes:
            raise BywayError("--undoes works only inside a task", "it names a sibling by its --key")
        task = root_task(request, self.owner_for(None, request.owner), call.user)
        context, spec = self._context, task.spec
        task.origins = [context.me.name]
        if spec.scope and spec.lost_after is None and task.owner == context.me.id:
            spec.lost_after = LOCAL_SCOPE_PATIENCE_SECONDS
        submit = Submit(run=task.run, task=task.id, nonce=call.nonce, definition=task)
        submit.deadline = task.spec.deadline
        self._tickets.forward(call, None, task.owner, submit)
        if spec.scope:
            program = Hosted(task, 0, context.wall, context.trigger_id, has_children=True)
            context.tables.attempts.put(program.id, program)

    def _delegate_child(self, call: Called, request: Delegate, parent: Hosted) -> None:
        context, above = self._context, parent.definition
        spec = with_inherited_sandbox(with_inherited_files(request.spec, above), above)
        spec = with_inherited_tools(spec, above)
        if spec.scope:
            raise BywayError("a run cannot be opened inside another")
        if request.resumes:
            raise BywayError("a task cannot resume a run", "run `byway resume` outside any task")
        if request.owner:
            hint = "leave it out: a child's owner follows from its parent"
            raise BywayError("--owner works only outside a task", hint)
        if parent.stopping and not spec.undoes:
            raise BywayError(
                f"task {short(above.id)} is being stopped: {parent.stopping.reason}",
                "from now on only `--undoes` children may start",
            )
        line = [*(ancestor.task for ancestor in above.ancestors), above.id]
        key = spec.key or self._counted(parent, work_digest(spec, line))
        task = child_task(above, spec, key, keeper_of(above, context.me.id))
        task.origins = list(dict.fromkeys([*task.origins, context.me.name]))
        context.tables.counts.put(f"{parent.id}/child/{task.id}", 1, run=task.run)
        if not above.depth and not parent.has_children and above.owner != context.me.id:
            context.tables.roots.put(above.run, above)
        inherited = context.remainder(parent.deadline)
        if inherited is not None and spec.undoes:
            inherited += above.spec.grace
        submit = Submit(
            run=task.run,
            task=task.id,
            nonce=call.nonce,
            definition=task,
            parent_attempt=parent.number,
            deadline=earliest(inherited, spec.deadline),
        )
        self._tickets.forward(call, parent, task.owner, submit)

    def asked_for(self, attempt: str, task: str) -> bool:
        """If so, the attempt lends its slots for as long as that task is open."""
        return bool(self._context.tables.counts.get(f"{attempt}/child/{task}"))

    def _count(self, attempt: Hosted, what: str) -> int:
        return self._context.tables.count(f"{attempt.id}/{what}", attempt.definition.run)

    def _counted(self, attempt: Hosted, what: str) -> str:
        """Identical requests differ only by number, so their order cannot matter."""
        return f"{what}#{self._count(attempt, what)}"

    def _keep(self, call: Called, request: Keep, caller: Hosted) -> None:
        task = caller.definition
        remember = Remember(
            run=task.run,
            task=task.id,
            attempt=caller.number,
            nonce=call.nonce,
            key=self._counted(caller, request.key) if request.counted else request.key,
            value=request.value,
            order=task.order,
        )
        self._tickets.forward(call, caller, self.owner_for(caller.id, ""), remember)

    def _listen(self, call: Called, request: Listen, caller: Hosted) -> None:
        task = caller.definition
        hear = Hear(
            run=task.run,
            task=task.id,
            attempt=caller.number,
            nonce=call.nonce,
            topic=request.topic,
            ordinal=self._count(caller, f"listen/{request.topic}"),
            timeout=request.timeout,
        )
        self._tickets.forward(call, caller, task.run_owner, hear)

    def _speak(self, call: Called, request: Speak, caller: Hosted | None) -> None:
        to, attempt = request.to, caller.number if caller else 0
        speech = replace(request.speech, sender="", key="", to=to.task if to else "")
        if caller:
            task = caller.definition
            key = self._counted(caller, content_digest(speech.topic, speech.text, speech.to))
            speech = replace(speech, sender=task.id, key=key)
            if to is None or to.run == task.run:
                to = Match(task.id, task.run, task.run_owner)
        elif to is None:
            raise BywayError("outside a task, a message for a run needs --to TASK")
        else:
            self.owner_for(None, to.owner)  # A person is told at once that it is unreachable.
        say = Say(run=to.run, task=to.task, attempt=attempt, nonce=call.nonce, speech=speech)
        self._tickets.forward(call, caller, to.owner, say)

    def _save(self, call: Called, request: Save, caller: Hosted | None) -> None:
        context = self._context
        if caller:
            task, run, base = (
                caller.definition.id,
                caller.definition.run,
                caller.definition.spec.files,
            )
        else:
            self._require_room()
            task = run = folder_id(context.me.id, request.folder)
            base = []
        checkpoint = replace(
            request.checkpoint,
            base=base,
            of=task,
            node=context.me.name,
            user=call.user,
            time=context.wall,
        )
        attempt = caller.number if caller else 0
        mark = Mark(run=run, task=task, attempt=attempt, nonce=call.nonce, checkpoint=checkpoint)
        self._tickets.forward(call, caller, self.owner_for(call.caller, ""), mark)

    def _supply(self, call: Called, request: Supply, caller: Hosted | None) -> None:
        feed = Feed(
            run=request.match.run,
            task=request.match.task,
            nonce=call.nonce,
            start=request.start,
            items=request.items,
            last=request.last,
            problem=request.problem,
        )
        self._tickets.forward(call, caller, request.match.owner, feed)

    def _meter(self, call: Called, request: Meter, caller: Hosted) -> None:
        task = caller.definition
        if not task.spec.agent or request.level >= len(task.budgets):
            raise BywayError("only an agent has budgets to draw on")
        spend = Spend(
            run=task.run,
            task=task.id,
            attempt=caller.number,
            nonce=call.nonce,
            budget=task.budgets[request.level],
            key=request.key,
            claim=request.claim,
            usage=request.usage,
        )
        self._tickets.forward(call, caller, spend.budget.node, spend)

    def _judge(self, call: Called, request: Judge) -> None:
        decide = Decide(
            run=request.match.run,
            task=request.match.task,
            nonce=call.nonce,
            rule=request.rule,
            approved=request.approved,
            user=call.user,
            why=request.why,
        )
        self._tickets.forward(call, None, self.owner_for(None, request.match.owner), decide)

    def _sow(self, call: Called, request: Sow) -> None:
        run = resumed_id(request.resumes)
        plant = Plant(run=run, task=run, nonce=call.nonce, order=request.order, seeds=request.seeds)
        self._tickets.forward(call, None, self.owner_for(None, request.owner), plant)

    def _cancel(self, call: Called, request: Cancel) -> None:
        match = request.match or (request.nonce and self._tickets.started_by(request.nonce))
        if not match:
            self._context.emit(Respond(call.nonce, Cancelling(None)))
            return
        self._tickets.receive(call, match, None)
        reason = f"cancelled by {call.user}"
        ended = Ended(run=match.run, task=match.task, state=State.CANCELLED, reason=reason)
        self._endings.announce(ended)
        self._endings.tell_of(match.task, match.owner)
        # One that has left will not be back, and its sponsor knows how the task ended.
        reached = self._context.reachable(match.owner) or self._context.was_borrowed(match.owner)
        self._context.emit(Respond(call.nonce, Cancelling(match, owner_reached=reached)))

    def on_delivered(self, event: Delivered) -> None:
        task = self._context.tables.tasks.get(event.task)
        if task and self._context.disk != "full":
            deliver = Deliver(run=task.definition.run, task=event.task)
            self._context.write(deliver, task.last, direction="out")
        if event.nonce:
            self._context.emit(Respond(event.nonce, None, needs_commit=False))
