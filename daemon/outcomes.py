"""From what a worker reports, and the files that it leaves, to an attempt's Outcome."""

from msgspec.structs import replace

from byway.daemon.worker.orders import Exit
from byway.files.blobs import Blobs
from byway.protocol.agents import Ending
from byway.protocol.codec import Decoder, Plain
from byway.protocol.errors import Malformed
from byway.protocol.tasks import Data, Outcome, State
from byway.protocol.text import clip

ERROR_CHARS_MAX = 200
ERROR_SEARCH_BYTES = 4096
STOPPED = {"told": State.CANCELLED, "overdue": State.TIMED_OUT, "exceeded": State.FAILED}
LOST_HINT = "it may have run; `byway logs` shows how far it got, and `byway resume` runs it again"


def outcome_of(ended: Exit | None, stdout: Data, stderr: Data, blobs: Blobs, node: str) -> Outcome:
    """`ended` is None if the worker vanished."""
    if ended is None:
        reason = f"its worker on {node} was killed, or {node} went down"
        return Outcome(State.LOST, None, reason, LOST_HINT, "", stdout, stderr)
    if (stdout.size, stderr.size) != (ended["stdout"], ended["stderr"]):
        reason = f"it exited with {ended['code']}, but {node} went down before saving its output"
        return Outcome(State.LOST, None, reason, LOST_HINT, "", stdout, stderr)
    if ended["stopped"]:
        state = STOPPED[ended["stopped"]]
    else:
        state = State.SUCCEEDED if ended["code"] == 0 else State.FAILED
    error = _telling_line(stderr, blobs) if state is State.FAILED else ""
    return Outcome(state, ended["code"], ended["reason"], "", error, stdout, stderr)


class _Raised(Plain):
    """The part of a function's account of its failure that concerns the daemon."""

    summary: str = ""
    refusal: str = ""
    hint: str = ""


def with_value(outcome: Outcome, ended: Exit, value: Data, blobs: Blobs, node: str) -> Outcome:
    """The outcome of a function, which has to return something in order to succeed."""
    if outcome.state not in (State.SUCCEEDED, State.FAILED) or ended["stopped"]:
        return outcome
    if value.size != ended.get("value", 0):
        reason = f"it ended, but {node} went down before saving its result"
        return replace(outcome, state=State.LOST, exit_code=None, reason=reason, hint=LOST_HINT)
    if small := ended.get("small"):
        value = Data(len(small), small)
    if outcome.state is State.SUCCEEDED and value.size:
        return replace(outcome, value=value)
    try:
        raised = Decoder[_Raised](_Raised)(blobs.read(value, 0))
    except Malformed:
        reason = outcome.reason or f"its Python exited with {ended['code']} before it returned"
        return replace(outcome, state=State.FAILED, reason=reason)
    if raised.refusal:
        return replace(outcome, state=State.REFUSED, reason=raised.refusal, hint=raised.hint)
    return replace(outcome, value=value, error=clip(raised.summary, ERROR_CHARS_MAX))


def with_ending(outcome: Outcome, value: Data, blobs: Blobs) -> Outcome:
    """The outcome of an agent, whose stderr is a transcript and no account of a failure."""
    try:
        ending = Decoder[Ending](Ending)(blobs.read(value, 0))
    except Malformed:
        ending = None
    killed = outcome.state is State.FAILED and outcome.reason.startswith("killed by signal")
    if killed or (outcome.state is State.SUCCEEDED and not ending):
        reason = outcome.reason or "it ended without a word"
        return replace(outcome, state=State.LOST, reason=reason, hint=LOST_HINT, error="")
    ending = ending or Ending()
    if outcome.state is State.FAILED and not outcome.reason:
        outcome = replace(outcome, reason=ending.reason, hint=ending.hint)
    return replace(outcome, error="", usage=ending.usage)


def _telling_line(stderr: Data, blobs: Blobs) -> str:
    """The first line; but a Python traceback says what went wrong in its last."""

    def lines(offset: int) -> list[str]:
        text = blobs.read(stderr, offset, ERROR_SEARCH_BYTES).decode(errors="replace")
        return [line.strip() for line in text.splitlines() if line.strip()] or [""]

    line = lines(0)[0]
    if line == "Traceback (most recent call last):":
        line = lines(max(0, stderr.size - ERROR_SEARCH_BYTES))[-1]
    return clip(line, ERROR_CHARS_MAX)
