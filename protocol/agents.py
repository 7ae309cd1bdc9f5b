"""What makes a task an agent, and how its use of a model is limited and counted."""

from typing import Annotated

from msgspec import Meta

from byway.protocol.codec import Plain
from byway.protocol.data import Count
from byway.protocol.limits import SCHEMA_BYTES_MAX, TEXT_CHARS_MAX

ANY_MODEL = "*"


Name = Annotated[str, Meta(max_length=TEXT_CHARS_MAX)]


class Agent(Plain):
    """Makes a Spec an agent, whose `argv` is its prompt; or a workflow, and then its script."""

    workflow: bool = False
    model: Name = ""
    schema: Annotated[str, Meta(max_length=SCHEMA_BYTES_MAX)] = ""  # As JSON.
    priced: bool = False  # A limit on cost lies above it, so its model must have prices.


class Served(Plain):
    """A model that a node offers."""

    names: list[Name]
    secret: Name = ""  # It is offered only while the node has this.
    priced: bool = False


class Usage(Plain, omit_defaults=False):
    input_tokens: Count = 0  # Cached ones included.
    output_tokens: Count = 0
    cost: float | None = None  # In dollars. None if its model has no prices.

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [usage.cost for usage in (self, other) if usage.cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            round(sum(costs), 9) if costs else None,
        )

    def __str__(self) -> str:
        cost = "" if self.cost is None else f", ${self.cost:.4f}"
        return f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out{cost}"


class Budget(Plain):
    """A limit on what the agents at and below `task` use. `node` keeps the account."""

    task: str
    node: str
    tokens: Count | None = None
    cost: float | None = None

    def covers(self, usage: Usage) -> bool:
        fits_tokens = self.tokens is None or usage.tokens <= self.tokens
        return fits_tokens and (self.cost is None or (usage.cost or 0.0) <= self.cost)


class Claim(Plain):
    """What a call of a model may use. Its reply may be cut to any length down to `least`."""

    input_tokens: Count
    least: Count
    most: Count
    input_price: Annotated[float, Meta(ge=0, le=1e9)] = 0.0  # In dollars for each token.
    output_price: Annotated[float, Meta(ge=0, le=1e9)] = 0.0

    def at(self, output_tokens: int) -> Usage:
        cost = self.input_tokens * self.input_price + output_tokens * self.output_price
        return Usage(self.input_tokens, output_tokens, cost)


class Model(Plain):
    """One entry of `[models]`. Prices are in dollars for a million tokens."""

    id: str
    base_url: str = "https://api.anthropic.com"
    secret: str = ""
    input_price: float | None = None
    output_price: float | None = None
    cache_read_price: float | None = None
    cache_write_price: float | None = None
    context: int = 200_000
    max_output: int = 16_000
    cache: bool = True

    @property
    def priced(self) -> bool:
        return self.input_price is not None and self.output_price is not None


class Ending(Plain):
    """What an agent's process leaves for its daemon."""

    usage: Usage | None = None
    reason: str = ""  # Why it did not succeed.
    hint: str = ""
