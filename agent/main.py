"""An agent's process, from its Brief to its answer on stdout."""

import json
import os
import time

import trio

from byway.agents.folder import Folder
from byway.agents.loop import Conversation
from byway.agents.node import Node
from byway.agents.purse import Purse, describe
from byway.agents.stops import Stopped, ToolError
from byway.agents.toolbox import Toolbox
from byway.agents.transcript import Transcript
from byway.agents.workflow import Workflow
from byway.protocol.agents import Ending
from byway.protocol.briefs import Brief
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.masking import Mask

INPUT_BYTES_MAX = 4 << 20
FULL_DISK_RETRY_SECONDS = 0.25

_decode_brief = Decoder[Brief](Brief)


def main(raw: bytes, env: dict[bytes, bytes], stdin: bytes | str, masks: list[bytes]) -> int:
    brief = _decode_brief(raw)
    ending = trio.run(Job(brief, env, stdin, masks).run)
    mask = Mask(masks)  # A server's complaint may quote the key.
    reason = ending.reason.encode(errors="replace")
    ending.reason = (reason and mask.apply(reason) + mask.apply(b"")).decode(errors="replace")
    while True:
        try:
            with open(brief.ending, "wb") as file:
                file.write(encode(ending))
            return int(bool(ending.reason))
        except OSError:
            time.sleep(FULL_DISK_RETRY_SECONDS)


class Job:
    def __init__(
        self, brief: Brief, env: dict[bytes, bytes], stdin: bytes | str, masks: list[bytes]
    ) -> None:
        self._brief = brief
        self._stdin = stdin
        self._transcript = Transcript()
        self._node = Node(brief, self._transcript.note)
        self._purse = Purse(self._node)
        self._folder = Folder(self._node, env)
        self._masks = masks

    async def run(self) -> Ending:
        ending = Ending()
        self._introduce()
        try:
            await (self._converse() if self._brief.model else self._run_workflow())
        except* (BywayError, ToolError) as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            ending.reason, ending.hint = str(error), getattr(error, "hint", "")
        ending.usage = self._purse.used if self._brief.model else None
        parts = [f"used {ending.usage}"] if ending.usage else []
        if (total := await self._purse.total()) and total.tokens > self._purse.used.tokens:
            parts.append(f"with all below it, {total}")
        if parts:
            self._transcript.note("; ".join(parts))
        return ending

    def _introduce(self) -> None:
        brief, task = self._brief, self._brief.task
        limits = [describe(budget) for budget in task.budgets]
        limits += [f"{quota.limit} agents" for quota in task.quotas if quota.agents]
        what = f"{brief.model.id} on" if brief.model else "a workflow on"
        confined = "" if brief.confine else ", with no sandbox"
        shared = ", ".join(limits)
        self._transcript.note(f"{what} {brief.node_name}{confined}; limits for its tree: {shared}")

    async def _converse(self) -> None:
        toolbox = Toolbox(self._node, self._folder, self._transcript, self._masks)
        talk = Conversation(self._node, self._prompt(), toolbox, self._purse, self._transcript)
        try:
            await toolbox.start()
            talk.said = await talk.run()
        finally:
            _print(talk.said)
            await toolbox.catch_up()  # A replay that ran nothing still owes its patch.

    async def _run_workflow(self) -> None:
        text = self._brief.task.spec.argv[0].decode(errors="replace")
        workflow = Workflow(self._node, self._folder, self._transcript)
        value = await workflow.run(text, self._input(), lambda stream, piece: _write(piece))
        try:
            _print("" if value is None else value if isinstance(value, str) else json.dumps(value))
        except (TypeError, ValueError, RecursionError):
            _print(repr(value))

    def _input(self) -> str:
        if self._brief.task.spec.stdin.size > INPUT_BYTES_MAX:
            hint = "give it as a file, with --send"
            raise Stopped(f"its input is over the limit of {INPUT_BYTES_MAX >> 20} MiB", hint)
        if isinstance(content := self._stdin, str):
            with open(content, "rb") as file:
                content = file.read()
        return content.decode(errors="replace")

    def _prompt(self) -> str:
        spec = self._brief.task.spec
        parts = [word.decode(errors="replace") for word in spec.argv]
        if content := self._input():
            parts.append(f"<input>\n{content}\n</input>")
        if rejected := spec.env.get("BYWAY_REJECTED"):
            parts.append(f"An earlier answer was rejected: {rejected.decode(errors='replace')}")
        return "\n\n".join(parts)


def _print(answer: str) -> None:
    _write(answer.rstrip() + "\n" * bool(answer.strip()))


def _write(text: str) -> None:
    data = text.encode(errors="replace")
    while data:
        data = data[os.write(1, data) :]
