"""Rules and expectations, and the one function that says which rules apply to what."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta

from byway.protocol.codec import Plain, encode
from byway.protocol.data import NO_DATA, Data

RULES_MAX = 256  # In one file, and so are its expectations.
POLICY_BYTES_MAX = 64 << 10  # A task carries all the policies above it, so they must be small.
POLICIES_MAX = 16
CHECK_SECONDS_DEFAULT = 600.0

FACTS = ("command", "kind", "name", "user", "from", "secret", "tool")
KINDS = ("command", "function", "agent", "workflow", "tool")
STRICTEST_FIRST = ("deny", "ask", "check", "sandbox", "allow")

Then = Literal["deny", "ask", "check", "sandbox", "allow"]
Facts = Mapping[str, Sequence[str]]  # A task has one name, but may have any number of secrets.


class Rule(Plain):
    then: Then
    globs: dict[str, list[str]] = {}  # By fact. One that starts with `!` makes an exception.
    why: str = ""
    check: list[str] = []
    files: Data = NO_DATA  # The checker's own scripts, if they travel with it.
    timeout: Annotated[float, Meta(ge=0, le=1e9)] = CHECK_SECONDS_DEFAULT
    review_after: str = ""  # An ISO date.
    source: str = ""  # The file and line, for people.

    @property
    def id(self) -> str:
        """The same wherever the rule stands, and whatever its reasons."""
        content = encode((self.then, sorted(self.globs.items()), self.check))
        return hashlib.sha256(content).hexdigest()[:12]

    @property
    def text(self) -> str:
        tests = " and ".join(f"{fact}={','.join(globs)}" for fact, globs in self.globs.items())
        return " ".join([self.then, *self.check, f"if {tests}" if tests else "always"])

    def matches(self, facts: Facts) -> bool:
        is_call = facts.get("tool") and "command" not in facts.get("kind", ())
        if is_call and not self._is_about_tools:
            return False  # Or a gate on an agent's name would stop each of its steps.
        return all(
            any(_fits(value, globs) for value in facts.get(fact, ()))
            for fact, globs in self.globs.items()
        )

    @property
    def _is_about_tools(self) -> bool:
        named = (
            "tool" in self.globs or "command" in self.globs or "tool" in self.globs.get("kind", ())
        )
        return named and self.then != "check"


def _fits(value: str, globs: list[str]) -> bool:
    wanted = [glob for glob in globs if not glob.startswith("!")] or ["*"]
    excepted = [glob[1:] for glob in globs if glob.startswith("!")]
    return any(fnmatchcase(value, glob) for glob in wanted) and not any(
        fnmatchcase(value, glob) for glob in excepted
    )


class Expect(Plain):
    """What should be true of a finished run's tasks whose names match."""

    name: str = "*"
    min: int | None = None
    max: int | None = None
    state: str = ""
    output: str = ""  # A glob.
    before: str = ""  # A glob of the names of tasks that may start only after these have ended.
    why: str = ""
    review_after: str = ""
    source: str = ""


class Policy(Plain):
    rules: Annotated[list[Rule], Meta(max_length=RULES_MAX)] = []
    expects: Annotated[list[Expect], Meta(max_length=RULES_MAX)] = []


def decide(policies: Iterable[Policy], facts: Facts) -> list[Rule]:
    """The rules that apply, strictest first. All of them hold, so none can be overruled."""
    rules = (rule for policy in policies for rule in policy.rules if rule.matches(facts))
    return sorted(rules, key=lambda rule: STRICTEST_FIRST.index(rule.then))
