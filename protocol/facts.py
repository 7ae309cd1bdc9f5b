"""What rules get to see of a task."""

from byway.protocol.policy import Facts, Rule
from byway.protocol.tasks import Task

ASK_SOURCE = "--ask"
_ALSO = {"apply_patch": ["edit"]}  # As with `--tool`.


def facts_of(task: Task) -> Facts:
    spec = task.spec
    commands = [b" ".join(spec.argv), *filter(None, [spec.setup])]
    tools = [spec.tool, *_ALSO.get(spec.tool, [])] if spec.tool else []
    if spec.shell:  # A rule sees the same text whether it is run on the spot or delegated.
        commands, tools = commands + spec.argv[-1:], ["shell"]
    return {
        "command": [command.decode(errors="backslashreplace") for command in commands],
        "kind": [spec.kind],
        "name": [task.name],
        "user": [task.user],
        "from": task.origins,
        "secret": spec.secrets,
        "tool": tools,
    }


def own_gate(task: Task) -> list[Rule]:
    """`--ask`, which is for this task alone."""
    return [Rule("ask", why=task.spec.ask, source=ASK_SOURCE)] if task.spec.ask else []
