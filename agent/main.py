"""An agent's process, from its Brief to its answer on stdout."""

import json
import os
import signal
import time
import traceback
from contextlib import suppress

import trio

from byway.agents.folder import Folder
from byway.agents.loop import Conversation
from byway.agents.node import Node
from byway.agents.purse import Purse, describe
from byway.agents.stops import Stopped, ToolError, first_of
from byway.agents.toolbox import Toolbox
from byway.agents.transcript import Transcript
from byway.agents.workflow import Workflow
from byway.protocol.agents import Ending, Usage
from byway.protocol.briefs import Brief
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.masking import Mask
from byway.protocol.text import clip

INPUT_BYTES_MAX = 4 << 20
FULL_DISK_RETRY_SECONDS = 0.25
PARTING_SECONDS_MAX = 3.0  # After a TERM, for nodes that keep its budgets to answer.

_decode_brief = Decoder[Brief](Brief)


def main(raw: bytes, env: dict[bytes, bytes], stdin: bytes | str, masks: list[bytes]) -> int:
    brief = _decode_brief(raw)
    os.environb[b"PATH"] = brief.path
    job = Job(brief, env, stdin, masks)
    ending = trio.run(job.run)
    mask = Mask(masks)  # A server's complaint may quote the key.
    reason = ending.reason.encode(errors="replace")
    ending.reason = (reason and mask.apply(reason) + mask.apply(b"")).decode(errors="replace")
    while True:
        try:
            with open(brief.ending, "wb") as file:
                file.write(encode(ending))
            break
        except OSError:
            time.sleep(FULL_DISK_RETRY_SECONDS)
    if job.terminated:  # Only its worker knows if this is its end, or a reboot that it outlives.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    return int(bool(ending.reason))


class Job:
    def __init__(
        self, brief: Brief, env: dict[bytes, bytes], stdin: bytes | str, masks: list[bytes]
    ) -> None:
        self._brief = brief
        self._stdin = stdin
        self._transcript = Transcript()
        self._node = Node(brief, self._transcript.note)
        self._purse = Purse(self._node, self._transcript)
        self._folder = Folder(self._node, env)
        self._masks = masks
        self._total: Usage | None = None
        self.terminated = False

    async def run(self) -> Ending:
        ending = Ending()
        with trio.open_signal_receiver(signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:

                async def work() -> None:
                    await self._work(ending)
                    nursery.cancel_scope.cancel()

                nursery.start_soon(work)
                async for _ in signals:
                    self.terminated = True
                    nursery.cancel_scope.cancel()
        with trio.move_on_after(PARTING_SECONDS_MAX), suppress(BywayError):
            await self._purse.forfeit()
        ending.usage = self._purse.used if self._brief.model else None
        parts = [f"used {ending.usage}"] if ending.usage else []
        if self._total and self._total.tokens > self._purse.used.tokens:
            parts.append(f"with all below it, {self._total}")
        if parts:
            self._transcript.note("; ".join(parts))
        return ending

    async def _work(self, ending: Ending) -> None:
        self._introduce()
        try:
            await (self._converse() if self._brief.model else self._run_workflow())
        except Exception as group:  # noqa: BLE001 - it still owes its partial answer and its claim
            error = first_of(group)
            ending.reason, ending.hint = str(error), getattr(error, "hint", "")
            if not isinstance(error, BywayError | ToolError | OSError):
                traceback.print_exception(error)
                ending.reason = f"Byway has a fault: {clip(repr(error), 200)}"
                ending.hint = "please report it, with the end of `byway logs`"
        with suppress(BywayError):
            self._total = await self._purse.total()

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
            await toolbox.restore_folder()  # A replay that ran nothing still owes its patch.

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
        return "\n\n".join(parts)


def _print(answer: str) -> None:
    _write(answer.rstrip() + "\n" * bool(answer.strip()))


def _write(text: str) -> None:
    data = text.encode(errors="replace")
    while data:
        data = data[os.write(1, data) :]
