"""How an agent ends without succeeding."""

from byway.protocol.errors import BywayError


class Stopped(BywayError):
    """It cannot go on. What it has said and changed so far is kept."""


class ToolError(Exception):
    """One call failed. The model is told, and goes on."""


def first_of(error: BaseException) -> BaseException:
    """What was raised, out of the groups that nurseries have put around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
