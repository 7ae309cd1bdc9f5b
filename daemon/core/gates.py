"""A task at its owner, from its policy's first look at it until a person has opened each gate.

A held task is only a row, so it takes no slot and survives anything that the journal does.
"""

from byway.daemon.core import rules
from byway.daemon.core.context import Context
from byway.daemon.core.owner import Owner
from byway.daemon.core.placement import Need, suits
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Gate, Owned, Phase
from byway.protocol.facts import own_gate
from byway.protocol.ids import short
from byway.protocol.messages import Decide, Decline, Noted, Refuse
from byway.protocol.policy import Rule
from byway.protocol.records import Hold, Ruling
from byway.protocol.tasks import Outcome, State


class Gates:
    def __init__(self, context: Context, post: Post, owner: Owner) -> None:
        self._context = context
        self._post = post
        self._owner = owner

    def admit(self, task: Owned) -> None:
        """Queue a new task, unless its own policies say otherwise."""
        definition = task.definition
        if not definition.spec.has_process:
            self._owner.enqueue(task)  # Its children are judged one by one.
            return
        found = rules.applying(definition, definition.spec.policies) + own_gate(definition)
        rules.journal(self._context, definition, found, ())
        if found and found[0].then == "deny":
            self._owner.settle(task, rules.denial(found[0]))
            return
        task.checks = [Gate(rule) for rule in found if rule.then == "check"]
        if asking := [rule for rule in found if rule.then == "ask"]:
            self._hold(task, asking, "")
        else:
            self._owner.enqueue(task)

    def on_objection(self, task: Owned, node: str, decline: Decline) -> None:
        """The executor's policy has spoken. The task is back in the queue."""
        context = self._context
        if decline.rules[0].then == "ask":
            self._hold(task, decline.rules, node)
            return
        # A node's denial protects that node, so another may still be willing.
        need = Need.of(task.definition.spec)._replace(shun=(*task.shunned, node))
        if any(suits(member, need) for member in (context.me, *context.alive.values())):
            self._owner.shun(task, node)
        else:
            self._owner.settle(task, rules.denial(decline.rules[0], context.name_of(node)))

    def _hold(self, task: Owned, asking: list[Rule], node: str) -> None:
        definition = task.definition
        task.gates = [Gate(rule, node) for rule in {rule.id: rule for rule in asking}.values()]
        for gate in task.gates:
            hold = Hold(run=definition.run, task=definition.id, rule=gate.rule, node=node)
            task.last = self._context.write(hold, task.last).id
        self._owner.move(task, Phase.HELD)
        self._context.notify("gate", definition, State.HELD, asking[0].why)
        self._owner.review(definition.id)

    def on_decide(self, node: str, decide: Decide) -> None:
        run, nonce = decide.run, decide.nonce
        task = self._context.tables.tasks.open.get(decide.task)
        waiting = task.gates if task and task.phase is Phase.HELD else []
        gate = next((gate for gate in waiting if gate.rule.id == decide.rule), None)
        if not (task and gate):
            reason = f"task {short(decide.task)} is no longer waiting at that gate"
            refuse = Refuse(run=run, task=decide.task, nonce=nonce, reason=reason)
            self._post.send(node, refuse)
            return
        person = f"{decide.user} on {self._context.name_of(node)}"
        ruling = Ruling(
            run=run,
            task=decide.task,
            rule=decide.rule,
            approved=decide.approved,
            user=decide.user,
            node=node,
            why=decide.why,
        )
        task.last = self._context.write(ruling, task.last).id
        self._post.send(node, Noted(run=run, task=decide.task, nonce=nonce), task.last)
        if not decide.approved:
            said = f" ({decide.why})" if decide.why else ""
            reason = f"{person} denied it{said}: {gate.rule.why or gate.rule.text}"
            self._owner.settle(task, Outcome(State.REFUSED, reason=reason))
            return
        task.gates.remove(gate)
        task.approved.append(decide.rule)
        self._context.tables.tasks.put(decide.task, task, is_open=True)
        if not task.gates:
            self._owner.enqueue(task)
