"""How an agent ends without succeeding."""

from byway.protocol.errors import BywayError


class Stopped(BywayError):
    """It cannot go on. What it has said and changed so far is kept."""


class ToolError(Exception):
    """One call failed. The model is told, and goes on."""
