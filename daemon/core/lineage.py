"""From a request to a task's definition: its id, its owner, and what it inherits."""

from byway.protocol import ids, limits
from byway.protocol.requests import Delegate
from byway.protocol.tasks import Ancestor, Quota, Spec, Task


def keeper_of(task: Task, executor: str) -> str:
    """The node that owns a running task's children and keeps its cells."""
    return task.owner if task.anchored else executor


def root_task(request: Delegate, owner: str, user: str) -> Task:
    spec = request.spec
    if request.resumes:
        task = ids.resumed_id(request.resumes)
    else:
        task = ids.keyed_root_id(owner, spec.key) if spec.key else request.nonce
    return Task(
        id=task,
        run=task,
        owner=owner,
        spec=spec,
        user=user,
        key=spec.key,
        levels=spec.max_depth or limits.DEPTH_DEFAULT,
        quotas=_own_quota(task, spec, owner) or [Quota(task, limits.TASKS_DEFAULT)],
        resumes=request.resumes or "",
        order=request.order or "",
    )


def child_task(parent: Task, spec: Spec, key: str, owner: str) -> Task:
    task = ids.child_id(parent.id, key)
    link = Ancestor(parent.id, spec.detach, parent.spec.grace if spec.undoes else 0.0)
    return Task(
        id=task,
        run=parent.run,
        owner=owner,
        spec=spec,
        user=parent.user,
        key=key,
        ancestors=[*parent.ancestors, link],
        levels=min(parent.levels - 1, spec.max_depth or limits.DEPTH_MAX),
        quotas=parent.quotas + _own_quota(task, spec, owner),
        resumes=parent.resumes,
        order=parent.order,
    )


def _own_quota(task: str, spec: Spec, owner: str) -> list[Quota]:
    return [Quota(task, spec.max_tasks, owner)] if spec.max_tasks else []
