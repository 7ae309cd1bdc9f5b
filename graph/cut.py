"""Reading a run that may still be going as a consistent cut: no effect without its cause.

Every source is read twice. Whatever caused a record of the first round was committed before the
second began, so if it is still missing, it is missing from its node. Only records of the second
round can have outrun their causes, and those are left out.
"""

from collections import Counter

from byway.client.connection import NoDaemon
from byway.graph.model import Gap
from byway.graph.pile import Pile, split_id, twin_of
from byway.graph.sources import RECORDS_AT_ONCE_MAX, Sink, Source
from byway.protocol.codec import Decoder, encode
from byway.protocol.errors import BywayError
from byway.protocol.records import Record

_decode_record = Decoder[Record](Record)


def read_cut(run: str, sources: list[Source], pile: Pile) -> list[Gap]:
    """Fill the pile. Gives the gaps that only the sources know of."""
    gaps = []
    tails: list[tuple[str, list[Record]]] = []

    def first_round(node: str, records: list[Record], names: dict[str, str]) -> None:
        pile.learn_names(node, names)
        pile.add(node, records)

    def second_round(node: str, records: list[Record], _: dict[str, str]) -> None:
        tails.append((node, records))

    def read(source: Source, sink: Sink) -> bool:
        try:
            source.read(run, sink)
        except NoDaemon:
            raise
        except BywayError as error:
            gaps.append(Gap("unreadable", None, error.message))
            return False
        return True

    for sink in (first_round, second_round):
        sources = [source for source in sources if read(source, sink)]
    pile.reached = {node for source in sources for node in source.reached}
    pile.witnesses = {node for source in sources for node in source.reached - source.collected}
    for source in sources:
        for node, read_at in source.read_at.items():
            pile.read_at[node] = max(read_at, pile.read_at.get(node, read_at))
    _add_those_with_causes(pile, tails)
    cut_off = {node: cut for source in sources for node, cut in source.cut_off.items()}
    closed = {node for node, cut in cut_off.items() if cut.closed} - pile.reached
    whole = closed - _active_later(pile, closed)
    pile.reached |= whole
    pile.witnesses |= whole
    pile.cut_off = {node: (cut.sponsor, cut.at) for node, cut in cut_off.items()}
    uncopied = {node: gap for source in sources for node, gap in source.uncopied.items()}
    return gaps + [uncopied[node] for node in sorted(uncopied)]


def _active_later(pile: Pile, nodes: set[str]) -> set[str]:
    """Those of them that sent or were sent a message which their own records lack.

    Only a message can stir a node that has nothing of a run open, so the rest have missed nothing.
    """
    active: set[str] = set()
    sent: dict[str, str] = {}  # To these nodes, by the message's id.
    received: set[str | None] = set()
    for life in pile.lives.values() if nodes else ():
        for record in pile.read(life):
            twin = twin_of(record)
            if life.node in nodes:
                received.add(twin)
            if record.peer not in nodes:
                continue
            if twin and not pile.holds(twin):
                active.add(record.peer)
            elif record.direction == "out" and record.kind not in ("ended", "supersede"):
                sent[record.id] = record.peer
    return active | {node for message, node in sent.items() if message not in received}


def _add_those_with_causes(pile: Pile, pages: list[tuple[str, list[Record]]]) -> None:
    tails: dict[str, list[Record]] = {}
    for node, records in pages:
        tails.setdefault(node, []).extend(records)
    kept = {record.id for records in tails.values() for record in records}

    def outran(record: Record) -> bool:
        twin = twin_of(record)
        if not twin or record.peer not in pile.witnesses:
            return False
        return not (twin in kept or pile.holds(twin))

    trimmed = True
    while trimmed:
        trimmed = False
        for records in tails.values():
            # Anything later on the node may be an effect, so it all goes.
            first = next((index for index, record in enumerate(records) if outran(record)), None)
            if first is not None:
                kept.difference_update(record.id for record in records[first:])
                del records[first:]
                trimmed = True
    for node, records in tails.items():
        # Two sources for one node give its records twice, and not in one sequence.
        pile.add(node, list({record.id: record for record in records}.values()))


def infer_twins(pile: Pile) -> Counter[str]:
    """Add the outbound records that only their receivers showed. Gives the count by sender."""
    lacking = {
        life
        for life, sequence in pile.named_twins.items()
        if life not in pile.lives or pile.lives[life].last_read < sequence
    }
    twins: dict[tuple[str, str], dict[int, bytes]] = {}
    for life in pile.lives.values() if lacking else ():
        for record in pile.read(life):
            if (twin := twin_of(record)) and record.peer and not pile.holds(twin):
                sender = record.peer
                record.life, record.sequence = split_id(twin)
                record.direction, record.peer, record.causes = "out", life.node, []
                twins.setdefault((sender, record.life), {})[record.sequence] = encode(record)
    counts: Counter[str] = Counter()
    for (sender, _), by_sequence in sorted(twins.items()):
        counts[sender] += len(by_sequence)
        sequences = sorted(by_sequence)
        for start in range(0, len(sequences), RECORDS_AT_ONCE_MAX):
            batch = sequences[start : start + RECORDS_AT_ONCE_MAX]
            pile.add(sender, [_decode_record(by_sequence.pop(n)) for n in batch], inferred=True)
    return counts
