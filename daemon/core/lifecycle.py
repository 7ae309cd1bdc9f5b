"""The rules of an owned task, as data and pure functions."""

from msgspec.structs import replace

from byway.daemon.core.rows import Owned, Phase
from byway.daemon.core.tables import Table
from byway.protocol import limits
from byway.protocol.ids import short
from byway.protocol.tasks import NO_DATA, Outcome, Spec, State

BACK_OFF_SECONDS_FIRST = 1.0
BACK_OFF_SECONDS_MAX = 60.0
REPLAYS_MAX = 10
NOT_RETRIED = "it could not be tried again"

NEXT = {
    Phase.CHARGING: (Phase.HELD, Phase.QUEUED, Phase.SPREADING, Phase.SETTLED),
    Phase.HELD: (Phase.QUEUED, Phase.SETTLED),
    Phase.QUEUED: (Phase.OFFERED, Phase.HELD, Phase.SETTLED),
    Phase.OFFERED: (Phase.RUNNING, Phase.QUEUED, Phase.BACKING_OFF, Phase.SETTLED),
    Phase.RUNNING: (Phase.COLLECTING, Phase.CHECKING, Phase.BACKING_OFF, Phase.SETTLED),
    Phase.COLLECTING: (Phase.CHECKING, Phase.BACKING_OFF, Phase.SETTLED),
    Phase.CHECKING: (Phase.BACKING_OFF, Phase.SETTLED),
    Phase.BACKING_OFF: (Phase.QUEUED, Phase.SETTLED),
    Phase.SPREADING: (Phase.SETTLED,),
    Phase.SETTLED: (),
}

RETRIED = {
    "any": (State.FAILED, State.TIMED_OUT, State.LOST),
    "failure": (State.FAILED, State.TIMED_OUT),
    "lost": (State.LOST,),
}


def deserves_retry(task: Owned, outcome: Outcome) -> bool:
    return not task.stopping and _has_retry_for(task, outcome)


def _has_retry_for(task: Owned, outcome: Outcome) -> bool:
    spec = task.definition.spec
    return len(task.tries) <= spec.retries and outcome.state in RETRIED[spec.retry_on]


def unless_stopped(task: Owned, outcome: Outcome, *, heard: bool) -> Outcome:
    """A cancel or a deadline is the end of a task whose attempt it stopped, or did not replace."""
    if not (stopping := task.stopping):
        return outcome
    if not heard or (outcome.state is State.LOST and _has_retry_for(task, outcome)):
        reason = f"{stopping.reason}; {outcome.reason}"
        return replace(stopping, reason=reason, stdout=outcome.stdout, stderr=outcome.stderr)
    if outcome.state is State.CANCELLED:
        return replace(outcome, state=stopping.state, reason=stopping.reason)
    return outcome


def unless_undone(task: Owned, outcome: Outcome, tasks: Table[Owned]) -> Outcome:
    """A success is false if its attempt was replayed past a rollback, without asking for that."""
    for child, attempt in task.undos.items() if outcome.state is State.SUCCEEDED else ():
        undo = tasks.get(child) if attempt < len(task.tries) else None
        if undo and state_of(undo) is not State.REFUSED:
            key = undo.definition.spec.undoes
            reason = f"attempt {attempt} undid {key!r}, and the last one went on as if it had not"
            hint = f"use `byway resume {short(task.definition.run)}`, which does undone work afresh"
            return replace(outcome, state=State.FAILED, reason=reason, hint=hint, value=NO_DATA)
    return outcome


def unless_it_ran(task: Owned, outcome: Outcome) -> Outcome:
    """`refused` says that nothing ran. If only a retry is refused, the last attempt's end holds."""
    ends = [each.outcome for each in task.tries if each.outcome]
    ran = [end for end in ends if end.state is not State.REFUSED]
    if outcome.state is not State.REFUSED or not ran:
        return outcome
    last = ran[-1]
    cause = last.reason or last.error or f"exit code {last.exit_code}"
    reason = f"{cause}; {NOT_RETRIED}: {outcome.reason}"
    return Outcome(last.state, last.exit_code, reason, last.hint or outcome.hint, last.error)


def replays_in_place(task: Owned, outcome: Outcome) -> bool:
    """An agent repeats nothing that it has recorded, so it may go on once it is surely dead."""
    is_dead = outcome.state is State.LOST and not task.stopping
    return bool(task.definition.spec.agent) and is_dead and len(task.tries) <= REPLAYS_MAX


def back_off(task: Owned, outcome: Outcome) -> float:
    """A lost attempt says nothing against the task, so the next one need not wait."""
    if outcome.state is State.LOST:
        return 0.0
    doublings = min(len(task.tries) - 1, 16)
    return min(BACK_OFF_SECONDS_FIRST * (1 << doublings), BACK_OFF_SECONDS_MAX)


def lost_after(spec: Spec) -> float:
    if spec.lost_after is not None:
        return spec.lost_after
    if spec.retries and State.LOST in RETRIED[spec.retry_on]:
        return limits.LOST_AFTER_SECONDS_RETRYABLE
    return limits.LOST_AFTER_SECONDS_ONCE_ONLY


def state_of(task: Owned) -> State:
    if task.outcome:
        return task.outcome.state
    if task.phase is Phase.HELD:
        return State.HELD
    started = task.phase in (Phase.RUNNING, Phase.COLLECTING, Phase.CHECKING, Phase.SPREADING)
    return State.RUNNING if started else State.QUEUED
