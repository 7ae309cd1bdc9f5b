"""What rules get to see of a task."""

from byway.protocol.policy import Facts, Rule
from byway.protocol.tasks import Task

ASK_SOURCE = "--ask"


def facts_of(task: Task) -> Facts:
    spec = task.spec
    commands = [b" ".join(spec.argv), *filter(None, [spec.setup])]
    return {
        "command": [command.decode(errors="backslashreplace") for command in commands],
        "kind": [spec.kind],
        "name": [task.name],
        "user": [task.user],
        "from": task.origins,
        "secret": spec.secrets,
        "tool": [spec.tool] if spec.tool else [],
    }


def own_gate(task: Task) -> list[Rule]:
    """`--ask`, which is for this task alone."""
    return [Rule("ask", why=task.spec.ask, source=ASK_SOURCE)] if task.spec.ask else []
