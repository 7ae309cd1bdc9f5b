"""Gathering: from sources to a database, with every gap named."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec import Struct
from msgspec.json import Encoder
from msgspec.structs import astuple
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

_encode_json = Encoder().encode


def merge(run: str, sources: Sequence[Source], unreadable: Sequence[Gap] = ()) -> Graph:
    """`unreadable` stands for the sources that could not even be opened."""
    try:
        with closing(Pile()) as pile:
            failed = read_cut(run, list(sources), pile)
            database = schema.create()
            with database.atomic():
                _fill(database, run, pile, [*unreadable, *failed])
    except sqlite3.OperationalError as error:
        raise schema.no_room(error) from None
    return Graph(database)


def _fill(database: Database, run: str, pile: Pile, unreadable: list[Gap]) -> None:
    def statement(table: str, shape: type[Struct]) -> str:
        return schema.insert_statement(table, shape.__struct_fields__)

    connection = database.conn
    inferred = infer_twins(pile)
    history = History(run, pile.names, pile.witnesses)
    connection.executemany(statement("records", RecordRow), _record_rows(pile, history))
    insert_task, insert_attempt = statement("tasks", TaskRow), statement("attempts", AttemptRow)
    for task, attempts in history.rows():
        connection.execute(insert_task, astuple(task))
        connection.executemany(insert_attempt, map(astuple, attempts))
    doings = history.doings
    for table, shape, rows in (
        ("items", ItemRow, doings.items()),
        ("checkpoints", CheckpointRow, doings.checkpoints),
        ("deliveries", DeliveryRow, doings.deliveries.values()),
    ):
        connection.executemany(statement(table, shape), map(astuple, rows))

    # A node that failed half-way through its answer has shown that it took part.
    partial = {life.node for life in pile.lives.values() if life.last_read >= 0} - pile.reached
    gaps = [*_gaps(pile, history.absentees() | partial, inferred), *unreadable]
    connection.executemany(statement("gaps", Gap), map(astuple, gaps))
    for node in sorted({*pile.names, *pile.reached, *inferred}):
        reached = node in pile.reached
        row = Node(node, pile.names[node], reached, reached and node not in pile.witnesses)
        connection.execute(statement("nodes", Node), astuple(row))
    database.table("run").insert({"id": run})


def _record_rows(pile: Pile, history: History) -> Iterator[Sequence[object]]:
    """Each is a `RecordRow`, in the types that `sqlite3` binds without looking for an adapter."""
    for life, record in in_causal_order(pile):
        inferred = record.sequence > life.last_read
        if not inferred:
            history.take(life.node, record)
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
    for name in sorted(pile.names[node] for node in absentees - pile.reached):
        yield Gap("unreached", name, f"{name} took part in the run, and its journal was not read")
    for name in sorted(pile.names[node] for node in pile.reached - pile.witnesses):
        yield Gap("collected", name, f"`byway gc` has taken the run's records on {name}")
    for name, count in sorted((pile.names[n], inferred[n]) for n in pile.witnesses & set(inferred)):
        yield Gap(
            "missing",
            name,
            f"the journal of {name} lacks {count} of the messages that it sent, "
            "so it is an old copy or was restored from one",
        )
