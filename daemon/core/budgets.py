"""The account of a limit on tokens or cost, at the node where that was set.

An agent claims what a call may use before it makes it, and then says what it did use. A claim that
is never settled may have been billed, so in time it counts as spent.
"""

from byway.daemon.core.context import Context
from byway.daemon.core.post import Post
from byway.daemon.core.rows import Ledger, Reservation
from byway.protocol.agents import Budget, Claim, Usage
from byway.protocol.messages import Allow, Spend

CLAIM_SECONDS = 1800.0  # Longer than any call may take.


class Budgets:
    def __init__(self, context: Context, post: Post) -> None:
        self._context = context
        self._post = post

    def on_spend(self, node: str, spend: Spend) -> None:
        now, ledgers = self._context.now, self._context.tables.ledgers
        ledger, key = ledgers.get(spend.budget.task) or Ledger(), f"{spend.task}/{spend.key}"
        for other, held in list(ledger.open.items()):
            superseded = held.task == spend.task and held.attempt < spend.attempt and spend.claim
            if superseded or held.at + CLAIM_SECONDS < now:
                ledger.spent += ledger.open.pop(other).usage
        was_open = ledger.open.pop(key, None)
        allow = Allow(run=spend.run, task=spend.task, nonce=spend.nonce)
        if was_open and not spend.claim:
            ledger.spent += spend.usage or was_open.usage
        elif claim := spend.claim:
            held_now = sum((held.usage for held in ledger.open.values()), ledger.spent)
            room = _room(spend.budget, held_now, claim)
            # A reply that is cut off ends its agent, so none is shortened for what is only held.
            allow.later = room < _room(spend.budget, ledger.spent, claim)
            if room and not allow.later:
                ledger.open[key] = Reservation(spend.task, spend.attempt, claim.at(room), now)
                allow.output_tokens = room
        allow.spent = ledger.spent
        ledgers.put(spend.budget.task, ledger, run=spend.run)
        self._post.send(node, allow)


def _room(budget: Budget, used: Usage, claim: Claim) -> int:
    """The longest reply that fits, or 0."""
    room = float(claim.most)
    if budget.tokens is not None:
        room = min(room, budget.tokens - used.tokens - claim.input_tokens)
    if budget.cost is not None:
        left = budget.cost - (used.cost or 0.0) - claim.input_tokens * claim.input_price
        if left < 0:
            return 0
        room = min(room, left / claim.output_price) if claim.output_price else room
    return int(room) if room >= claim.least else 0
