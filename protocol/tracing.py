"""OpenTelemetry's ids for runs, tasks and attempts.

An executor and a later export work them out alike, so a task's own spans nest under ours.
"""

from byway.protocol.ids import content_digest


def trace_id(run: str) -> str:
    """32 hex digits, which start with the run's id."""
    return run + content_digest("trace", run)[:8]


def span_id(task: str, attempt: int = 0) -> str:
    """16 hex digits. Attempt 0 is the task as a whole."""
    return content_digest("span", task, str(attempt))[:16]


def traceparent(run: str, task: str, attempt: int) -> str:
    """The W3C Trace Context of an attempt: version 0, and sampled."""
    return f"00-{trace_id(run)}-{span_id(task, attempt)}-01"
