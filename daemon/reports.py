"""The core's rows as people and scripts see them."""

import shlex

from byway.daemon.core.context import Context
from byway.daemon.core.lifecycle import state_of
from byway.daemon.core.node import Node
from byway.daemon.core.placement import LANE, SLOTS
from byway.daemon.core.rows import Hosted, Owned, Phase, Try
from byway.daemon.core.rules import fired_key
from byway.protocol.cells import STEP_BEGUN, STEP_DONE
from byway.protocol.codec import encode
from byway.protocol.errors import EXIT_NOT_FOUND
from byway.protocol.ids import child_id, gate_id, short
from byway.protocol.limits import CHUNK_BYTES
from byway.protocol.queries import (
    AttemptReport,
    GateReport,
    Gates,
    Harvest,
    Rules,
    TaskReport,
    Verdict,
)
from byway.protocol.readable import timestamp
from byway.protocol.tasks import Outcome, State, Task
from byway.protocol.text import clip, format_duration

COMMAND_CHARS_MAX = 4096  # The journal has the rest.
HINT_CHARS_MAX = 80  # Of a command that a hint repeats.
QUIET_SECONDS = 5.0  # A shorter wait is not worth a remark.


def _time(wall: float | None) -> str | None:
    return None if wall is None else timestamp(wall)


def _report(task: Task, context: Context, attempts: list[AttemptReport]) -> TaskReport:
    return TaskReport(
        id=task.id,
        run=task.run,
        parent=task.parent,
        name=task.name,
        key=task.spec.key or None,
        command=clip(task.spec.command, COMMAND_CHARS_MAX),
        user=task.user,
        input=task.input,
        state=State.RUNNING,
        exit_code=None,
        reason=None,
        error=None,
        node=attempts[-1].node if attempts else None,
        owner=context.name_of(task.owner),
        submitted=None,
        usage=None,
        attempts=attempts,
    )


def report_owned(task: Owned, node: Node) -> TaskReport:
    context = node.context

    def attempt(one: Try) -> AttemptReport:
        state = one.outcome.state if one.outcome else state_of(task)
        name = context.name_of(one.node)
        return AttemptReport(one.number, name, state, _time(one.started), _time(one.ended))

    report = _report(task.definition, context, [attempt(one) for one in task.tries])
    report.state = state_of(task)
    report.submitted = _time(task.submitted)
    if outcome := task.outcome:
        report.exit_code, report.usage = outcome.exit_code, outcome.usage
        report.reason, report.error = outcome.reason or None, outcome.error or None
    else:
        report.reason = _waiting_for(task, node) or None
    if task.seed:
        report.node = task.seed.node or None
    return report


def report_hosted(attempt: Hosted, context: Context) -> TaskReport:
    started = _time(attempt.started)
    running = AttemptReport(attempt.number, context.me.name, State.RUNNING, started, None)
    return _report(attempt.definition, context, [running])


def _waiting_for(task: Owned, node: Node) -> str:
    context = node.context
    if task.stopping:
        return f"stopping: {task.stopping.reason}"
    if task.current:
        name = context.name_of(task.current.node)
        if not context.reachable(task.current.node):
            return f"waiting for {name}, which is unreachable"
        return f"copying its output from {name}" if task.phase is Phase.COLLECTING else ""
    if task.phase is Phase.HELD:
        rule = task.gates[0].rule
        gate = short(gate_id(task.definition.id, rule.id))
        return f"waiting for `byway approve {gate}`: {rule.why or rule.text}"
    if task.phase is Phase.CHECKING:
        return f"waiting for its checker, {task.checks[task.passed].rule.check[0]}"
    if task.phase is Phase.CHARGING:
        return f"waiting for {context.name_of(task.unpaid[-1].node)} to count it against a limit"
    if task.definition.spec.scope:
        return ""
    if tally := task.tally:
        more = "" if tally.sealed else "; waiting for more, or for `byway cancel`"
        if unbegun := tally.fed - tally.spawned:
            more += f"; {unbegun} wait for others to end, as --jobs limits the open items"
        return (
            f"{tally.ended} of {tally.fed} items ended, {tally.unsuccessful} unsuccessfully{more}"
        )
    if task.phase is Phase.BACKING_OFF:
        return f"retrying in {format_duration(max(0.0, task.retry_at - context.now))}"
    return f"waiting for {node.market.shortage(task.definition)}"


def holdup(task: Owned, node: Node) -> str:
    """What a client that waits for the task should be told by now, if anything."""
    context = node.context
    if task.phase is Phase.HELD:
        return _waiting_for(task, node)
    if task.current:
        waited = context.now - context.silent_since.get(task.current.node, context.now)
    elif task.phase in (Phase.QUEUED, Phase.CHARGING):
        waited = min(context.wall - task.submitted, context.now - context.awake_since)
    else:
        return ""
    if waited < QUIET_SECONDS or task.stopping:
        return ""
    if task.phase is Phase.QUEUED:
        shortages = node.market.shortage(task.definition).split(", or ")
        if SLOTS in shortages or LANE in shortages:
            return ""  # It is merely in a queue.
    return _waiting_for(task, node)


def describe(outcome: Outcome) -> str:
    """As the end of a sentence about a task or an attempt."""
    words = {State.FAILED: "failed", State.TIMED_OUT: "timed out", State.SUCCEEDED: "succeeded"}
    happened = words.get(outcome.state, f"was {outcome.state}")
    return f"{happened}: {outcome.reason or f'exit code {outcome.exit_code}'}"


def verdict_of(task: Owned, outcome: Outcome, node: Node) -> Verdict:
    report, spec = report_owned(task, node), task.definition.spec
    where = f" on {report.node}" if report.node else ""
    # A program that merely exits with an error has said why itself.
    remark = f"task {short(report.id)}{where} {describe(outcome)}" if outcome.reason else ""
    verdict = Verdict(outcome.status, report, remark, outcome.hint)
    if spec.batch and outcome.exit_code:
        verdict.status = outcome.exit_code  # However it was stopped.
    if remark and outcome.exit_code == EXIT_NOT_FOUND and not outcome.hint:
        verdict.hint = _shell_hint(spec.argv)
    if not remark and _undoes_nothing(task.definition, node.context):
        verdict.remark = f"--undoes {spec.undoes!r} is the key of no sibling or step"
        verdict.hint = "check its spelling, or `byway resume` cannot tell what was undone"
    verdict.harvest = harvest_of(task, outcome)
    return verdict


def _shell_hint(argv: list[bytes]) -> str:
    """For a whole command line that was given as one word, as ssh would take it."""
    if len(argv) != 1 or b" " not in argv[0]:
        return ""
    line = shlex.quote(argv[0].decode(errors="replace"))
    return f"there is no shell: write `-- sh -c {line if len(line) <= HINT_CHARS_MAX else 'LINE'}`"


def _undoes_nothing(task: Task, context: Context) -> bool:
    """A child's owner also has its siblings, and its parent's cells."""
    tables, parent, key = context.tables, task.parent, task.spec.undoes
    if not (key and parent):
        return False
    sibling = child_id(parent, key)
    seeds = (f"{sibling}/{task.order}/", f"{parent}/{task.order}/{STEP_DONE}{key}")
    cells = (f"{parent}/{STEP_BEGUN}{key}", f"{parent}/{STEP_DONE}{key}")
    known = [
        tables.tasks.get(sibling),
        *map(tables.cells.get, cells),
        *map(tables.seeds.get, seeds),
    ]
    return not any(known)


def harvest_of(task: Owned, outcome: Outcome) -> Harvest | None:
    spec, any_files = task.definition.spec, outcome.files.blob or outcome.changes.blob
    return Harvest(outcome.files, outcome.changes, spec.files, spec.sent_at) if any_files else None


def list_gates(context: Context, after: str) -> Gates:
    held = (task for task in context.tables.tasks.open.values() if task.phase is Phase.HELD)
    gates = {gate_id(t.definition.id, gate.rule.id): (t, gate) for t in held for gate in t.gates}
    page, room = Gates([]), CHUNK_BYTES
    for key in sorted(key for key in gates if key > after):
        if room <= 0:
            page.more = True
            break
        task, gate = gates[key]
        asker = gate.node and context.name_of(gate.node)
        since = timestamp(task.submitted)
        page.gates.append(
            GateReport(key, task.definition, gate.rule, since, context.me.name, asker)
        )
        room -= len(encode(page.gates[-1]))
    return page


def list_rules(context: Context, others: list[str]) -> Rules:
    keys = [*(rule.id for rule in context.policy.rules), *others]
    fired = {key: context.tables.counts.get(fired_key(key)) or 0 for key in keys}
    return Rules(context.policy.rules, fired)
