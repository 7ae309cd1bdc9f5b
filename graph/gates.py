"""The gates at which a run's tasks waited, and who opened them."""

from msgspec import Struct

from byway.graph.model import Graph
from byway.protocol.ids import gate_id
from byway.protocol.readable import timestamp
from byway.protocol.records import Hold, Ruling, decode_body


class GateRow(Struct):
    id: str
    task: str
    rule: str
    why: str
    node: str | None  # Whose own policy asked. None for `--ask` and `--policy`.
    held: str
    answer: str | None = None  # approved or denied,
    user: str | None = None  # by this user,
    user_node: str | None = None  # on this node,
    reason: str | None = None  # for this reason,
    answered: str | None = None  # at this time.

    @property
    def line(self) -> str:
        reason = f": {self.reason}" if self.reason else ""
        fate = f"{self.answer} by {self.user} on {self.user_node}{reason}"
        return f"gate ({self.why or self.rule}) {fate if self.answer else 'not answered'}"


def gates(graph: Graph) -> list[GateRow]:
    found: dict[str, GateRow] = {}
    for record in graph.records("hold", "ruling"):
        match decode_body(record.raw):
            case Hold(task=task, rule=rule, node=node):
                gate, asker = gate_id(task, rule.id), graph.names[node] if node else None
                found[gate] = GateRow(
                    gate, task, rule.text, rule.why, asker, timestamp(record.time)
                )
            case Ruling() as ruling if row := found.get(gate_id(ruling.task, ruling.rule)):
                row.answer = "approved" if ruling.approved else "denied"
                row.user, row.user_node = ruling.user, graph.names[ruling.node]
                row.reason, row.answered = ruling.why or None, timestamp(record.time)
    return list(found.values())
