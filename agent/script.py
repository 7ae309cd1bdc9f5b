"""A workflow's script, in Monty: checked first, and then run from one call of ours to the next.

Monty has no way out but those calls. Its clock and its random numbers are shut off or fixed, so
that the same answers in the same order always lead to the same calls.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pydantic_monty as monty
import trio

from byway.agents.stops import Stopped
from byway.protocol.text import clip

SECONDS_MAX = 60.0  # Of computing. Waiting for tasks does not count.
STALL_SECONDS_MAX = 600.0  # By the clock, between two calls: for a Monty that hangs.
MEMORY_BYTES_MAX = 512 << 20
PAUSES_MAX = 1_000_000  # One for each call, and one for each wait.
ERROR_CHARS_MAX = 4000

STUBS = """\
from typing import Any, TypedDict

class Result(TypedDict):
    ok: bool  # Whether the task succeeded. One that did not raises nothing.
    output: str  # Its stdout, or an agent's answer.
    value: Any  # That answer as JSON, for an agent with a schema. Otherwise None.
    error: str  # Why it did not succeed, with the end of a command's stderr.
    patch: str  # For apply_patch. Empty if it changed no file.
    node: str

stdin: str  # This workflow's input.

async def command(
    script: str, *, stdin: str = "", name: str = "", on: str = "", where: dict[str, str] = {},
    gpus: int = 0, retries: int = 0, timeout_seconds: float | None = None,
) -> Result: ...  # With `sh -c`. Give retries only if it is safe to run again.
async def agent(
    prompt: str, *, schema: dict[str, Any] | None = None, tools: list[str] | None = None,
    model: str = "", stdin: str = "", name: str = "", on: str = "", where: dict[str, str] = {},
    gpus: int = 0, retries: int = 0, timeout_seconds: float | None = None,
) -> Result: ...
async def workflow(
    script: str, *, stdin: str = "", name: str = "", on: str = "", where: dict[str, str] = {},
    gpus: int = 0, retries: int = 0, timeout_seconds: float | None = None,
) -> Result: ...
def apply_patch(patch: str) -> None: ...  # To this workflow's files. ValueError on a conflict.
"""

Snapshot = (
    monty.FunctionSnapshot | monty.FutureSnapshot | monty.NameLookupSnapshot | monty.MontyComplete
)


class IllTyped(Stopped):
    """None of the script has run."""


@contextmanager
def _session() -> Iterator[monty.MontySession]:
    limits: monty.ResourceLimits = {
        "max_feed_duration_secs": SECONDS_MAX,
        "max_memory": MEMORY_BYTES_MAX,
        "max_suspensions": PAUSES_MAX,
    }
    pool = monty.Monty(max_processes=1, execution_clock="cpu", request_timeout=STALL_SECONDS_MAX)
    with (
        pool,
        pool.checkout(
            script_name="workflow.py",
            limits=limits,
            type_check=True,
            type_check_stubs=STUBS,
            type_check_format="concise",
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": {"seed": 0}},
        ) as session,
    ):
        yield session


def _past_imports(action: Callable[[], Snapshot]) -> Snapshot:
    """Monty asks us for each module that it lacks, the first time in the middle of its check."""
    snapshot = action()
    while isinstance(snapshot, monty.FunctionSnapshot) and "import" in snapshot.function_name:
        snapshot = snapshot.resume_auto()
    return snapshot


async def step(action: Callable[..., Snapshot], *arguments: Any, **options: Any) -> Snapshot:
    """Let the script go on until it next needs us."""
    try:
        return await trio.to_thread.run_sync(_past_imports, partial(action, *arguments, **options))
    except (monty.MontyTypingError, monty.MontySyntaxError) as error:
        problems = clip(" | ".join(error.display().strip().splitlines()), ERROR_CHARS_MAX)
        raise IllTyped(f"the script does not pass its check: {problems}") from None
    except monty.MontyRuntimeError as error:
        lines = [f"line {frame.line}: " for frame in error.traceback()[-1:]]
        said = clip(error.display("type-msg"), ERROR_CHARS_MAX)
        raise Stopped(f"its script failed: {''.join(lines)}{said}") from None
    except monty.MontyError as error:
        raise Stopped(f"its script was stopped: {clip(str(error), ERROR_CHARS_MAX)}") from None


@contextmanager
def starter(
    script: str, stdin: str, show: Callable[[str, str], None]
) -> Iterator[Callable[[], Snapshot]]:
    """Gives the first action for `step`."""
    with _session() as session:
        yield partial(session.feed_start, script, inputs={"stdin": stdin}, print_callback=show)


async def check(script: str) -> None:
    """Raises IllTyped. The script is run up to its first call, which is not made."""
    with starter(script, "", lambda stream, text: None) as start:
        try:
            await step(start)
        except IllTyped:
            raise
        except Stopped:
            pass  # It may do better with its input, and will say so itself if not.
