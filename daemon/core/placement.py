"""Where a task may run, and where it should. Pure functions."""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from byway.daemon.core.slots import admits, gpus_for
from byway.protocol.agents import ANY_MODEL, Served
from byway.protocol.ids import is_called
from byway.protocol.tasks import Member, Outcome, Spec, State
from byway.protocol.text import format_duration, format_size
from byway.protocol.traffic import Load

NAMED_MEMBERS_MAX = 8  # In one refusal.
SLOTS = "a free slot"
LANE = "others at its depth to end"


class Need(NamedTuple):
    on: str
    where: tuple[tuple[str, str], ...]
    slots: int
    gpus: int = 0
    memory: int = 0
    secrets: tuple[str, ...] = ()
    model: str | None = None  # For an agent. Empty for any.
    priced: bool = False
    shun: tuple[str, ...] = ()
    timeout: float = 0.0
    checker: bool = False

    @classmethod
    def of(cls, spec: Spec) -> "Need":
        where, secrets = tuple(sorted(spec.where.items())), tuple(sorted(spec.secrets))
        need = cls(spec.on, where, spec.slots, spec.gpus, spec.memory, secrets)
        if spec.timeout and spec.is_checker:
            # Its time-out is a generous default, and one that a time limit catches is tried again.
            need = need._replace(checker=True)
        elif spec.timeout:
            need = need._replace(timeout=spec.timeout)
        if spec.agent and not spec.agent.workflow:
            return need._replace(model=spec.agent.model, priced=spec.agent.priced)
        return need


class Demand(NamedTuple):
    """One part of a Need, with the words for a node that does not meet it."""

    met_by: Callable[[Member], bool]
    wanted: str
    had: Callable[[Member], object]
    fix: str


@lru_cache(maxsize=256)
def _demands(need: Need) -> list[Demand]:
    def start_with(flags: str) -> str:
        return f"see `byway peers`, or start a daemon with `{flags}`"

    def secret(name: str) -> Demand:
        fix = f"give it with `byway secret set {name} --all`"
        return Demand(lambda m: name in m.secrets, f"the secret {name}", lambda m: "not", fix)

    return [
        Demand(
            lambda member: all(member.labels.get(key) == value for key, value in need.where),
            " and ".join(f"{key}={value}" for key, value in need.where),
            lambda member: _labels(member, [key for key, _ in need.where]),
            start_with(" ".join(f"--label {key}={value}" for key, value in need.where)),
        ),
        Demand(
            lambda member: member.slots >= need.slots,
            "a slot" if need.slots == 1 else f"{need.slots} slots",
            lambda member: member.slots,
            start_with(f"--slots {need.slots}"),
        ),
        Demand(
            lambda member: member.gpus >= need.gpus,
            "a GPU" if need.gpus == 1 else f"{need.gpus} GPUs",
            lambda member: member.gpus,
            start_with(f"--gpus {need.gpus}"),
        ),
        Demand(
            lambda member: member.memory >= need.memory,
            f"{format_size(need.memory)} of memory",
            lambda member: format_size(member.memory),
            "ask for less with --memory",
        ),
        Demand(
            lambda member: member.lasts is None or member.lasts >= need.timeout,
            f"{format_duration(need.timeout)} before its time limit",
            lambda member: format_duration(max(0.0, member.lasts or 0.0)),
            "give a shorter --timeout, or borrow nodes for longer",
        ),
        *map(secret, need.secrets),
        *_model_demands(need),
    ]


def usable_models(member: Member) -> list[Served]:
    return [model for model in member.models if model.secret in ("", *member.secrets)]


def _model_demands(need: Need) -> list[Demand]:
    if (wanted := need.model) is None:
        return []

    def fitting(member: Member) -> list[Served]:
        usable = usable_models(member)
        return [one for one in usable if not wanted or {wanted, ANY_MODEL} & set(one.names)]

    def listed(member: Member) -> str:
        names = [
            one.names[0] + ("" if one in usable_models(member) else f" without its {one.secret}")
            for one in member.models
        ]
        return ", ".join(names) or "none"

    add = (
        "add [models.NAME] to a node's config.toml, or start it with ANTHROPIC_API_KEY set; "
        "give a model's key with `byway secret set NAME`"
    )
    price = "give the model an input_price and an output_price, or use --max-total-tokens"
    served = Demand(
        lambda m: bool(fitting(m)), f"the model {wanted}" if wanted else "a model", listed, add
    )
    priced = Demand(
        lambda member: any(one.priced for one in fitting(member)),
        "prices for its model, which --max-cost needs",
        lambda member: "none",
        price,
    )
    return [served, priced] if need.priced else [served]


def suits(member: Member, need: Need) -> bool:
    if member.id in need.shun:
        return False
    return (not need.on or is_called(member, need.on)) and all(
        demand.met_by(member) for demand in _demands(need)
    )


def outlasts(need: Need, load: Load) -> bool:
    return load.lasts is not None and load.lasts < need.timeout


def lacks(load: Load, lane: str, need: Need) -> str:
    """What a node has too little of just now, if anything. Slots come last: see `Load.wants`."""
    if not (admits(load, lane) or (need.checker and load.leaving)):
        return "a node that is not drained"
    if outlasts(need, load):
        return f"a node with {format_duration(need.timeout)} left before its time limit"
    if lane in load.full:
        return LANE
    if need.gpus and gpus_for(load, lane) < need.gpus:
        return "a free GPU" if need.gpus == 1 else f"{need.gpus} free GPUs"
    if load.memory < need.memory:
        return f"{format_size(need.memory)} of free memory"
    return SLOTS if load.share < need.slots else ""


def place(
    need: Need,
    lane: str,
    nodes: Iterable[str],
    loads: Mapping[str, Load],
    stocked: Container[str] = (),
) -> str | None:
    """Of these nodes: one that has the files, then the one with the most room, then the first."""
    fitting = (node for node in nodes if not lacks(loads[node], lane, need))
    return max(fitting, key=lambda node: (node in stocked, loads[node].share), default=None)


def _listed(parts: list[str], separator: str) -> str:
    more = [f"and {len(parts) - NAMED_MEMBERS_MAX} more"] if len(parts) > NAMED_MEMBERS_MAX else []
    return separator.join(parts[:NAMED_MEMBERS_MAX] + more)


def unknown_node(name: str, members: list[Member]) -> Outcome:
    known = _listed(sorted(member.name for member in members), ", ")
    reason = f"no node is called {name!r} (there is {known})"
    return Outcome(State.REFUSED, reason=reason, hint="see `byway peers`")


def impossible(need: Need, members: list[Member]) -> Outcome | None:
    """A refusal, if no member could ever run such a task, alive or not."""
    left = [member for member in members if not need.on or is_called(member, need.on)]
    if not left:
        return unknown_node(need.on, members)
    which = f"node called {need.on}" if need.on else "node"
    for demand in _demands(need):
        meeting = [member for member in left if demand.met_by(member)]
        if not meeting:
            facts = sorted(f"{member.name} has {demand.had(member)}" for member in left)
            reason = f"no {which} has {demand.wanted} ({_listed(facts, '; ')})"
            return Outcome(State.REFUSED, reason=reason, hint=demand.fix)
        if len(meeting) < len(left):
            which = "node that suits it otherwise"
        left = meeting
    return None


def hopeless(spec: Spec, members: list[Member]) -> Outcome | None:
    """The same, unless a node that is yet to be borrowed could."""
    if not (spec.on or (spec.batch and spec.batch.over == "nodes")):
        members = members + [prospect for member in members for prospect in member.prospects]
    return impossible(Need.of(spec), members)


def _labels(member: Member, keys: list[str]) -> str:
    pairs = [f"{key}={member.labels[key]}" for key in keys if key in member.labels]
    return ", ".join(pairs) or f"no {' or '.join(keys)} label"
