"""The conversation: ask the model, run its tools, and again, until it answers.

Each good reply is a cell, so a replay builds the same history without asking. A bad one is not
kept, and so `resume` asks again.
"""

import json
from typing import Any

from byway.agents import prompts, tools
from byway.agents.answers import Misfit, Schema
from byway.agents.model import BYTES_PER_TOKEN, Message, Oracle, Reply, TooLong
from byway.agents.node import Node
from byway.agents.purse import Purse
from byway.agents.stops import Stopped
from byway.agents.toolbox import Toolbox
from byway.agents.transcript import Transcript

TURNS_MAX = 500
FRUITLESS_TURNS_MAX = 5  # In a row, in which every call failed.
MISFITS_MAX = 3
COMPACT_AT = 0.75  # Of the model's context.
SUMMARY_RESULT_CHARS = 500  # Of each tool result, if the history is too long even to summarise.

FINISHING = ("end_turn", "stop_sequence")
GOING_ON = ("tool_use", "pause_turn", "compaction")
BAD_ENDS = {
    "max_tokens": "the model's reply was cut off at its max_output",
    "refusal": "the model refused",
    "model_context_window_exceeded": "the model ran out of context in the middle of a reply",
    "schema_enforcement_failed": "the model's server could not hold its reply to a schema",
}


class Conversation:
    def __init__(
        self, node: Node, prompt: str, toolbox: Toolbox, purse: Purse, transcript: Transcript
    ) -> None:
        agent = node.brief.task.spec.agent
        self._node = node
        self._prompt = prompt
        self._toolbox = toolbox
        self._purse = purse
        self._transcript = transcript
        self._oracle = Oracle(node.brief, purse, transcript)
        self._schema = Schema(agent.schema) if agent and agent.schema else None
        self._system = prompts.system_prompt(node.brief, list(toolbox.tools))
        self._tools = [tools.definition(tool) for tool in toolbox.tools.values()]
        self._history: list[Message] = [_from_user(prompt)]
        self._counted = (0, 0)  # How many messages the server has counted, and their tokens.
        self._replaying = True
        self._misfits = self._fruitless = 0
        self.said = ""  # The latest words, and the sub-agents' since: all there is if it stops.

    async def run(self) -> str:
        for turn in range(1, TURNS_MAX + 1):
            reply = await self._reply(turn)
            if reply.summary:
                notes = prompts.AFTER_SUMMARY.format(notes=reply.text)
                self._history, self._counted = [_from_user(f"{self._prompt}\n\n{notes}")], (0, 0)
                continue
            self.said = reply.text or self.said
            # A server may give a blank text, but takes none back.
            if blocks := [block for block in reply.blocks if block.get("text", "-").strip()]:
                self._history.append({"role": "assistant", "content": blocks})
            self._counted = (len(self._history), reply.usage.tokens)
            if reply.stop_reason == "tool_use":
                await self._use_tools(turn, [b for b in blocks if b["type"] == "tool_use"])
            elif reply.stop_reason in FINISHING and (answer := self._accept(reply.text)):
                if not (why := await self._rejection(turn)):
                    return answer
                self._history.append(_from_user(prompts.REJECTED.format(why=why)))
        raise Stopped(f"it has not answered after {TURNS_MAX} turns", "give it a smaller job")

    async def _reply(self, turn: int) -> Reply:
        key = f"agent/reply/{turn}"
        if self._replaying and (known := await self._node.recall(key, Reply)):
            await self._purse.settle(known[0].claim, known[0].usage)
            return known[0]
        if self._replaying and turn > 1:
            self._transcript.note(f"replayed {turn - 1} turns from the record")
        self._replaying = False
        reply = await self._ask()
        calls = any(block["type"] == "tool_use" for block in reply.blocks)
        whole = reply.stop_reason in FINISHING + GOING_ON
        if whole and (reply.summary or calls == (reply.stop_reason == "tool_use")):
            await self._toolbox.record_seen()
            await self._node.remember(key, reply)
            await self._purse.settle(reply.claim, reply.usage)
            return reply
        await self._purse.settle(reply.claim, reply.usage)
        self.said = reply.text or self.said
        if reply.stop_reason == "max_tokens" and reply.shortened:
            raise self._purse.exhausted()
        unknown = f"the model stopped with {reply.stop_reason!r}{' amid tool calls' * calls}"
        raise Stopped(BAD_ENDS.get(reply.stop_reason, unknown), "`byway resume` asks it again")

    async def _rejection(self, turn: int) -> str:
        """What a policy's checker said against the answer of this turn, in an earlier attempt."""
        key = f"agent/rejected/{turn}"
        if not self._replaying:
            return ""
        if known := await self._node.recall(key, str):
            return known[0]
        why = self._node.brief.task.spec.env.get("BYWAY_REJECTED", b"").decode(errors="replace")
        if why:
            await self._node.remember(key, why)
        return why

    async def _ask(self) -> Reply:
        can_compact = len(self._history) > 2
        if not (can_compact and self._size() > COMPACT_AT * self._oracle.model.context):
            try:
                request = self._request(self._history)
                return await self._oracle.ask(request, self._size(), self._transcript.speak)
            except TooLong:
                if not can_compact:
                    raise
        self._transcript.note("its history is long, and is being replaced by a summary")
        try:
            reply = await self._summarise(self._history)
        except TooLong:
            reply = await self._summarise([_shortened(message) for message in self._history])
        reply.summary = True
        return reply

    async def _summarise(self, history: list[Message]) -> Reply:
        request = self._request([*history, _from_user(prompts.SUMMARISE)])
        if self._tools:
            request["tool_choice"] = {"type": "none"}
        return await self._oracle.ask(request, self._size(), lambda piece: None)

    def _size(self) -> int:
        count, tokens = self._counted
        fresh = self._history[count:] if count else [self._system, self._tools, self._history]
        return tokens + len(json.dumps(fresh, ensure_ascii=False).encode()) // BYTES_PER_TOKEN

    def _request(self, history: list[Message]) -> Message:
        system: Message = {"type": "text", "text": self._system}
        if self._oracle.model.cache:  # Up to the system prompt for all agents; the rest for us.
            mark, last = {"cache_control": {"type": "ephemeral"}}, history[-1]
            system |= mark
            if last["role"] == "user":
                marked = [*last["content"][:-1], last["content"][-1] | mark]
                history = [*history[:-1], {"role": "user", "content": marked}]
        return {"system": [system], "messages": history} | (
            {"tools": self._tools} if self._tools else {}
        )

    async def _use_tools(self, turn: int, calls: list[Message]) -> None:
        results = await self._toolbox.run(turn, calls)
        content = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": result.text or "(empty)"}
            | ({"is_error": True} if result.failed else {})
            for call, result in zip(calls, results, strict=True)
        ]
        self._history.append({"role": "user", "content": content})
        self.said = "\n\n".join([self.said, *(r.text for r in results if r.delegated)]).strip()
        self._fruitless = self._fruitless + 1 if all(result.failed for result in results) else 0
        if self._fruitless >= FRUITLESS_TURNS_MAX and not self._replaying:
            last = results[-1].text.strip().partition("\n")[0]
            raise Stopped(f"all its tool calls failed, {self._fruitless} turns in a row: {last}")

    def _accept(self, answer: str) -> str | None:
        try:
            if not answer.strip():
                raise Misfit("it is empty")
            return self._schema.fit(answer) if self._schema else answer
        except Misfit as misfit:
            self._misfits += 1
            if self._misfits >= MISFITS_MAX and not self._replaying:
                raise Stopped(f"its answer would not do, {self._misfits} times: {misfit}") from None
            self._transcript.note(f"the answer will not do: {misfit}")
            again = prompts.BAD_ANSWER.format(problem=misfit) if self._schema else prompts.NO_ANSWER
            self._history.append(_from_user(again))
            return None


def _from_user(text: str) -> Message:
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def _shortened(message: Message) -> Message:
    def short(block: dict[str, Any]) -> dict[str, Any]:
        is_result = block["type"] == "tool_result"
        return block | {"content": block["content"][:SUMMARY_RESULT_CHARS]} if is_result else block

    return message | {"content": [short(block) for block in message["content"]]}
