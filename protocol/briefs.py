"""What a daemon tells an agent's process. It goes by socket, and is never written down."""

from byway.protocol.agents import Model
from byway.protocol.codec import Plain
from byway.protocol.tasks import Task


class Brief(Plain):
    task: Task
    attempt: int
    home: str
    node: str
    node_name: str
    path: bytes  # The node's own PATH, and never the task's: the agent's process is not confined.
    model: Model | None  # None for a workflow.
    key: bytes
    confine: list[str]  # The words to put before each tool's command. Empty with no sandbox.
    ending: str  # The file for its Ending.
