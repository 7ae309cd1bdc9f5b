"""Drift between the two ends of a message: it never arrived, or it arrived before it was sent."""

from collections.abc import Iterator

from byway.graph.findings import Finding, Unseen, cite
from byway.graph.trail import Entry, Trail
from byway.protocol.text import format_duration

IN_FLIGHT_SECONDS_MAX = 60.0  # By the sender's clock. After this, a message is not just on its way.
SKEW_SECONDS_MAX = 1.0


def unreceived(trail: Trail) -> Iterator[Finding]:
    received: set[str] = set()
    latest: dict[tuple[str, str | None], tuple[Entry, Entry]] = {}  # To arrive, on each channel.
    last_words: dict[str, Entry] = {}
    for entry in trail.entries.values():
        last_words[entry.node] = entry
        if twin := trail.twin(entry):
            received.add(twin.id)
            latest[twin.node, entry.node] = (twin, entry)
    for sent in trail.entries.values():
        if sent.direction != "out" or not sent.peer or sent.id in received:
            continue
        receiver = trail.names[sent.peer]
        what = f"{trail.names[sent.node]} sent `{sent.kind}` to {receiver}"
        if not trail.sees(sent.peer):
            # Those two also go to nodes that took no part.
            if sent.kind not in ("ended", "supersede") and not _answered(trail, sent):
                detail = f"{what}, and no answer was read"
                yield Unseen("unreceived", sent.task, receiver, detail, cite(sent))
            continue
        overtaker, arrival = latest.get((sent.node, sent.peer), (sent, None))
        waited = last_words[sent.node].time - sent.time
        if overtaker.position > sent.position:  # Messages arrive in order, or not at all.
            detail, proof = f"{what}, which got later messages but never this one", arrival
        elif proof := _withdrawal(trail, sent):
            detail = f"{what}, which never got it, and then withdrew it"
        elif waited > IN_FLIGHT_SECONDS_MAX:
            detail = f"{what}, which had not got it {format_duration(waited)} later"
            proof = last_words[sent.node]
        else:
            continue
        yield Finding("unreceived", sent.task, receiver, detail, cite(sent, proof))


def _answered(trail: Trail, sent: Entry) -> bool:
    later = (entry for entry in reversed(trail.of(sent.task)) if entry.position > sent.position)
    return any(entry.direction == "in" and entry.peer == sent.peer for entry in later)


def _withdrawal(trail: Trail, sent: Entry) -> Entry | None:
    return next((stint.abandon for stint in trail.stints(sent.task) if stint.offer is sent), None)


def clocks(trail: Trail) -> Iterator[Finding]:
    """One finding for each pair of nodes, or node that went back: the widest contradiction."""
    worst: dict[tuple[str, str], tuple[float, Entry, Entry]] = {}
    previous: dict[str, Entry] = {}
    for entry in trail.entries.values():
        if entry.inferred:
            continue
        for cause in (previous.get(entry.node), trail.twin(entry)):
            if cause and not cause.inferred:
                key, lead = (cause.node, entry.node), cause.time - entry.time
                if lead > (worst[key][0] if key in worst else SKEW_SECONDS_MAX):
                    worst[key] = (lead, cause, entry)
        previous[entry.node] = entry
    for lead, cause, effect in worst.values():
        ahead, behind = trail.names[cause.node], trail.names[effect.node]
        if cause.node == effect.node:
            detail = f"the clock of {behind} went back by at least {format_duration(lead)}"
        else:
            detail = (
                f"the clock of {behind} is at least {format_duration(lead)} behind that of "
                f"{ahead}: it got `{effect.kind}` before that was sent"
            )
        yield Finding("clock", effect.task, behind, detail, cite(cause, effect))
