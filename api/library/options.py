"""The options of `delegate` as Python arguments. Each is checked where it is written."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from byway.library.context import current
from byway.protocol import limits
from byway.protocol.errors import BywayError
from byway.protocol.text import clip, parse_duration, parse_size

if TYPE_CHECKING:
    from byway.client.connection import Map

Duration = float | str | timedelta
StrPath = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    owner: str
    deadline: Duration
    grace: Duration
    lost_after: Duration
    max_depth: int
    max_tasks: int
    max_agents: int
    max_total_tokens: int
    max_cost: float
    tools: Sequence[str]
    policy: StrPath | Sequence[StrPath]


class Options(RunOptions, total=False):
    on: str
    where: Mapping[str, str]
    slots: int
    gpus: int
    memory: int | str
    detach: bool
    name: str
    key: str
    undoes: str
    ask: str
    retries: int
    retry_on: Literal["any", "lost", "failure"]
    timeout: Duration
    start_within: Duration
    max_output: int | str
    env: Mapping[str, str]
    secret: str | Sequence[str]
    cwd: StrPath
    sandbox: bool
    network: bool
    send: StrPath | Sequence[StrPath]
    force: bool
    setup: str
    fetch: str | Sequence[str]
    out: StrPath
    patch: StrPath


class TaskOptions(Options, total=False):
    python: StrPath
    loop: Literal["asyncio", "trio"]


class AgentOptions(Options, total=False):
    model: str


def seconds_in(value: Duration) -> float:
    if isinstance(value, str):
        return parse_duration(value)
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not (hasattr(seconds, "__float__") and 0 <= seconds <= limits.DURATION_SECONDS_MAX):
        raise BywayError(f"{value!r} is not a duration from 0 to ten years")
    return float(seconds)


def text_in(value: object, *, least: int = 1, most: int = limits.TEXT_CHARS_MAX) -> str:
    if not (isinstance(value, str) and least <= len(value) <= most):
        raise BywayError(f"{clip(repr(value), 60)} is not text of {least} to {most} characters")
    value.encode()
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):  # Or network="no" would open it.
        raise BywayError(f"{value!r} is neither True nor False")
    return value


def _number(least: int, most: int) -> Callable[[Any], int]:
    def read(value: object) -> int:
        if type(value) is not int or not least <= value <= most:
            raise BywayError(f"{value!r} is not a number from {least} to {most}")
        return value

    return read


def _size(value: Any) -> int:
    return parse_size(value) if isinstance(value, str) else _number(0, limits.SIZE_BYTES_MAX)(value)


def _dollars(value: float) -> float:
    if not 0 < value <= limits.COST_MAX:
        raise BywayError(f"{value!r} is not an amount above 0")
    return float(value)


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: str) -> str:
        if value not in choices:
            raise BywayError(f"{value!r} is not one of {', '.join(choices)}")
        return value

    return read


def _several(read: Callable[[Any], object], most: int) -> Callable[[Any], list[object]]:
    def read_all(value: Any) -> list[object]:
        items: list[Any] = [value] if isinstance(value, str | os.PathLike) else list(value)
        if len(items) > most:
            raise BywayError(f"it takes up to {most}")
        return list(map(read, sorted(items) if isinstance(value, set | frozenset) else items))

    return read_all


def _labels(value: Mapping[str, str]) -> dict[str, str]:
    if len(value) > limits.LABELS_MAX:
        raise BywayError(f"it takes up to {limits.LABELS_MAX} labels")
    return {text_in(key): text_in(label, least=0) for key, label in value.items()}


def _secret(name: str) -> str:
    from byway.files.secrets import check_secret_name

    return check_secret_name(name)


_READERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("on", "owner", "name", "key", "undoes", "model"), text_in),
    **dict.fromkeys(("timeout", "deadline", "start_within", "grace", "lost_after"), seconds_in),
    **dict.fromkeys(("memory", "max_output"), _size),
    **dict.fromkeys(("detach", "force", "sandbox", "network"), _flag),
    **dict.fromkeys(("out", "patch"), os.fspath),
    **dict.fromkeys(("setup", "python"), os.fsencode),
    "ask": lambda why: text_in(why, most=limits.WHY_CHARS_MAX),
    "where": _labels,
    "slots": _number(1, limits.SLOTS_MAX),
    "gpus": _number(0, limits.GPUS_MAX),
    "retries": _number(0, limits.RETRIES_MAX),
    "retry_on": _one_of("any", "lost", "failure"),
    "max_depth": _number(1, limits.DEPTH_MAX),
    "max_agents": _number(1, limits.TASKS_MAX),
    "max_total_tokens": _number(1, 1 << 60),
    "max_cost": _dollars,
    "tools": _several(_one_of(*limits.TOOL_NAMES), len(limits.TOOL_NAMES)),
    "max_tasks": _number(1, limits.TASKS_MAX),
    "env": lambda env: {text_in(name): os.fsencode(value) for name, value in env.items()},
    "secret": _several(_secret, limits.SECRETS_MAX),
    "cwd": lambda path: os.fsencode(os.path.abspath(path)),
    "send": _several(os.fspath, limits.PATTERNS_MAX),
    "policy": _several(os.fspath, 16),
    "fetch": _several(os.fsencode, limits.PATTERNS_MAX),
    "loop": _one_of("asyncio", "trio"),
}


def read_options(given: Mapping[str, object], allowed: Any) -> Map:
    """`allowed` is the TypedDict that lists them."""
    options = {}
    for name, value in given.items():
        if name not in allowed.__annotations__:
            import difflib

            near = difflib.get_close_matches(name, allowed.__annotations__, n=1)
            guess = f"; did you mean {near[0]!r}?" if near else ""
            raise TypeError(f"there is no option {name!r}{guess}")
        try:
            options[name] = _READERS[name](value)
        except (BywayError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"the option {name}: {error}") from None
    return options


def add_policies(spec: Map) -> None:
    if paths := spec.pop("policy", None):
        from byway.client.policies import send_policies

        with current().session() as session:
            spec["policies"] = send_policies(session, paths)


class Order:
    """Options, split into what goes in a spec and what stays with the caller."""

    def __init__(self, options: Map, argv: list[bytes]) -> None:
        self.spec = spec = {**options, "argv": argv}
        self.owner: str = spec.pop("owner", "")
        out, patch = spec.pop("out", "."), spec.pop("patch", "")
        self.out, self.patch = "", ""
        if "secret" in spec:
            spec["secrets"] = spec.pop("secret")
        if patch or "fetch" in spec:  # The caller may be in another folder by the time it ends.
            self.out, self.patch = os.path.abspath(out), patch and os.path.abspath(patch)
            spec["patch"] = bool(patch)
        add_policies(spec)
        paths, force = spec.pop("send", []), spec.pop("force", False)
        words = [*argv, spec.get("setup", b""), *spec.get("env", {}).values()]
        if sum(map(len, words)) > limits.COMMAND_BYTES_MAX:
            raise ValueError("the command and its environment are over the limit of 1 MiB")
        if paths or "fetch" in spec or (b"/" in argv[0] and not argv[0].startswith(b"/")):
            from byway.client.sending import send_files

            with current().session() as session:
                send_files(session, spec, paths, force=force)
