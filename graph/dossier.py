"""The part of a run that bears on one chain of causes, small enough to give to a model.

It leaves out tasks' definitions, and with them their `--env` values and input.
"""

import msgspec
from msgspec import Struct

from byway.graph.drift import drift
from byway.graph.findings import Finding
from byway.graph.trail import Entry, Trail
from byway.graph.why import Link
from byway.protocol.readable import body_as_json, timestamp
from byway.protocol.text import clip

LINKS_MAX = 16  # Of a longer chain: the first, and those nearest to the answer.
FINDINGS_MAX = 16
RECORDS_MAX = 200  # Evidence comes first, and then the latest of the tasks nearest to the answer.
BODY_CHARS_MAX = 300
TEXT_CHARS_MAX = 2000  # Of a command's start, and of the end of each stream.

_LEFT_OUT = ("definition", "root", "seeds", "run", "task", "attempt", "kind", "nonce")


class _Task(Struct):
    link: Link
    command: str
    output: dict[str, str]  # Of its last attempt to print anything, by stream.


class _Record(Struct):
    id: str
    time: str
    node: str
    task: str
    attempt: int
    kind: str
    direction: str
    peer: str | None
    causes: list[str]
    body: str


class Dossier(Struct):
    chain: list[_Task]
    findings: list[Finding]
    gaps: list[str]
    records: list[_Record]  # In causal order.


def dossier(trail: Trail, chain: list[Link]) -> Dossier:
    chain = [chain[0], *chain[1:][1 - LINKS_MAX :]]
    tasks = {link.task for link in chain}
    findings = [one for one in drift(trail).findings if one.task in tasks][-FINDINGS_MAX:]
    wanted = [record for link in reversed(chain) for record in link.evidence]
    wanted += [record for finding in findings for record in finding.evidence]
    wanted += [entry.id for link in reversed(chain) for entry in reversed(trail.of(link.task))]
    entries = [trail.entries[record] for record in list(dict.fromkeys(wanted))[:RECORDS_MAX]]
    return Dossier(
        [_task(trail, link) for link in chain],
        findings,
        [gap.detail for gap in trail.graph.gaps],
        [_record(trail, entry) for entry in sorted(entries, key=lambda entry: entry.position)],
    )


def _task(trail: Trail, link: Link) -> _Task:
    rows = sorted(trail.graph.outputs(link.task), key=lambda row: row.attempt)
    output = {row.stream: row.text[-TEXT_CHARS_MAX:] for row in rows if row.text}
    return _Task(link, clip(trail.tasks[link.task].command, TEXT_CHARS_MAX), dict(output))


def _record(trail: Trail, entry: Entry) -> _Record:
    body = body_as_json(entry.raw) if entry.raw else {}
    assert isinstance(body, dict)
    particulars = {name: value for name, value in body.items() if name not in _LEFT_OUT}
    return _Record(
        entry.id,
        timestamp(entry.time),
        trail.names[entry.node],
        entry.task,
        entry.attempt,
        entry.kind,
        entry.direction,
        entry.peer and trail.names[entry.peer],
        entry.causes,
        clip(msgspec.json.encode(particulars).decode(), BODY_CHARS_MAX),
    )
