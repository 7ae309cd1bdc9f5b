"""Applying rules to a task, and leaving a record of each that applied.

A task's owner applies the policies that came with it. Its executor applies the node's own.
"""

from collections.abc import Collection

from byway.daemon.core.context import Context
from byway.protocol.facts import facts_of
from byway.protocol.policy import Policy, Rule, decide
from byway.protocol.records import Decision
from byway.protocol.tasks import Outcome, State, Task

UNSANDBOXABLE = Rule("deny", why="a rule requires the sandbox, which --cwd would open")


def fired_key(rule: str) -> str:
    return f"rule/{rule}"


def applying(task: Task, policies: list[Policy]) -> list[Rule]:
    rules = decide(policies, facts_of(task)) if policies else []
    return [rule for rule in rules if not (rule.then == "check" and task.checking)]


def journal(context: Context, task: Task, rules: list[Rule], approved: Collection[str]) -> None:
    """Beside a denial, the others had no effect. An approved gate was journalled when it held."""
    denials = [rule for rule in rules if rule.then == "deny"]
    gates = [rule for rule in rules if rule.then == "ask" and rule.id not in approved]
    for rule in denials or gates or [rule for rule in rules if rule.then != "ask"]:
        context.write(Decision(run=task.run, task=task.id, rule=rule))
        context.tables.count(fired_key(rule.id), "")


def denial(rule: Rule, node: str = "") -> Outcome:
    whose = f"the policy of {node}" if node else "its policy"
    reason = f"{whose} denies it: {rule.why or rule.text}"
    return Outcome(State.REFUSED, reason=reason, hint=rule.source and f"see {rule.source}")
