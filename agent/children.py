"""Delegating from an agent or a workflow. A child's key makes a replay find it again."""

import os
import shutil
import tempfile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from byway.agents.node import Node, plain
from byway.agents.stops import ToolError
from byway.client.bulk import RemoteBlobs
from byway.client.pipeline import Pipeline
from byway.client.session import Session
from byway.files.patch import write_patch
from byway.files.trees import read_entries
from byway.protocol.agents import Agent
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.limits import TOOL_NAMES
from byway.protocol.queries import End, Failure
from byway.protocol.tasks import Data, Outcome, Spec, State
from byway.protocol.trees import Kind
from byway.protocol.validation import check_spec

READ_BYTES_MAX = 16 << 20  # Of each of a child's streams. The rest is left to `byway logs`.
PATCH_BYTES_MAX = 64 << 20


class Ended(Struct):
    """A child's end, with its output read."""

    id: str
    node: str
    outcome: Outcome
    stdout: str = ""
    stderr: str = ""

    @property
    def succeeded(self) -> bool:
        return self.outcome.state is State.SUCCEEDED

    @property
    def fate(self) -> str:
        outcome, where = self.outcome, f" on {self.node}" if self.node else ""
        cause = outcome.reason or (outcome.exit_code and f"exit code {outcome.exit_code}")
        return f"{outcome.state}{where}{f': {cause}' if cause else ''}"


class Children:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._pipeline: Pipeline | None = None

    @property
    def _model(self) -> str:
        own = self._node.brief.task.spec.agent
        return own.model if own else ""

    def agent(
        self, prompt: str, tools: list[str] | None = None, schema: str = "", model: str = ""
    ) -> Spec:
        if not prompt.strip():
            raise ToolError("An agent needs a prompt.")
        if unknown := [name for name in tools or () if name not in TOOL_NAMES]:
            raise ToolError(f"There is no tool {unknown[0]!r}. Use {', '.join(TOOL_NAMES)}.")
        agent = Agent(model=model or self._model, schema=schema)
        return Spec([prompt.encode(errors="replace")], agent=agent, tools=tools)

    def workflow(self, script: str) -> Spec:
        agent = Agent(workflow=True, model=self._model)
        return Spec([script.encode(errors="replace")], agent=agent)

    def command(self, script: str) -> Spec:
        if (tools := self._node.brief.task.spec.tools) is not None and "shell" not in tools:
            raise ToolError("With no shell among the tools, no command can be delegated either.")
        return Spec([b"sh", b"-c", script.encode(errors="replace")], shell=True)

    async def run(self, spec: Spec, files: Data | None = None) -> Ended:
        """`files` replace those that we were sent."""
        own = self._node.brief.task.spec
        spec = replace(spec, network=own.network, sandbox=own.sandbox)
        if files and files.blob:
            spec = replace(spec, files=[files], sends=True)
        try:  # A request that the daemon cannot read would end all the others on its connection.
            check_spec(msgspec.msgpack.decode(encode(spec), type=Spec))
        except (msgspec.ValidationError, BywayError) as error:
            return Ended("", "", Outcome(State.REFUSED, reason=str(error)))
        self._pipeline = self._pipeline or Pipeline(self._node.session())
        call = self._pipeline.submit({"spec": plain(spec)})
        end = msgspec.convert(await call.ended.arrival(), End | Failure)
        task = (call.located.get() or {}).get("task", "")
        if isinstance(end, Failure):
            return Ended(task, "", Outcome(State.REFUSED, reason=end.message))
        outcome = end.outcome
        # An agent's stderr is its transcript, which its parent is better off without.
        stderr = "" if spec.agent else await self._text(outcome.stderr)
        return Ended(task, end.node, outcome, await self._text(outcome.stdout), stderr)

    async def _text(self, data: Data) -> str:
        if data.size > READ_BYTES_MAX:
            return f"({data.size:,} bytes, which is too much to pass on)"
        return (await self._node.load(data)).decode(errors="replace")

    async def changed_files(self, ended: Ended) -> bool:
        def look(session: Session) -> bool:
            source = RemoteBlobs(session, self._node.brief.task.owner)
            entries = read_entries([ended.outcome.changes], source)
            return any(entry.kind != Kind.FOLDER for entry in entries)

        return bool(ended.outcome.changes.blob) and await self._node.use(look)

    async def patch(self, ended: Ended) -> bytes:
        """Empty if it changed nothing."""

        def make(session: Session) -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                source = RemoteBlobs(session, self._node.brief.task.owner)
                write_patch(ended.outcome.changes, source, path := f"{folder}/patch", folder)
                if os.path.getsize(path) > PATCH_BYTES_MAX:
                    raise ToolError("its patch is too large to pass on")
                with open(path, "rb") as file:
                    return file.read()

        if not await self.changed_files(ended):
            return b""
        if not shutil.which("git"):
            raise ToolError(f"a patch needs git, which {self._node.brief.node_name} does not have")
        try:
            return await self._node.use(make)
        except BywayError as error:
            raise ToolError(f"its patch cannot be made: {error.message}") from None
