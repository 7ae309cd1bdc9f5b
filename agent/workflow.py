"""Running a workflow: each call of its script becomes a child, and each child's end an answer.

A child's key is made from what was asked, so a replay finds it again. The order in which children
ended is kept in cells, so a replay also takes the same turns.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import pydantic_monty as monty
import trio
from msgspec import Meta, Struct
from msgspec.structs import replace

from byway.agents import script, tools
from byway.agents.children import Children, Ended
from byway.agents.folder import Folder
from byway.agents.node import Node
from byway.agents.stops import Stopped, ToolError
from byway.agents.transcript import Transcript
from byway.protocol import limits
from byway.protocol.codec import encode
from byway.protocol.tasks import Data, Labels, Spec, Text

OPEN_CALLS_MAX = 10_000
ERROR_CHARS_MAX = 2000  # Of a command's stderr.
NO_WAY_OUT = "a workflow has no files, clock or sleep of its own; use command()"


class Request(Struct, forbid_unknown_fields=True):
    """The arguments of `command`, `agent` or `workflow`. Types can be got round with `Any`."""

    text: Annotated[str, Meta(min_length=1)]
    stdin: str = ""
    name: Text = ""
    on: Text = ""
    where: Labels = {}
    gpus: Annotated[int, Meta(ge=0, le=limits.GPUS_MAX)] = 0
    retries: Annotated[int, Meta(ge=0, le=limits.RETRIES_MAX)] = 0
    timeout_seconds: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    schema: dict[str, Any] | None = None
    tools: list[Text] | None = None
    model: Text = ""


class Workflow:
    def __init__(self, node: Node, folder: Folder, transcript: Transcript) -> None:
        self._node = node
        self._folder = folder
        self._transcript = transcript
        self._children = Children(node)
        self._tools = tools.allowed(node.brief.task.spec.tools)
        self._history = hashlib.sha256()  # Of all that the script has asked and been given.
        self._asked = Counter[str]()
        self._open = 0
        self._answers: dict[int, dict[str, Any]] = {}  # By call, until the script takes them.
        self._answered = trio.Event()
        self._patches: dict[str, Ended] = {}

    async def run(self, text: str, stdin: str, show: Callable[[str, str], None]) -> object:
        """The value of the script's last line."""
        await self._folder.start()
        with script.starter(text, stdin, show) as start:
            snapshot = await script.step(start)
            async with trio.open_nursery() as nursery:
                while not isinstance(snapshot, monty.MontyComplete):
                    snapshot = await self._serve(snapshot, nursery)
                nursery.cancel_scope.cancel()  # What it did not wait for ends with its task.
        return snapshot.output

    async def _serve(self, snapshot: script.Snapshot, nursery: trio.Nursery) -> script.Snapshot:
        if isinstance(snapshot, monty.FutureSnapshot):
            calls = await self._next_to_end(snapshot.pending_call_ids)
            answers = {call: {"return_value": self._answers.pop(call)} for call in calls}
            return await script.step(snapshot.resume, answers)
        if isinstance(snapshot, monty.NameLookupSnapshot):
            if function := _EXITS.get(snapshot.variable_name):  # It is passed around as a value.
                return await script.step(snapshot.resume, value=function)
            return await script.step(snapshot.resume)
        assert isinstance(snapshot, monty.FunctionSnapshot)
        try:
            answer = await self._call(snapshot, nursery)
        except (ToolError, msgspec.ValidationError, TypeError, ValueError) as error:
            answer = {"exception": ValueError(str(error))}
        return await script.step(snapshot.resume, answer)

    async def _call(self, call: monty.FunctionSnapshot, nursery: trio.Nursery) -> dict[str, Any]:
        name, options = call.function_name, dict(call.kwargs)
        if call.is_os_function or name not in _EXITS:
            return {"exception": RuntimeError(f"{name} is not available: {NO_WAY_OUT}")}
        given = [options.pop(key) for key in ("script", "prompt", "patch") if key in options]
        [first] = [*call.args, *given]
        if name == "apply_patch":
            await self._apply(str(first))
            return {"return_value": None}
        if self._open >= OPEN_CALLS_MAX:
            raise Stopped(f"it has {OPEN_CALLS_MAX:,} calls open", "start them a part at a time")
        request = msgspec.convert(options | {"text": first}, Request)
        spec, files = self._spec_of(name, request), self._folder.tree
        digest = hashlib.sha256(encode((spec, request.stdin, files.blob))).hexdigest()[:24]
        self._asked[digest] += 1
        spec.key = f"call/{digest}/{self._asked[digest]}"
        self._history.update(spec.key.encode())
        self._open += 1
        nursery.start_soon(self._delegate, call.call_id, spec, request.stdin, files)
        return {"future": ...}

    def _spec_of(self, kind: str, request: Request) -> Spec:
        if kind == "agent":
            schema = "" if request.schema is None else json.dumps(request.schema)
            spec = self._children.agent(request.text, request.tools, schema, request.model)
        elif kind == "workflow":
            spec = self._children.workflow(request.text)
        else:
            spec = self._children.command(request.text)
        spec = replace(spec, on=request.on, where=request.where, gpus=request.gpus, patch=True)
        name = request.name or request.text.strip().partition("\n")[0][:100]
        return replace(spec, name=name, retries=request.retries, timeout=request.timeout_seconds)

    async def _delegate(self, call: int, spec: Spec, stdin: str, files: Data) -> None:
        spec.stdin = await self._node.store(stdin.encode(errors="replace"))
        ended = await self._children.run(spec, files)
        self._transcript.call(spec.kind, f"{spec.name} {ended.fate}")
        patch = spec.key if await self._children.changed_files(ended) else ""
        if patch:
            self._patches[patch] = replace(ended, stdout="", stderr="")
        has_value = ended.succeeded and spec.agent and spec.agent.schema
        error = f"{ended.fate}\n{ended.stderr[-ERROR_CHARS_MAX:]}".strip()
        self._answers[call] = {
            "ok": ended.succeeded,
            "output": ended.stdout,
            "value": json.loads(ended.stdout) if has_value else None,
            "error": "" if ended.succeeded else error,
            "patch": patch,
            "node": ended.node,
        }
        self._open -= 1
        self._answered.set()

    async def _next_to_end(self, pending: list[int]) -> list[int]:
        self._history.update(encode(sorted(pending)))  # A resumed script may number them anew.
        key = f"workflow/order/{self._history.hexdigest()[:32]}"
        if known := await self._node.recall(key, list[int]):
            calls = known[0]
            await self._until(lambda: all(call in self._answers for call in calls))
        else:
            await self._until(lambda: any(call in self._answers for call in pending))
            calls = sorted(call for call in pending if call in self._answers)
            await self._node.remember(key, calls)
        self._history.update(encode(calls))
        return calls

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._answered = trio.Event()
            await self._answered.wait()

    async def _apply(self, patch: str) -> None:
        if not patch:
            return
        if tools.Edit.name not in self._tools:
            raise ToolError("applying a patch needs the tool edit")
        if patch not in self._patches:
            raise ToolError(f"there is no patch {patch!r}")
        changes = self._patches[patch].outcome.changes
        self._history.update(f"apply {changes.blob}".encode())
        key = f"workflow/applied/{self._history.hexdigest()[:32]}"
        if known := await self._node.recall(key, bool):
            await self._folder.recover(known[1])
            return
        try:
            content = await self._children.patch(self._patches[patch])
        except ToolError as error:  # The script would take a ValueError for a conflict.
            raise Stopped(f"a task changed files, but {error}") from None
        if not content:
            return
        await self._folder.write("$TMPDIR/0.patch", content)
        await self._folder.apply_patch(tools.ApplyPatch("0"))
        await self._node.remember(key, True, await self._folder.record())


def _named(name: str) -> Callable[[], None]:
    """Monty knows a function of ours by its name alone."""

    def function() -> None:
        raise AssertionError("only its name is used")

    function.__name__ = function.__qualname__ = name
    return function


_EXITS = {name: _named(name) for name in ("command", "agent", "workflow", "apply_patch")}
