"""Gathering: from sources to a database, with every gap named."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec.json import Encoder
from sqlite_utils import Database

from byway.graph import schema
from byway.graph.cut import infer_twins, read_cut
from byway.graph.history import History
from byway.graph.model import (
    AttemptRow,
    CheckpointRow,
    DeliveryRow,
    Gap,
    Graph,
    ItemRow,
    Node,
    RecordRow,
    TaskRow,
)
from byway.graph.order import in_causal_order
from byway.graph.pile import Pile
from byway.graph.sources import Source
from byway.protocol.readable import timestamp

_encode_json = Encoder().encode
# Nearly all records are of these kinds, and the tasks and attempts sum them up.
_ROUTINE = frozenset({"spawn", "offer", "accept", "result", "settle"})


def merge(
    run: str, sources: Sequence[Source], unreadable: Sequence[Gap] = (), *, routine: bool = True
) -> Graph:
    """`unreadable` stands for the sources that could not even be opened.

    Without `routine`, the table of records lacks the routine ones, which is enough for a tree.
    """
    try:
        with closing(Pile()) as pile:
            failed = read_cut(run, list(sources), pile)
            database = schema.create()
            with database.atomic():
                _fill(database, run, pile, [*unreadable, *failed], routine)
    except sqlite3.OperationalError as error:
        raise schema.no_room(error) from None
    return Graph(database)


def _fill(database: Database, run: str, pile: Pile, unreadable: list[Gap], routine: bool) -> None:
    inferred = infer_twins(pile)
    history = History(run, pile.names, pile.witnesses)
    records = _record_rows(pile, history, frozenset() if routine else _ROUTINE)
    schema.insert(database, "records", RecordRow.__struct_fields__, records)
    attempts: list[AttemptRow] = []
    schema.insert_structs(database, "tasks", TaskRow, _task_rows(history, attempts))
    doings = history.doings
    for table, shape, rows in (
        ("attempts", AttemptRow, attempts),
        ("items", ItemRow, doings.items()),
        ("checkpoints", CheckpointRow, doings.checkpoints),
        ("deliveries", DeliveryRow, doings.deliveries.values()),
    ):
        schema.insert_structs(database, table, shape, rows)

    # A node that failed half-way through its answer has shown that it took part.
    partial = {life.node for life in pile.lives.values() if life.last_read >= 0} - pile.reached
    gaps = [*_gaps(pile, history.absentees() | partial, inferred), *unreadable]
    schema.insert_structs(database, "gaps", Gap, gaps)
    for node in sorted({*pile.names, *pile.reached, *inferred}):
        reached = node in pile.reached
        collected = reached and node not in pile.witnesses
        row = Node(node, pile.names[node], reached, collected, pile.read_at.get(node))
        schema.insert_structs(database, "nodes", Node, [row])
    database.table("run").insert({"id": run})


def _task_rows(history: History, attempts: list[AttemptRow]) -> Iterator[TaskRow]:
    for task, its_attempts in history.rows():
        attempts += its_attempts
        yield task


def _record_rows(
    pile: Pile, history: History, left_out: frozenset[str]
) -> Iterator[Sequence[object]]:
    """Each is a `RecordRow`, in the types that `sqlite3` binds without looking for an adapter."""
    for life, record in in_causal_order(pile):
        inferred = record.sequence > life.last_read
        if not inferred:
            history.take(life.node, record)
        if record.kind in left_out:
            continue
        yield (
            record.id,
            life.node,
            record.time,
            record.task,
            record.attempt,
            record.kind,
            record.direction,
            record.peer,
            _encode_json(record.causes).decode(),
            int(inferred),
            bytearray(record.body),
        )


def _gaps(pile: Pile, absentees: set[str], inferred: Counter[str]) -> Iterator[Gap]:
    for name, node in sorted((pile.names[node], node) for node in absentees - pile.reached):
        detail = f"{name} took part in the run, and its journal was not read"
        if node in pile.cut_off:
            sponsor, at = pile.cut_off[node]
            detail = (
                f"{name} was borrowed, and {pile.names[sponsor]}'s copy of its journal stops at "
                f"{timestamp(at)[:19]}Z; what it did after that is not seen"
            )
        yield Gap("unreached", name, detail)
    for name in sorted(pile.names[node] for node in pile.reached - pile.witnesses):
        yield Gap("collected", name, f"`byway gc` has taken the run's records on {name}")
    for name, count in sorted((pile.names[n], inferred[n]) for n in pile.witnesses & set(inferred)):
        yield Gap(
            "missing",
            name,
            f"the journal of {name} lacks {count} of the messages that it sent, "
            "so it is an old copy or was restored from one",
        )
