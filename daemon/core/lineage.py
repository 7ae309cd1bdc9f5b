"""From a request to a task's definition: its id, its owner, and what it inherits."""

from msgspec.structs import replace

from byway.daemon.core.rows import Gate
from byway.protocol import ids, limits
from byway.protocol.agents import Budget
from byway.protocol.errors import BywayError
from byway.protocol.policy import POLICIES_MAX
from byway.protocol.requests import Delegate
from byway.protocol.tasks import Ancestor, Outcome, Quota, Spec, Task
from byway.protocol.text import printable

CHECKER_RETRIES = 2


def keeper_of(task: Task, executor: str) -> str:
    """The node that owns a running task's children and keeps its cells."""
    return task.owner if task.anchored else executor


def root_task(request: Delegate, owner: str, user: str) -> Task:
    spec = request.spec
    if request.resumes:
        task = ids.resumed_id(request.resumes)
    else:
        task = ids.keyed_root_id(owner, spec.key) if spec.key else request.nonce
    root = Task(
        id=task,
        run=task,
        owner=owner,
        spec=spec,
        user=user,
        run_owner=owner,
        key=spec.key,
        levels=spec.max_depth or limits.DEPTH_DEFAULT,
        quotas=_own_quota(task, spec, owner) or [Quota(task, limits.TASKS_DEFAULT)],
        resumes=request.resumes or "",
        order=request.order or "",
    )
    return _budgeted(root)


def with_inherited_files(spec: Spec, parent: Task) -> Spec:
    """A child starts with what its parent was sent, and with its own script over that."""
    if spec.sends or spec.cwd or not parent.spec.files:
        return spec
    below = [tree for tree in parent.spec.files if tree not in spec.files]
    return replace(spec, files=below + spec.files)


def with_inherited_sandbox(spec: Spec, parent: Task) -> Spec:
    """All below a sandboxed task is sandboxed, and is refused whatever its parent lacks.

    A batch passes through here as a template, so this holds for its items too.
    """
    above = parent.spec
    if not above.sandbox:
        return spec
    lacking = [f"--secret {name}" for name in spec.secrets if name not in above.secrets]
    if spec.network and not above.network:
        lacking.append("--network")
    if spec.cwd not in (b"", above.cwd):  # Not even one below it: that may be a planted link.
        lacking.append(f"--cwd {printable(spec.cwd)}")
    if lacking:
        raise BywayError(
            f"task {ids.short(parent.id)} is sandboxed without {lacking[0]}, so cannot give it",
            "leave it out, or give it to the outermost sandboxed task and each one below",
        )
    return replace(spec, sandbox=True)


def item_task(batch: Task, item: bytes, key: str) -> Task:
    """Options apply to each item, but for those that name, limit or detach the whole."""
    template = batch.spec
    assert template.batch
    over_nodes = template.batch.over == "nodes"
    argv = [word.replace(b"{}", item) for word in template.argv]
    if not over_nodes and not any(b"{}" in word for word in template.argv):
        argv.append(item)
    spec = replace(
        template,
        argv=argv,
        env={**template.env, "BYWAY_ITEM": item},
        on=item.decode() if over_nodes else template.on,
        item=item,
        batch=None,
        name=template.name.replace("{}", printable(item))[: limits.TEXT_CHARS_MAX],
        key="",
        undoes="",
        detach=False,
        deadline=None,
        max_depth=None,
        max_tasks=None,
        max_total_tokens=None,
        max_cost=None,
        max_agents=None,
    )
    return replace(child_task(batch, spec, key, batch.owner), levels=batch.levels)


def checker_task(task: Task, key: str, check: Gate, result: Outcome, sandboxed: bool) -> Task:
    """It reads the result on stdin, among the task's files. Its own scripts lie over those."""
    rule, argv = check.rule, [word.encode() for word in check.rule.check]
    files = [*task.spec.files, result.files, rule.files]
    spec = Spec(
        argv=argv,
        env={"BYWAY_CHECKED": task.id.encode(), "BYWAY_CHECKED_NAME": task.name.encode()},
        stdin=result.value if task.spec.kind == "function" else result.stdout,
        on=check.node,
        files=[tree for tree in files if tree.blob],
        sends=True,
        detach=True,  # Its parent has ended by itself, which would otherwise stop it.
        retries=CHECKER_RETRIES,
        retry_on="lost",
        timeout=rule.timeout,
        sandbox=sandboxed,
        network=sandboxed and task.spec.network,
    )
    checker = child_task(task, replace(spec, tools=task.spec.tools), key, task.owner)
    return replace(checker, levels=max(1, checker.levels), checking=True)


def child_task(parent: Task, spec: Spec, key: str, owner: str) -> Task:
    task = ids.child_id(parent.id, key)
    own = [policy for policy in spec.policies if policy not in parent.spec.policies]
    if len(policies := parent.spec.policies + own) > POLICIES_MAX:
        raise BywayError(f"a task may be under {POLICIES_MAX} policies at most", "join some")
    spec = replace(spec, policies=policies) if policies else spec
    link = Ancestor(parent.id, spec.detach, parent.spec.grace if spec.undoes else 0.0)
    child = Task(
        id=task,
        run=parent.run,
        owner=owner,
        spec=spec,
        user=parent.user,
        run_owner=parent.run_owner,
        key=key,
        ancestors=[*parent.ancestors, link],
        levels=min(parent.levels - 1, spec.max_depth or limits.DEPTH_MAX),
        quotas=parent.quotas + _own_quota(task, spec, owner),
        resumes=parent.resumes,
        order=parent.order,
        origins=parent.origins,
        checking=parent.checking,
        budgets=parent.budgets,
    )
    return _budgeted(child)


def with_inherited_tools(spec: Spec, parent: Task) -> Spec:
    if (above := parent.spec.tools) is None:
        return spec
    return replace(spec, tools=[name for name in above if spec.tools is None or name in spec.tools])


def _budgeted(task: Task) -> Task:
    """With its own limits on agents, tokens and cost. An agent under none gets the defaults."""
    spec = task.spec
    tokens, cost, agents = spec.max_total_tokens, spec.max_cost, spec.max_agents
    if spec.agent and spec.has_process:
        if not task.budgets and tokens is None and cost is None:
            tokens = limits.TOKENS_DEFAULT
        if not any(quota.agents for quota in task.quotas):
            agents = agents or limits.AGENTS_DEFAULT
    if tokens is not None or cost is not None:
        task.budgets = [*task.budgets, Budget(task.id, task.owner, tokens, cost)]
    if agents:
        task.quotas = [*task.quotas, Quota(task.id, agents, task.owner, agents=True)]
    if spec.agent and any(budget.cost is not None for budget in task.budgets):
        task.spec = replace(spec, agent=replace(spec.agent, priced=True))
    return task


def _own_quota(task: str, spec: Spec, owner: str) -> list[Quota]:
    return [Quota(task, spec.max_tasks, owner)] if spec.max_tasks else []
