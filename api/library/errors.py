"""What the Python API raises."""

from collections.abc import Callable


class Unsendable(TypeError):
    """A value or a function cannot travel to another process."""


class Cancelled(BaseException):
    """Raised inside a task that is being stopped. It has its grace period to clean up."""


def _nothing(stream: str) -> bytes:
    return b""


class TaskFailed(Exception):
    """A task, or a step, did not succeed.

    If it raised, `type`, `message` and `traceback` describe that exception. Otherwise `type` is
    empty, and `message` says what happened.
    """

    def __init__(
        self,
        name: str,
        state: str,
        message: str,
        *,
        task: str = "",
        node: str = "",
        type: str = "",
        traceback: str = "",
        exit_code: int | None = None,
        hint: str = "",
        read: Callable[[str], bytes] = _nothing,
    ) -> None:
        happened = {"failed": "failed", "timed_out": "timed out"}.get(state, f"was {state}")
        where = f" on {node}" if node else ""
        cause = ": ".join(filter(None, (type, message)))
        super().__init__(f"{name} {happened}{where}: {cause}")
        self.state = state
        self.message = message
        self.task = task
        self.node = node
        self.type = type
        self.traceback = traceback
        self.exit_code = exit_code
        self._read = read
        if traceback:
            self.add_note(f"\nIn {name}{where}:\n{traceback.rstrip()}")
        if hint:
            self.add_note(f"hint: {hint}")

    def __reduce__(self) -> tuple[object, ...]:
        """For `copy` and process pools. The output stays behind, with its connection."""
        state = {**vars(self), "args": self.args, "_read": _nothing}
        return type(self), ("", "", ""), state

    @property
    def stdout(self) -> bytes:
        return self._read("stdout")

    @property
    def stderr(self) -> bytes:
        return self._read("stderr")


class TaskLost(TaskFailed):
    """Nobody can know how it ended. It may have run."""
