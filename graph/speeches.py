"""A run's bus as it ended, for the run that resumes it: a task that is reused will not speak.

Messages name tasks by id, and the same work has another id in each run, so they are readdressed.
"""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from byway.graph.model import Graph
from byway.protocol.cells import SPEECH
from byway.protocol.ids import content_digest, path_id, resumed_id
from byway.protocol.messages import Heard, Noted, Plant, Say
from byway.protocol.records import decode_body
from byway.protocol.tasks import Cell, Seed, Speech

# A cell that no task reads. It lets a later resume find the path of a task that a message names,
# even if nothing asked for that task in between.
PARTY = "party"

Path = tuple[str, ...]


def bus_seeds(
    graph: Graph, order: str, paths: Iterable[Path], afresh: Callable[[Path], bool]
) -> list[Seed]:
    """`order` is the one that seeded this run. Tasks that start `afresh` lose their messages:
    those that they sent, and those that came to them from outside the run."""
    if not (speeches := _log(graph, order)):
        return []
    known = {path_id(graph.run, list(path)): path for path in paths}
    successor, parties = resumed_id(graph.run), set[Path]()

    def readdress(task: str) -> str:
        if (path := known.get(task)) is None:
            return task
        parties.add(path)
        return path_id(successor, list(path))

    seeds: list[Seed] = []
    for speech in speeches:
        owner = known.get(speech.sender, known.get(speech.to))
        if owner is not None and afresh(owner):
            continue
        moved = replace(speech, sender=readdress(speech.sender), to=readdress(speech.to))
        if speech.sender in known:  # If it runs again, this is the key that it will repeat.
            copy = speech.key.partition("#")[2]
            moved.key = f"{content_digest(moved.topic, moved.text, moved.to)}#{copy}"
        seeds.append(Seed([], Cell(speech=moved), f"{SPEECH}{len(seeds)}"))
    return seeds + [Seed(list(path), Cell(), PARTY) for path in sorted(parties)]


def _log(graph: Graph, order: str) -> list[Speech]:
    """Each message once, in the order in which the run's owner took them."""
    inherited: dict[int, Speech] = {}
    unanswered: dict[str, Speech] = {}
    said: dict[str, Speech] = {}  # By nonce.
    for record in graph.records("plant", "say", "noted", "heard"):
        match None if record.inferred else decode_body(record.raw):
            case Plant() as plant if plant.order == order:
                for seed in plant.seeds:
                    if seed.value.speech:
                        inherited[int(seed.cell.removeprefix(SPEECH))] = seed.value.speech
            case Say() as say:
                unanswered[say.nonce] = say.speech
            case Noted(nonce=nonce) if nonce in unanswered:
                said[nonce] = unanswered.pop(nonce)
            case Heard(nonce=nonce, speech=Speech() as speech) if speech.sender:
                said[nonce] = speech  # With the owner down, only a listener may know of it.
    log: dict[object, Speech] = {}
    for index, speech in enumerate([*(inherited[n] for n in sorted(inherited)), *said.values()]):
        log.setdefault((speech.sender, speech.key) if speech.sender else index, speech)
    return list(log.values())
