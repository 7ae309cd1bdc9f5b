"""A gathered run as one JSON document, written in pieces, with a task or record to a line."""

import itertools
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec
from msgspec.structs import asdict

from byway.graph.gates import gates
from byway.graph.model import AttemptRow, Graph, TaskRow
from byway.graph.usage import Bill, bill
from byway.protocol.agents import Usage
from byway.protocol.queries import AttemptReport, TaskReport
from byway.protocol.readable import timestamp
from byway.protocol.tasks import State

LINES_AT_ONCE_MAX = 256

_encode = msgspec.json.Encoder().encode
_timestamp = lru_cache(1024)(timestamp)  # The records of one commit share their time.


class GatheredAttempt(AttemptReport, omit_defaults=False):
    exit_code: int | None
    reason: str | None
    error: str | None
    late: State | None


class GatheredTask(TaskReport, omit_defaults=False):
    seconds: float | None
    seen: bool
    reused: str | None
    batch: str | None
    list_whole: bool | None
    tree_usage: Usage | None


class GatheredRecord(msgspec.Struct, gc=False):
    id: str
    node: str
    time: str
    task: str
    attempt: int
    kind: str
    direction: str
    peer: str | None
    causes: msgspec.Raw
    inferred: bool


def render_json(graph: Graph) -> Iterator[bytes]:
    head = {
        "run": graph.run,
        "complete": not graph.gaps,
        "unreached": graph.unreached,
        "gaps": graph.gaps,
    }
    yield ascii_json(head).removesuffix(b"}")
    attempts = graph.attempts()
    used = bill(graph)
    tasks = (_task(graph.run, task, attempts.get(task.id, []), used) for task in graph.tasks())
    yield from _member(b"tasks", tasks)
    unstarted = (
        {"batch": item.batch, "input": item.input, "seen": bool(item.seen)}
        for item in graph.unstarted()
    )
    yield from _member(b"unstarted", unstarted)
    checkpoints = (asdict(saved) | {"time": timestamp(saved.time)} for saved in graph.checkpoints())
    yield from _member(b"checkpoints", checkpoints)
    yield from _member(b"gates", gates(graph))
    yield from _member(b"deliveries", graph.deliveries())
    yield from _member(b"records", _records(graph))
    yield b"}\n"


def _member(name: bytes, items: Iterable[object]) -> Iterator[bytes]:
    yield b',\n"%s":[' % name
    separator = b"\n"
    items = iter(items)
    while some := list(itertools.islice(items, LINES_AT_ONCE_MAX)):
        text = b",\n".join(map(_encode, some))
        yield separator + (text if _is_plain(text) else b",\n".join(map(ascii_json, some)))
        separator = b",\n"
    yield b"\n]"


def ascii_json(value: object) -> bytes:
    """JSON may hold DEL and the C1 controls as they are, and a terminal may obey them."""
    text = _encode(value)
    return text if _is_plain(text) else json.dumps(json.loads(text), separators=(",", ":")).encode()


def _is_plain(text: bytes) -> bool:
    return text.isascii() and b"\x7f" not in text


def _time(wall: float | None) -> str | None:
    return None if wall is None else _timestamp(wall)


def _task(run: str, task: TaskRow, attempts: list[AttemptRow], used: Bill) -> GatheredTask:
    return GatheredTask(
        id=task.id,
        run=run,
        parent=task.parent,
        name=task.name,
        key=task.key,
        command=task.command,
        user=task.user,
        input=task.input,
        state=task.state,
        exit_code=task.exit_code,
        reason=task.reason,
        error=task.error,
        node=task.node,
        owner=task.owner,
        submitted=_time(task.submitted),
        usage=used.own.get(task.id),
        tree_usage=used.tree.get(task.id),
        attempts=[_attempt(attempt) for attempt in attempts],
        seconds=task.seconds,
        seen=task.seen,
        reused=task.reused,
        batch=task.batch,
        list_whole=task.list_whole,
    )


def _attempt(attempt: AttemptRow) -> GatheredAttempt:
    return GatheredAttempt(
        number=attempt.number,
        node=attempt.node,
        state=attempt.state,
        started=_time(attempt.started),
        ended=_time(attempt.ended),
        exit_code=attempt.exit_code,
        reason=attempt.reason,
        error=attempt.error,
        late=attempt.late,
    )


def _records(graph: Graph) -> Iterator[GatheredRecord]:
    names = graph.names
    sql = """SELECT id, node_id, time, task, attempt, kind, direction, peer_id, causes, inferred
        FROM records ORDER BY position"""
    for row in graph.select(sql):
        record, node, time, task, attempt, kind, direction, peer, causes, inferred = row
        yield GatheredRecord(
            record,
            names[node],
            _timestamp(time),
            task,
            attempt,
            kind,
            direction,
            peer and names[peer],
            msgspec.Raw(causes),
            bool(inferred),
        )
