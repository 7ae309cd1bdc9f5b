"""Running one reply's tool calls, each at most once across crashes.

A call that has effects is noted before it starts, and its result is recorded with the folder as it
then is. A replay takes the results, and puts the folder back before anything runs for real.
"""

from itertools import groupby
from typing import Any

import trio

from byway.agents import prompts, tools
from byway.agents.actions import Actions, Result
from byway.agents.folder import Folder
from byway.agents.node import Node
from byway.agents.stops import ToolError
from byway.agents.transcript import Transcript
from byway.protocol.cells import AGENT_RESULT
from byway.protocol.errors import BywayError
from byway.protocol.masking import Mask
from byway.protocol.tasks import NO_DATA, Data

CALLS_MAX = 64  # In one reply. Further ones fail.
COMMANDS_AT_ONCE_MAX = 8

Block = dict[str, Any]


class Toolbox:
    def __init__(
        self, node: Node, folder: Folder, transcript: Transcript, masks: list[bytes]
    ) -> None:
        self.tools = tools.allowed(node.brief.task.spec.tools)
        self._node = node
        self._folder = folder
        self._transcript = transcript
        self._masks = masks
        self._actions = Actions(node, folder)
        self._commands = trio.Semaphore(COMMANDS_AT_ONCE_MAX)
        self._owed_tree = NO_DATA  # From replayed results, and not yet on disk.
        self._owed_files: dict[str, bytes] = {}
        self._unseen: dict[str, Result] = {}

    async def start(self) -> None:
        if tools.Delegate.name in self.tools or tools.RunWorkflow.name in self.tools:
            await self._folder.start()

    async def restore_folder(self) -> None:
        tree, self._owed_tree = self._owed_tree, NO_DATA
        if tree.blob:
            with trio.CancelScope(shield=True):  # An agent that is stopped still gives its patch.
                await self._folder.recover(tree)

    async def record_seen(self) -> None:
        """A report of a job that did not succeed is recorded only once the model has replied.

        Until then, `resume` goes on with that job.
        """
        while self._unseen:
            name, result = self._unseen.popitem()
            await self._node.remember(AGENT_RESULT + name, result)

    async def _catch_up(self) -> None:
        await self.restore_folder()
        while self._owed_files:
            name, content = self._owed_files.popitem()
            try:
                await self._folder.write(f"$TMPDIR/{name}", content)
            except (ToolError, OSError) as error:  # The model finds out if it looks for the file.
                self._transcript.note(f"$TMPDIR/{name} could not be written: {error}")

    async def run(self, turn: int, blocks: list[Block]) -> list[Result]:
        results: dict[str, Result] = {}
        calls: dict[str, tools.Tool] = {}
        names = [f"{turn}-{number}" for number in range(1, len(blocks) + 1)]
        for name, block in zip(names, blocks, strict=True):
            try:
                if len(calls) >= CALLS_MAX:
                    raise ToolError(f"A reply may have {CALLS_MAX} calls. This one was not run.")
                calls[name] = tools.parse(self.tools, block["name"], block["input"])
            except ToolError as error:
                results[name] = Result(str(error), failed=True)
                self._transcript.note(f"a call of {block['name']} was not run: {error}")
        for _, stage in groupby(calls, lambda name: calls[name].alone and name):
            await self._run_stage({name: calls[name] for name in stage}, results)
        return [results[name] for name in names]

    async def _run_stage(self, calls: dict[str, tools.Tool], results: dict[str, Result]) -> None:
        files = self._folder.tree  # Sub-agents get these, in a replay too.
        for name in list(calls):
            if known := await self._node.recall(AGENT_RESULT + name, Result):
                results[name] = known[0]
                self._owed_files |= known[0].kept
                if known[1].blob:
                    self._owed_tree = self._folder.tree = known[1]
                del calls[name]
        if not calls:
            return
        await self._catch_up()

        async def run(name: str) -> None:
            results[name] = await self._attempt(name, calls[name], files)
            if results[name].unfinished:
                self._unseen[name] = results[name]
            elif not calls[name].changes_files:
                await self._node.remember(AGENT_RESULT + name, results[name])

        async with trio.open_nursery() as others:
            async with trio.open_nursery() as changers:
                for name, call in calls.items():
                    (changers if call.changes_files else others).start_soon(run, name)
            if changed := [name for name, call in calls.items() if call.changes_files]:
                tree = await self._folder.record()
                for name in changed:
                    await self._node.remember(AGENT_RESULT + name, results[name], tree)
        for name in calls:
            self._owed_files |= results[name].kept
        await self._catch_up()

    async def _attempt(self, name: str, call: tools.Tool, files: Data) -> Result:
        self._transcript.call(call.name, call.text)
        try:
            await self._actions.ask_leave(call, name)
            async with self._commands if isinstance(call, tools.Shell) else trio.Lock():
                if not (call.repeatable or await self._node.remember(f"agent/begun/{name}", True)):
                    raise ToolError(prompts.cut_off(self._node.brief))
                result = await self._actions.perform(call, name, files)
        except (ToolError, OSError) as error:
            result = Result(str(error), failed=True)
        except BywayError as error:
            result = Result(error.message, failed=True)
        result.text = self._masked(result.text.encode(errors="replace")).decode(errors="replace")
        for file, content in list(result.kept.items()):
            result.kept[file] = self._masked(content)
            if file.endswith(".patch") and result.kept[file] != content:
                del result.kept[file]  # Masked, it would apply, and write the wrong thing.
                result.text += f"\n\n{file} is withheld, as it holds a secret."
        self._transcript.result(result.text, failed=result.failed)
        return result

    def _masked(self, content: bytes) -> bytes:
        mask = Mask(self._masks)
        return (mask.apply(content) if content else b"") + mask.apply(b"")
