"""Reading a policy file. Whatever is not understood is an error: a typo must not open a gate."""

import datetime
import fnmatch
import math
import os
import re
from collections.abc import Callable, Collection
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from byway.files.home import Home
from byway.files.toml import read_toml, suggestion
from byway.files.visible import CHECKS_FOLDER, is_inside
from byway.protocol.errors import BywayError
from byway.protocol.policy import FACTS, KINDS, POLICY_BYTES_MAX, RULES_MAX, Expect, Policy, Rule
from byway.protocol.tasks import State
from byway.protocol.text import clip, parse_duration

T = TypeVar("T")

ANSWERS = ("allow", "deny", "ask", "sandbox")
RULE_KEYS = (*FACTS, "then", "check", "timeout", "why", "review_after")
EXPECT_KEYS = ("name", "count", "state", "output", "before", "why", "review_after")

_SECRET_GLOB = re.compile(r"[A-Za-z0-9_*?!\[\]-]+")


def read_policy(path: str) -> Policy:
    try:
        tables, text = read_toml(path, POLICY_BYTES_MAX, '`then = "ask"`')
    except FileNotFoundError:
        raise BywayError(f"there is no policy file {path}", "check the path") from None
    top = _Table(path, text.split("\n"), 0, tables)
    top.allow_only(("rule", "expect"))
    return Policy(top.each("rule", _rule), top.each("expect", _expect))


def read_node_policy(home: Home) -> Policy:
    """A node's checkers run on that node, so their scripts are named where they lie."""
    if not os.path.lexists(home.policy):
        return Policy()
    policy = read_policy(home.policy)
    for rule in policy.rules if sandboxes_all(policy) else ():
        for script in hidden_scripts(rule):
            raise BywayError(
                f"{home.path}/{rule.source}: its checkers are sandboxed, so cannot read {script}",
                f"move it to ./{CHECKS_FOLDER}/{os.path.basename(script)}, and name it so",
            )

    def located(word: str) -> str:
        return os.path.join(home.path, word[2:]) if word.startswith("./") else word

    rules = [replace(rule, check=list(map(located, rule.check))) for rule in policy.rules]
    return Policy(rules, policy.expects)


def sandboxes_all(policy: Policy) -> bool:
    return any(rule.then == "sandbox" and not rule.globs for rule in policy.rules)


def hidden_scripts(rule: Rule) -> list[str]:
    """Those that a sandbox could not read, were this the policy in a node's folder."""
    scripts = [word for word in rule.check if word.startswith("./")]
    return [word for word in scripts if not is_inside(os.path.normpath(word), CHECKS_FOLDER)]


class _Table:
    """One table of the file, which knows on which line each of its keys stands."""

    def __init__(self, path: str, lines: list[str], start: int, values: dict[str, Any]) -> None:
        self._path = path
        self._lines = lines
        self._start = start
        self.values = values
        self.source = f"{os.path.basename(path)}:{start + 1}"

    def fail(self, key: str, problem: str, hint: str = "") -> NoReturn:
        mention = re.compile(rf"""(^|[\[{{,])\s*["']?{re.escape(key)}["']?\s*[=\].]""")
        numbers = range(self._start, len(self._lines))
        line = next((n for n in numbers if key and mention.search(self._lines[n])), self._start)
        raise BywayError(f"{self._path}, line {line + 1}: {problem}", hint)

    def allow_only(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                stray = not self._start and key in RULE_KEYS and "rule" in keys
                advice = "put it below a line `[[rule]]`" if stray else suggestion(key, keys)
                self.fail(key, f"unknown key {clip(repr(key), 60)}; {advice}")

    def each(self, name: str, read: Callable[["_Table"], T]) -> list[T]:
        tables = self.values.get(name, [])
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            self.fail(name, f"write [[{name}]], with two brackets on each side")
        if len(tables) > RULES_MAX:
            self.fail(
                name, f"there are more than {RULES_MAX} of [[{name}]]", "join some with globs"
            )
        heading = re.compile(rf"\s*\[\[\s*{name}\s*\]\]")
        starts = [number for number, line in enumerate(self._lines) if heading.match(line)]
        starts += [0] * len(tables)  # They may also be written inline.
        return [
            read(_Table(self._path, self._lines, start, table))
            for start, table in zip(starts, tables, strict=False)
        ]

    def text(self, key: str, choices: Collection[str] = ()) -> str:
        if not isinstance(value := self.values.get(key, ""), str):
            self.fail(key, f"{key} takes text", "put it in double quotes")
        if choices and key in self.values and (value := value.strip().lower()) not in choices:
            self.fail(key, f"{key} cannot be {value!r}; {suggestion(value, choices)}")
        return value

    def texts(self, key: str) -> list[str]:
        items = value if isinstance(value := self.values[key], list) else [value]
        if not (items and all(isinstance(item, str) and "\0" not in item for item in items)):
            self.fail(key, f"{key} takes text, or a list of it", "put it in double quotes")
        return list(items)

    def globs(self, key: str) -> list[str]:
        """A glob that could never match is a rule that silently does nothing."""
        globs = [glob.strip() for glob in self.texts(key)]
        for glob in globs:
            if not glob or "\N{NO-BREAK SPACE}" in glob:
                self.fail(key, f"{key} is empty or holds a no-break space", "retype it")
            bare = glob.removeprefix("!")
            if key not in ("command", "name") and "," in bare:
                self.fail(key, f"{key} holds a comma", 'write several as a list: ["a", "b"]')
            if key == "kind" and not fnmatch.filter(KINDS, bare):
                self.fail(key, f"there is no kind {glob!r}; {suggestion(glob, KINDS)}")
            if key == "secret" and not _SECRET_GLOB.fullmatch(bare):
                self.fail(key, f"no secret can be called {glob!r}", "give only its name")
        return globs

    def checker(self, key: str) -> list[str]:
        """Any other relative path would be looked for among the judged task's own files."""
        program, *_ = words = self.texts(key)
        hint = 'keep it beside the policy and write it like "./validate.sh", or give its full path'
        if not program.strip() or ("/" in program and not program.startswith(("/", "./"))):
            self.fail(key, f"the checker {program!r} would not be found", hint)
        for word in words:
            if word.startswith("./") and ".." in word.split("/"):
                self.fail(key, f"{word} is not in the policy's folder", hint)
        return words

    def date(self, key: str) -> str:
        try:
            value = str(self.values.get(key, "")).strip()
            return value and datetime.datetime.fromisoformat(value).date().isoformat()
        except ValueError:
            self.fail(key, f"{key} takes a date", "write it like 2027-06-01")


def _rule(table: _Table) -> Rule:
    table.allow_only(RULE_KEYS)
    given = table.values
    if ("then" in given) == ("check" in given):
        hint = 'write `then = "ask"` (or allow, deny, sandbox), or `check = ["./validate.sh"]`'
        table.fail("", "a rule needs either then or check", hint)
    then: Any = table.text("then", ANSWERS) or "check"
    globs = {fact: table.globs(fact) for fact in FACTS if fact in given}
    rule = Rule(then, globs, table.text("why"), source=table.source)
    rule.review_after = table.date("review_after")
    if then == "check":
        if isinstance(given["check"], str) or "tool" in given or "tool" in globs.get("kind", ()):
            hint = 'write it like `check = ["./validate.sh", "--strict"]`, and judge tasks only'
            table.fail("check", "check takes a list of arguments, and no tool", hint)
        rule.check = table.checker("check")
    if "timeout" in given:
        try:
            rule.timeout = parse_duration(str(given["timeout"]))
        except BywayError as error:
            table.fail("timeout", error.message, error.hint)
        if then != "check":
            table.fail("timeout", "timeout is only for a check", "remove it")
    return rule


def _expect(table: _Table) -> Expect:
    table.allow_only(EXPECT_KEYS)
    count = table.values.get("count", {})
    bounds = count if isinstance(count, dict) else {"min": count, "max": count}
    numbers = all(type(bound) is int and bound >= 0 for bound in bounds.values())
    if not (numbers and bounds.keys() <= {"min", "max"}):
        table.fail("count", "count takes a number, or min and max", "write `count = { min = 4 }`")
    if bounds.get("min", 0) > bounds.get("max", math.inf):
        table.fail("count", "no count can be right, since min is above max", "swap them")
    if not table.values.keys() & {"count", "state", "output", "before"}:
        table.fail("", "an expectation needs count, state, output or before")
    return Expect(
        name=table.text("name") or "*",
        min=bounds.get("min"),
        max=bounds.get("max"),
        state=table.text("state", list(State)),
        output=table.text("output"),
        before=table.text("before"),
        why=table.text("why"),
        review_after=table.date("review_after"),
        source=table.source,
    )
