"""The agent's side of its budgets: claim before each call, and settle after it."""

import trio
from msgspec.structs import replace

from byway.agents.node import Node
from byway.agents.stops import Stopped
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
    def __init__(self, node: Node) -> None:
        self._node = node
        self._budgets = node.brief.task.budgets
        self._claims = 0
        self.used = Usage()  # By this task.

    async def claim(self, claim: Claim) -> tuple[str, int]:
        """The claim's key, and the length of reply that every budget has room for."""
        pause = WAIT_SECONDS_FIRST
        while True:
            self._claims += 1
            key, narrowed = f"{self._node.brief.attempt}/{self._claims}", claim
            for level in reversed(range(len(self._budgets))):
                allow = await self._node.ask(Meter(new_nonce(), level, key, narrowed), Allow)
                if not allow.output_tokens:
                    await self._tell(key, Usage(), above=level + 1)
                    break
                narrowed = replace(claim, most=allow.output_tokens)
            else:
                return key, narrowed.most
            if not allow.later:
                raise self.exhausted(self._budgets[level])
            await trio.sleep(pause)
            pause = min(2 * pause, WAIT_SECONDS_MAX)

    async def settle(self, key: str, usage: Usage) -> None:
        """Safe to repeat."""
        self.used += usage
        await self._tell(key, usage)

    async def _tell(self, key: str, usage: Usage, above: int = 0) -> None:
        for level in range(above, len(self._budgets)):
            await self._node.ask(Meter(new_nonce(), level, key, usage=usage), Allow)

    async def total(self) -> Usage | None:
        """Of this task and all below it, if it bears a budget of its own."""
        if not self._budgets or self._budgets[-1].task != self._node.brief.task.id:
            return None
        return (await self._node.ask(Meter(new_nonce(), len(self._budgets) - 1, ""), Allow)).spent

    def exhausted(self, budget: Budget | None = None) -> Stopped:
        budget = budget or self._budgets[-1]
        return Stopped(
            f"task {short(budget.task)} has reached its limit of {describe(budget)}",
            "`byway resume` goes on from here with as much again; "
            "or raise --max-total-tokens or --max-cost",
        )
