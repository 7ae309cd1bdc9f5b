"""The agent's side of its budgets: claim before each call, and settle after it."""

import trio
from msgspec.structs import replace

from byway.agents.node import Node
from byway.agents.stops import Stopped
from byway.agents.transcript import Transcript
from byway.client.session import new_nonce
from byway.protocol.agents import Budget, Claim, Usage
from byway.protocol.ids import short
from byway.protocol.messages import Allow
from byway.protocol.requests import Meter

WAIT_SECONDS_FIRST = 0.1  # For other agents' claims to be settled.
WAIT_SECONDS_MAX = 10.0


def describe(budget: Budget) -> str:
    tokens = [] if budget.tokens is None else [f"{budget.tokens:,} tokens"]
    return " and ".join(tokens + ([] if budget.cost is None else [f"${budget.cost:g}"]))


class Purse:
    def __init__(self, node: Node, transcript: Transcript) -> None:
        self._node = node
        self._transcript = transcript
        self._budgets = node.brief.task.budgets
        self._run = f"{node.brief.task.run}/"  # The start of its claims' keys.
        self._claims = 0
        self._open = ""  # The claim whose call may be under way.
        self._tightest = -1  # The level of the budget that last shortened or refused a claim.
        self.used = Usage()  # By this task, in this run.

    async def claim(self, claim: Claim) -> tuple[str, int]:
        """The claim's key, and the length of reply that every budget has room for."""
        pause = WAIT_SECONDS_FIRST
        while True:
            self._claims += 1
            self._open = key = f"{self._run}{self._node.brief.attempt}/{self._claims}"
            narrowed = claim
            for level in reversed(range(len(self._budgets))):
                allow = await self._node.ask(Meter(new_nonce(), level, key, narrowed), Allow)
                if allow.output_tokens < narrowed.most:
                    self._tightest = level
                if not allow.output_tokens:
                    await self._tell(key, Usage(), above=level + 1)
                    break
                narrowed = replace(claim, most=allow.output_tokens)
            else:
                return key, narrowed.most
            self._open = ""
            if not allow.later:
                raise self.exhausted(claim.at(claim.least))
            if pause == WAIT_SECONDS_FIRST:
                self._transcript.note("waiting: other agents' calls hold the rest of the budget")
            await trio.sleep(pause)
            pause = min(2 * pause, WAIT_SECONDS_MAX)

    async def settle(self, key: str, usage: Usage) -> None:
        """Safe to repeat in a replay. What a resumed run takes over was paid for by the old one."""
        if key.startswith(self._run):
            self.used += usage
            await self._tell(key, usage)
        self._open = ""

    async def forfeit(self) -> None:
        """Count a call that was cut off at its whole claim, so that no agent waits for it."""
        if self._open:
            await self._tell(self._open, None)

    async def _tell(self, key: str, usage: Usage | None, above: int = 0) -> None:
        for level in range(above, len(self._budgets)):
            await self._node.ask(Meter(new_nonce(), level, key, usage=usage), Allow)

    async def total(self) -> Usage | None:
        """Of this task and all below it, if it bears a budget of its own."""
        if not self._budgets or self._budgets[-1].task != self._node.brief.task.id:
            return None
        return (await self._node.ask(Meter(new_nonce(), len(self._budgets) - 1, ""), Allow)).spent

    def exhausted(self, call: Usage | None = None) -> Stopped:
        budget = self._budgets[self._tightest]
        if call and not budget.covers(call):
            return Stopped(
                f"the limit of {describe(budget)} on task {short(budget.task)} is less than "
                f"its next call alone, of about {call.tokens:,} tokens",
                "delegate it afresh, with a higher --max-total-tokens or --max-cost",
            )
        return Stopped(
            f"task {short(budget.task)} has reached its limit of {describe(budget)}",
            "`byway resume` goes on from here, with as much again",
        )
