"""The cluster's nodes and tasks at one moment, as `byway ps` and `byway top` show them."""

from datetime import UTC, datetime

from msgspec import Struct

from byway.client.calls import exchange, on_every_node
from byway.client.connection import Connection
from byway.files.home import Home
from byway.protocol.operating import PeerReport
from byway.protocol.queries import Listing, ListTasks, TaskReport
from byway.protocol.requests import Ask
from byway.protocol.text import format_duration

LISTED_DEFAULT = 1000


class Survey(Struct):
    nodes: list[PeerReport]
    tasks: list[TaskReport]  # Oldest first.
    unreached: list[str]  # The nodes whose own tasks are not seen.
    truncated: bool


def survey(home: Home, limit: int, *, finished: bool = False) -> Survey:
    def visit(connection: Connection, peer: PeerReport) -> Listing:
        whole = exchange(connection, Ask(peer.id, ListTasks(finished)), Listing)
        while whole.next is not None and len(whole.tasks) <= limit:
            page = exchange(connection, Ask(peer.id, ListTasks(finished, whole.next)), Listing)
            whole.tasks += page.tasks
            whole.next = page.next
        return whole

    answers = on_every_node(home, visit)
    listings = [listing for _, listing in answers if listing]
    tasks = {task.id: task for listing in listings for task in listing.guests}
    tasks.update((task.id, task) for listing in listings for task in listing.tasks)
    # Running tasks matter most, and after them the newest.
    ranked = sorted(tasks.values(), key=lambda task: (task.state == "running", submitted(task)))
    return Survey(
        nodes=[peer for peer, _ in answers],
        tasks=sorted(ranked[-limit:], key=submitted),
        unreached=[peer.name for peer, listing in answers if listing is None],
        truncated=len(tasks) > limit,
    )


def submitted(task: TaskReport) -> str:
    return task.submitted or task.attempts[0].started or ""


def elapsed(task: TaskReport) -> str:
    """Of its latest attempt."""
    if not task.attempts or not (started := task.attempts[-1].started):
        return ""
    ended = task.attempts[-1].ended
    end = datetime.fromisoformat(ended) if ended else datetime.now(UTC)
    return format_duration(max(0.0, (end - datetime.fromisoformat(started)).total_seconds()))
