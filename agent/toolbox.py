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

    async def start(self) -> None:
        if tools.Delegate.name in self.tools or tools.RunWorkflow.name in self.tools:
            await self._folder.start()

    async def catch_up(self) -> None:
        tree, self._owed_tree = self._owed_tree, NO_DATA
        if tree.blob:
            await self._folder.recover(tree)
        while self._owed_files:
            name, content = self._owed_files.popitem()
            await self._folder.write(f"$TMPDIR/{name}", content)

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
            if known := await self._node.recall(f"agent/result/{name}", Result):
                results[name] = known[0]
                self._owed_files |= known[0].kept
                if known[1].blob:
                    self._owed_tree = self._folder.tree = known[1]
                del calls[name]
        if not calls:
            return
        await self.catch_up()

        async def run(name: str) -> None:
            results[name] = await self._attempt(name, calls[name], files)
            if not calls[name].changes_files:
                await self._node.remember(f"agent/result/{name}", results[name])

        async with trio.open_nursery() as others:
            async with trio.open_nursery() as changers:
                for name, call in calls.items():
                    (changers if call.changes_files else others).start_soon(run, name)
            if changed := [name for name, call in calls.items() if call.changes_files]:
                tree = await self._folder.record()
                for name in changed:
                    await self._node.remember(f"agent/result/{name}", results[name], tree)
        for name in calls:
            self._owed_files |= results[name].kept
        await self.catch_up()

    async def _attempt(self, name: str, call: tools.Tool, files: Data) -> Result:
        self._transcript.call(call.name, call.text)
        try:
            await self._actions.ask_leave(call, name)
            async with self._commands if isinstance(call, tools.Shell) else trio.Lock():
                if not (call.repeatable or await self._node.remember(f"agent/begun/{name}", True)):
                    raise ToolError(prompts.CUT_OFF)
                result = await self._actions.perform(call, name, files)
        except ToolError as error:
            result = Result(str(error), failed=True)
        except BywayError as error:
            result = Result(error.message, failed=True)
        result.text = self._masked(result.text.encode(errors="replace")).decode(errors="replace")
        result.kept = {key: self._masked(content) for key, content in result.kept.items()}
        self._transcript.result(result.text, failed=result.failed)
        return result

    def _masked(self, content: bytes) -> bytes:
        mask = Mask(self._masks)
        return (mask.apply(content) if content else b"") + mask.apply(b"")
