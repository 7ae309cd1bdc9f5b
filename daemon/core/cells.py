"""A task's write-once memory, its checkpoints, and the seeds with which a resumed run starts.

A child's outcome is a cell too, but needs no row here: it is the child's own row, found by id.
"""

from byway.daemon.core.context import Context
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Written
from byway.protocol.ids import path_id, short
from byway.protocol.limits import CHECKPOINTS_MAX, UNDOS_SPARE
from byway.protocol.messages import Mark, Noted, Plant, Recall, Refuse, Remember
from byway.protocol.tasks import Seed


class Cells:
    def __init__(self, context: Context, post: Post) -> None:
        self._context = context
        self._post = post
        self._tables = context.tables

    def superseded(self, task_id: str, attempt: int) -> str:
        """Why this attempt may no longer add to its task's memory, if the task is ours."""
        task = self._tables.tasks.get(task_id)
        if task is None or (task.current and task.current.number == attempt):
            return ""
        if task.definition.spec.scope:
            ended = task.outcome and (task.outcome.reason or f"it {task.outcome.state}")
            return f"run {short(task_id)} is over: {ended}" if ended else ""
        return f"attempt {attempt} of task {short(task_id)} is over, so it can ask for nothing"

    def seed(self, task: str, order: str, cell: str = "") -> Seed | None:
        return self._tables.seeds.get(f"{task}/{order}/{cell}") if order else None

    def on_remember(self, node: str, message: Remember) -> None:
        run, task, attempt, nonce = message.run, message.task, message.attempt, message.nonce
        if reason := self.superseded(task, attempt):
            self._post.send(node, Refuse(run=run, task=task, nonce=nonce, reason=reason))
            return
        now, key = self._context.now, f"{task}/{message.key}"
        cell = self._tables.cells.get(key)
        if cell is None:
            if seed := self.seed(task, message.order, message.key):
                cell = Written(seed.value, "", now - seed.age)
            elif message.value is not None:
                cell = Written(message.value, nonce, now)
            if cell:
                self._tables.cells.put(key, cell, run=run)
        recall = Recall(run=run, task=task, attempt=attempt, nonce=nonce, key=message.key)
        if cell:
            recall.value, recall.age = cell.value, now - cell.written_at
            recall.fresh = cell.nonce == nonce
        self._post.send(node, recall)

    def on_plant(self, node: str, plant: Plant) -> None:
        # Seeds are filed by order, so those of an order that came second are never read.
        for seed in plant.seeds:
            key = f"{path_id(plant.run, seed.path)}/{plant.order}/{seed.cell}"
            self._tables.seeds.put(key, seed, run=plant.run)
        self._post.send(node, Noted(run=plant.run, task=plant.task, nonce=plant.nonce))

    def on_mark(self, node: str, mark: Mark) -> None:
        run, task, nonce, checkpoint = mark.run, mark.task, mark.nonce, mark.checkpoint
        reason, hint = self.superseded(task, mark.attempt), ""
        most = CHECKPOINTS_MAX + (UNDOS_SPARE if checkpoint.by_undo else 0)
        if not reason and (self._tables.counts.get(f"{task}/marks") or 0) >= most:
            reason = f"the limit of {most} checkpoints has been reached here"
            hint = "a new task, or the folder under a new name, starts a new history"
        if reason:
            self._post.send(node, Refuse(run=run, task=task, nonce=nonce, reason=reason, hint=hint))
            return
        for key in (f"{task}/{self._tables.count(f'{task}/marks', run)}", f"id/{checkpoint.id}"):
            self._tables.checkpoints.put(key, checkpoint, run=run)
        self._post.send(node, Noted(run=run, task=task, nonce=nonce))
