"""Where a task may run, and where it should. Pure functions."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from byway.daemon.core.slots import fits
from byway.protocol.ids import SHORT_ID_CHARS
from byway.protocol.tasks import Member, Outcome, Spec, State
from byway.protocol.traffic import Load

NAMED_MEMBERS_MAX = 8  # In one refusal.


class Need(NamedTuple):
    on: str
    where: tuple[tuple[str, str], ...]
    slots: int

    @classmethod
    def of(cls, spec: Spec) -> "Need":
        return cls(spec.on, tuple(sorted(spec.where.items())), spec.slots)


def is_called(member: Member, name: str) -> bool:
    return name == member.name or (len(name) >= SHORT_ID_CHARS and member.id.startswith(name))


def _has_labels(member: Member, need: Need) -> bool:
    return all(member.labels.get(key) == value for key, value in need.where)


def suits(member: Member, need: Need) -> bool:
    named = not need.on or is_called(member, need.on)
    return named and member.slots >= need.slots and _has_labels(member, need)


def place(need: Need, lane: str, nodes: Iterable[str], loads: Mapping[str, Load]) -> str | None:
    """Of these suitable nodes, the one with the most room. The first wins a tie."""
    fitting = (node for node in nodes if fits(loads[node], lane, need.slots))
    return max(fitting, key=lambda node: loads[node].share, default=None)


def _listed(parts: list[str], separator: str) -> str:
    more = [f"and {len(parts) - NAMED_MEMBERS_MAX} more"] if len(parts) > NAMED_MEMBERS_MAX else []
    return separator.join(parts[:NAMED_MEMBERS_MAX] + more)


def unknown_node(name: str, members: list[Member]) -> Outcome:
    known = _listed(sorted(member.name for member in members), ", ")
    reason = f"no node is called {name!r} (there is {known})"
    return Outcome(State.REFUSED, reason=reason, hint="see `byway peers`")


def impossible(need: Need, members: list[Member]) -> Outcome | None:
    """A refusal, if no member could ever run such a task, alive or not."""
    if any(suits(member, need) for member in members):
        return None
    named = [member for member in members if not need.on or is_called(member, need.on)]
    if not named:
        return unknown_node(need.on, members)
    named.sort(key=lambda member: member.name)
    if labelled := [member for member in named if _has_labels(member, need)]:
        lacking = "a slot" if need.slots == 1 else f"{need.slots} slots"
        facts = [f"{member.name} has {member.slots}" for member in labelled]
        flags = f"--slots {need.slots}"
    else:
        lacking = " and ".join(f"{key}={value}" for key, value in need.where)
        facts = [f"{member.name} has {_labels(member)}" for member in named]
        flags = " ".join(f"--label {key}={value}" for key, value in need.where)
    which = f"node called {need.on}" if need.on else "node"
    return Outcome(
        State.REFUSED,
        reason=f"no {which} has {lacking} ({_listed(facts, '; ')})",
        hint=f"see `byway peers`, or start a daemon with `{flags}`",
    )


def _labels(member: Member) -> str:
    pairs = sorted(member.labels.items())
    return ", ".join(f"{key}={value}" for key, value in pairs) or "no labels"
