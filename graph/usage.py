"""What a run's agents used, from the claims that they settled. A failed try counts too."""

from msgspec import Struct

from byway.graph.model import Graph
from byway.protocol.agents import Usage
from byway.protocol.messages import Spend
from byway.protocol.records import decode_body


class Bill(Struct):
    """By task. A task that is not metered is in neither."""

    own: dict[str, Usage] = {}
    tree: dict[str, Usage] = {}  # Its own, and that of all below it.


def bill(graph: Graph) -> Bill:
    calls: dict[tuple[str, str], Usage] = {}  # Each is told to every budget, and again in a replay.
    for record in graph.records("spend"):
        if isinstance(spend := decode_body(record.raw), Spend) and spend.usage:
            calls[spend.task, spend.key] = spend.usage
    found = Bill()
    parents = dict(graph.select("SELECT id, parent FROM tasks")) if calls else {}
    for (task, _), usage in calls.items():
        found.own[task] = found.own.get(task, Usage()) + usage
    for task, usage in found.own.items():
        above: str | None = task
        while above:
            found.tree[above] = found.tree.get(above, Usage()) + usage
            above = parents.get(above)
    return found
