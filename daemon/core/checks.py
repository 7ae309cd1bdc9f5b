"""Validators: an attempt that succeeded counts only once each of its checkers has succeeded too.

A checker is a child of the task that it judges, with the same owner. They run one after another.
"""

from msgspec.structs import replace

from byway.daemon.core.context import Context
from byway.daemon.core.intake import Intake
from byway.daemon.core.lineage import checker_task
from byway.daemon.core.owner import Owner
from byway.daemon.core.rows import Owned, Phase
from byway.protocol.errors import EXIT_CANNOT_EXECUTE
from byway.protocol.records import Reject, Spawn
from byway.protocol.tasks import Outcome, State
from byway.protocol.text import clip

REASON_CHARS_MAX = 500


class Checks:
    def __init__(self, context: Context, owner: Owner, intake: Intake) -> None:
        self._context = context
        self._owner = owner
        self._intake = intake

    def begin(self, task: Owned) -> None:
        task.has_children, task.passed = True, 0
        self._owner.move(task, Phase.CHECKING)
        self._owner.review(task.definition.id)
        if not task.outcome:
            self._next(task)

    def _next(self, task: Owned) -> None:
        attempt = task.tries[-1]
        assert attempt.outcome
        if task.passed == len(task.checks):
            self._owner.conclude(task, attempt.outcome)
            return
        check = task.checks[task.passed]
        key = f"\0check/{attempt.number}/{task.passed + 1}"  # No `--key` can hold a NUL.
        checker = checker_task(task.definition, key, check, attempt.outcome, task.sandboxed)
        spawn = Spawn(run=checker.run, task=checker.id, definition=checker)
        self._context.tables.tasks.put(task.definition.id, task, is_open=True)
        self._intake.create(checker, self._context.write(spawn, task.last).id, task.deadline)

    def on_settled(self, checker: Owned) -> None:
        task = self._context.tables.tasks.open.get(checker.definition.parent or "")
        if not task or task.phase is not Phase.CHECKING or not (verdict := checker.outcome):
            return
        task.last = checker.last
        self._owner.review(task.definition.id)  # It may be the task's own end that stopped it.
        if task.outcome:
            return
        if verdict.state is State.SUCCEEDED:
            task.passed += 1
            self._next(task)
            return
        # Codes from 126 up are the shell's, for a program that never ran or was killed.
        judged = verdict.state is State.FAILED and not verdict.reason
        broke = not judged or (verdict.exit_code or 0) >= EXIT_CANNOT_EXECUTE
        rule, attempt = task.checks[task.passed].rule, task.tries[-1]
        printed = verdict.stdout.inline.decode(errors="replace").strip().partition("\n")[0]
        said = verdict.reason or verdict.error or printed or rule.why
        said = clip(said or f"exit code {verdict.exit_code}", REASON_CHARS_MAX)
        reason = f"its checker {rule.check[0]} {'broke' if broke else 'rejected it'}: {said}"
        reject = Reject(run=checker.definition.run, task=task.definition.id, reason=reason)
        task.last = self._context.write(replace(reject, attempt=attempt.number), task.last).id
        assert attempt.outcome
        attempt.outcome = Outcome(State.FAILED, 1, reason, stderr=attempt.outcome.stderr)
        task.rejected = said
        self._owner.conclude(task, attempt.outcome, may_retry=not broke)
