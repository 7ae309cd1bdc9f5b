"""The tools as the model sees them. A docstring here is a description there."""

import inspect
from functools import cache
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Struct

from byway.agents.script import STUBS
from byway.agents.stops import ToolError
from byway.protocol.tasks import Labels, Text

JOBS_MAX = 64  # In one `delegate`. A workflow can start more.
SHELL_SECONDS_DEFAULT = 600
Seconds = Annotated[float, Meta(gt=0, le=86400)]


class Tool(Struct, forbid_unknown_fields=True):
    name: ClassVar[str]
    family: ClassVar[str] = ""  # The name by which `--tool` allows it, if not its own.
    changes_files: ClassVar[bool] = False
    alone: ClassVar[bool] = False  # No other call may run beside it.
    repeatable: ClassVar[bool] = False  # Running it again after a crash repeats no effect.

    @property
    def text(self) -> str:
        """For the transcript, and for rules on `command`."""
        return " ".join(str(value) for value in msgspec.structs.astuple(self)[:1])


class Shell(Tool):
    """Run a command with `sh -c` in your folder, and get its exit code and output. Each call starts
    afresh, with no stdin. Use it to search, build and test. Of long output you get both ends, and
    the name of a file that holds it all."""

    name, changes_files = "shell", True
    command: str
    timeout_seconds: Seconds = SHELL_SECONDS_DEFAULT


class Read(Tool):
    """Read a text file, with line numbers. For a large one, give a range of lines."""

    name, repeatable = "read", True
    path: str
    first_line: Annotated[int, Meta(ge=1)] = 1
    line_count: Annotated[int, Meta(ge=1, le=100_000)] = 400


class Edit(Tool):
    """Replace `old`, which must occur in the file exactly once, by `new`. Leave out `old` to write
    the whole file, making its folders if need be. Read a file before you change it."""

    name, changes_files, alone = "edit", True, True
    path: str
    new: str
    old: str = ""


class Job(Struct, forbid_unknown_fields=True):
    """Give either `prompt`, for a sub-agent, or `command`, for `sh -c`."""

    name: Text = ""
    prompt: str = ""
    command: str = ""
    on: Annotated[Text, Meta(description="A node's name. Usually leave it out.")] = ""
    where: Annotated[Labels, Meta(description="Labels that the node must have.")] = {}
    gpus: Annotated[int, Meta(ge=0, le=64)] = 0
    tools: Annotated[list[Text] | None, Meta(description="Fewer than you have.")] = None
    timeout_seconds: Seconds | None = None


class Delegate(Tool):
    """Start several sub-agents or commands at once, on any machines, and wait for them all. Each
    gets a copy of your files as they are now. You get each one's answer or output, and, if it
    changed files, the id of a patch for `apply_patch`."""

    name, repeatable = "delegate", True
    jobs: Annotated[list[Job], Meta(min_length=1, max_length=JOBS_MAX)]

    @property
    def text(self) -> str:
        return "; ".join(job.name or job.command or job.prompt for job in self.jobs)


class RunWorkflow(Tool):
    """Run a Python script that starts commands and sub-agents on any machines, and get what it
    prints, the value of its last line, and a patch if it applied any. Prefer it to `delegate` for
    more than about ten jobs, or when later jobs follow mechanically from earlier results: those
    results then stay out of your context. Each job gets a copy of the workflow's files, which start
    as yours. The script is type-checked first, and nothing starts if that fails.

    Use `await` at the top level, and `asyncio.gather(*calls)` to run calls at once. It is a subset
    of Python, with json, re, math, itertools, collections and dataclasses, but no files, clock,
    `map`, `yield`, `del`, `match`, TaskGroup, `return_exceptions` or subclasses of Exception. Quote
    what you put into a command, or pass it as `stdin`. These names are defined already:
    """

    name, repeatable = "run_workflow", True
    script: Annotated[str, Meta(min_length=1)]


class ApplyPatch(Tool):
    """Apply a patch that a job gave you: wholly, or, if it conflicts with your files, not at all.
    You are then told where, and can read the patch and make its changes by hand."""

    name, family, changes_files, alone = "apply_patch", "edit", True, True
    patch: Annotated[str, Meta(pattern=r"^[0-9-]{1,40}$")]


class Peers(Tool):
    """List the machines, with their state, free slots and labels. You need this only to place work
    on particular ones."""

    name, repeatable = "peers", True


class Say(Tool):
    """Post a short message on a topic, for every task of this run that listens there, now or later.
    Use it for a finding that would change what agents working beside you do."""

    name = "say"
    topic: Text
    message: str


class Listen(Tool):
    """Wait for the next message on a topic that you have not yet heard."""

    name = "listen"
    topic: Text
    timeout_seconds: Seconds = 60


class Checkpoint(Tool):
    """Record your files as they are, before a change that you may want to undo. Gives an id."""

    name, alone = "checkpoint", True
    why: Annotated[str, Meta(min_length=1, max_length=1000)]


class Undo(Tool):
    """Put your files back as they were at a checkpoint. Gives a checkpoint that reverses this."""

    name, changes_files, alone = "undo", True, True
    checkpoint: Annotated[str, Meta(pattern=r"^[0-9a-f]{4,24}$")]


TOOLS: list[type[Tool]] = [
    *(Shell, Read, Edit, Delegate, RunWorkflow, ApplyPatch),
    *(Peers, Say, Listen, Checkpoint, Undo),
]


def allowed(names: list[str] | None) -> dict[str, type[Tool]]:
    tools = {t.name: t for t in TOOLS if names is None or (t.family or t.name) in names}
    if not {Delegate.name, RunWorkflow.name} & set(tools):
        tools.pop(ApplyPatch.name, None)
    return tools


@cache
def definition(tool: type[Tool]) -> dict[str, Any]:
    schemas = msgspec.json.schema_components([tool])[1]
    schema = _inlined(schemas[tool.__name__], schemas)
    description = inspect.cleandoc(schema.pop("description"))
    description += f"\n\n{STUBS}" * (tool is RunWorkflow)
    return {"name": tool.name, "description": description, "input_schema": schema}


def _inlined(schema: Any, schemas: dict[str, Any]) -> Any:
    """Not every server follows a `$ref`."""
    if isinstance(schema, list):
        return [_inlined(item, schemas) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    return {key: _inlined(value, schemas) for key, value in schema.items() if key != "title"}


def parse(tools: dict[str, type[Tool]], name: str, arguments: object) -> Tool:
    if name not in tools:
        raise ToolError(f"You have no tool called {name!r}. You have: {', '.join(tools)}.")
    try:
        call = msgspec.convert(arguments, tools[name])
        if b"\\u0000" in msgspec.json.encode(call).replace(b"\\\\", b"") and name != Edit.name:
            raise ValueError("it holds a NUL character")
    except (msgspec.ValidationError, ValueError) as error:
        raise ToolError(f"The input is not valid: {error}") from None
    return call
