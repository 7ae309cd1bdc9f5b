"""The error that people see, and the exit codes of the programs."""

EXIT_GAPS = 3
EXIT_LOST = 122
EXIT_BATCH_FAILED = 123
EXIT_TIMED_OUT = 124
EXIT_REFUSED = 125  # Also a cancelled task, and any error of our own.
EXIT_CANNOT_EXECUTE = 126
EXIT_NOT_FOUND = 127
EXIT_SIGNAL_BASE = 128


class BywayError(Exception):
    """Not a bug: `message` gives the object and the cause in one line, `hint` the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        if hint:
            self.add_note(f"hint: {hint}")  # For the users of the Python API.


class Unreachable(BywayError):
    """The other side is not there now. The same request may work later."""


class Malformed(BywayError):
    """The other side broke the protocol, which costs it the connection."""
