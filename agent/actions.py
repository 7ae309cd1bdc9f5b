"""What each tool does."""

import time
from itertools import islice

import trio
from msgspec import Struct
from msgspec.structs import replace

from byway.agents import script, tools
from byway.agents.children import Children, Ended
from byway.agents.folder import Folder
from byway.agents.node import Node
from byway.agents.stops import ToolError
from byway.client import bus
from byway.protocol.cells import AGENT_JOB
from byway.protocol.facts import facts_of
from byway.protocol.ids import short
from byway.protocol.limits import COMMAND_BYTES_MAX
from byway.protocol.operating import Peers, Roster
from byway.protocol.policy import decide
from byway.protocol.requests import Setting, Whereabouts
from byway.protocol.tasks import Data, Spec

RESULT_CHARS_MAX = 16_000  # Of a longer text the model gets both ends, and a file with the whole.


class Result(Struct):
    text: str
    failed: bool = False
    kept: dict[str, bytes] = {}  # Files for $TMPDIR, which a replay writes again.
    delegated: bool = False
    unfinished: bool = False  # One of its jobs did not succeed.


def clipped(text: str, name: str, kept: dict[str, bytes], chars_max: int) -> str:
    if len(text) <= chars_max:
        return text
    kept[f"{name}.txt"], half = text.encode(errors="replace"), chars_max // 2
    gap = f"[{len(text) - 2 * half:,} characters are left out. All is in $TMPDIR/{name}.txt]"
    return f"{text[:half]}\n{gap}\n{text[-half:]}"


class Actions:
    def __init__(self, node: Node, folder: Folder) -> None:
        self._node = node
        self._folder = folder
        self._children = Children(node)
        model = node.brief.model
        self._chars_max = min(RESULT_CHARS_MAX, model.context // 4) if model else RESULT_CHARS_MAX

    async def ask_leave(self, call: tools.Tool, name: str) -> None:
        """If any rule is about this call, a task that stands for it goes through the policy."""
        brief = self._node.brief
        text = call.text.encode(errors="replace")[: COMMAND_BYTES_MAX // 2] or call.name.encode()
        spec = Spec(
            [text], tool=call.name, name=brief.task.name, on=brief.node, key=f"leave/{name}"
        )
        policies = (await self._node.ask(Whereabouts(), Setting)).policies
        if decide(policies, facts_of(replace(brief.task, spec=spec))):
            ended = await self._children.run(spec)
            if not ended.succeeded:
                raise ToolError(f"This call was not allowed: {ended.outcome.reason}")

    async def perform(self, call: tools.Tool, name: str, files: Data) -> Result:
        if isinstance(call, tools.Delegate):
            return await self._delegate(call, name, files)
        if isinstance(call, tools.RunWorkflow):
            return await self._run_workflow(call, name, files)
        result = Result("")
        result.text = clipped(await self._text(call), name, result.kept, self._chars_max)
        return result

    async def _text(self, call: tools.Tool) -> str:
        folder = self._folder
        match call:
            case tools.Shell():
                return await folder.shell(call)
            case tools.Read():
                return await folder.read(call)
            case tools.Edit():
                return await folder.edit(call)
            case tools.ApplyPatch():
                return await folder.apply_patch(call)
            case tools.Checkpoint():
                return f"Recorded as {await folder.checkpoint(call.why)}."
            case tools.Undo():
                return await folder.undo(call)
            case tools.Peers():
                return await self._peers()
            case tools.Say():
                text = call.message.encode()
                await self._node.use(lambda session: bus.say(session, call.topic, text, None, None))
                return "Said."
            case tools.Listen():
                return await self._listen(call)
        raise AssertionError(f"the tool {call.name} does nothing")

    async def _peers(self) -> str:
        return "\n".join(
            f"{peer.name}: {peer.state}, {peer.free} of {peer.slots} slots free, {peer.gpus} GPUs, "
            f"models {peer.models}, labels {peer.labels}{', you are here' * peer.self}"
            for peer in (await self._node.ask(Peers(), Roster)).peers
        )

    async def _listen(self, call: tools.Listen) -> str:
        due = time.monotonic() + call.timeout_seconds
        heard = await self._node.use(
            lambda session: list(islice(bus.listen(session, call.topic, due, None), 1))
        )
        for speech in heard:
            sender = short(speech.get("sender", "")) or "outside the run"
            return f"From {sender}: {speech['text'].decode(errors='replace')}"
        return "Nothing was said in that time."

    async def _delegate(self, call: tools.Delegate, name: str, files: Data) -> Result:
        specs = [self._spec_of(job) for job in call.jobs]
        result, reports = Result("", failed=True, delegated=True), [""] * len(specs)
        chars_max = max(self._chars_max // 8, 2 * self._chars_max // len(specs))

        async def run(index: int, job: tools.Job) -> None:
            report = await self._run(specs[index], f"{name}-{index + 1}", files, result, chars_max)
            reports[index] = f"## Job {index + 1}{f' ({job.name})' * bool(job.name)} {report}"

        async with trio.open_nursery() as nursery:
            for index, job in enumerate(call.jobs):
                nursery.start_soon(run, index, job)
        result.text = "\n\n".join(reports)
        return result

    def _spec_of(self, job: tools.Job) -> Spec:
        if bool(job.prompt) == bool(job.command):
            raise ToolError("Each job needs either a prompt or a command. None was started.")
        if job.prompt:
            spec = self._children.agent(job.prompt, job.tools)
        else:
            spec = self._children.command(job.command)
        placed = replace(spec, on=job.on, where=job.where, gpus=job.gpus)
        name = job.name or (job.prompt or job.command)[:100]
        return replace(placed, name=name, timeout=job.timeout_seconds)

    async def _run_workflow(self, call: tools.RunWorkflow, name: str, files: Data) -> Result:
        await script.check(call.script)
        spec = replace(self._children.workflow(call.script), name="workflow")
        result = Result("", failed=True, delegated=True)
        result.text = f"The workflow {await self._run(spec, name, files, result, self._chars_max)}"
        return result

    async def _run(self, spec: Spec, key: str, files: Data, result: Result, chars_max: int) -> str:
        """One child's report. What goes with that is added to `result`."""
        ended = await self._children.run(replace(spec, key=AGENT_JOB + key, patch=True), files)
        result.failed &= not ended.succeeded
        result.unfinished |= not ended.succeeded
        said = clipped((ended.stdout + ended.stderr).strip(), key, result.kept, chars_max)
        return f"{ended.fate}\n{said}{await self._patch(ended, key, result)}"

    async def _patch(self, ended: Ended, key: str, result: Result) -> str:
        try:
            patch = await self._children.patch(ended)
        except ToolError as error:
            return f"\nIt changed files, but {error}."
        if not patch:
            return ""
        result.kept[f"{key}.patch"] = patch
        count = patch.count(b"\ndiff --git ") + 1
        return f"\nIt changed {count} file(s). The patch is {key}, in $TMPDIR/{key}.patch"
