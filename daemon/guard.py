"""What a sandboxed task may ask of its daemon. Whatever is not listed here is refused.

A sandbox can reach only the socket in the node's porch, and all that comes in there passes through
here. A task gets at its own children, cells and files, and at its run's bus.
"""

import trio

from byway.daemon.cluster import Cluster
from byway.daemon.core.node import Node
from byway.daemon.core.rows import Hosted
from byway.daemon.grants import Grants, blobs_in
from byway.daemon.runner import Runner
from byway.daemon.server import Client, Service
from byway.daemon.workspace import grants_path
from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.files.trees import entries_under, pages_of
from byway.protocol import operating, queries, requests
from byway.protocol.errors import BywayError, Unreachable
from byway.protocol.requests import Ask, ClientRequest, Reply
from byway.protocol.tasks import Data, Task
from byway.protocol.trees import blob_of, check_manifest_size


def is_allowed(request: ClientRequest, task: Task, keeper: str, grants: Grants) -> bool:
    """As to its kind and the tasks that it names. Its blobs and its nonce are checked apart."""
    match request:
        case (
            requests.Delegate()
            | requests.Track()
            | requests.Keep()
            | requests.Nap()
            | requests.Listen()
            | requests.Save()
            | requests.Whereabouts()
            | operating.Peers()
            | requests.Lacking()
            | requests.Deposit()
            | requests.Upload()
            | requests.Download()
            | requests.Cancel(match=None)
            | queries.Chunk()
            | Ask(query=queries.ReadBlob() | queries.ReadBlobs())
            | Ask(query=queries.Find() | queries.ReadCheckpoints())  # Their answers are sifted.
        ):
            return True
        case requests.Watch(match=it) | requests.Cancel(match=it) | requests.Supply(match=it):
            return it is not None and it.task in grants and (it.run, it.owner) == (task.run, keeper)
        case Ask(query=queries.ReadItems(task=batch)):
            return batch in grants
        case requests.Speak(to=to):
            return to is None or to.run == task.run
    return False


def _refusal(what: str) -> BywayError:
    hint = "it may use only its own children and files; do this outside the sandbox"
    return BywayError(f"a sandboxed task may not {what}", hint)


class Guard:
    def __init__(
        self, home: Home, node: Node, cluster: Cluster, runner: Runner, service: Service
    ) -> None:
        self._home = home
        self._node = node
        self._cluster = cluster
        self._runner = runner
        self._service = service
        self._grants: dict[str, Grants] = {}

    def identify(self, pid: int) -> str | None:
        """Once, as it connects: later its pid might be another's."""
        try:
            return self._runner.attempt_above(pid)
        except Unreachable:
            return None

    async def __call__(self, client: Client, request: ClientRequest) -> None:
        if client.attempt is None:
            raise Unreachable("this process is part of no task whose worker answers")
        caller = self._node.desk.caller(client.attempt)
        if not caller.definition.spec.sandbox:
            raise BywayError("this socket is for sandboxed tasks", "give the task --sandbox")
        grants = self._grants_of(caller)
        screened = _Screened(client, caller, grants, self._node)
        screened.admit(request)
        match request:
            case requests.Lacking(blobs):  # What it was not given it must send, to prove it has it.
                screened.withheld = [data for data in blobs if data not in grants]
                request = requests.Lacking([data for data in blobs if data in grants])
            case requests.Deposit(contents, root):
                grants.add(map(blob_of, contents))
                if root is not None:
                    screened.require(pages_of(root))
                    screened.require(await trio.to_thread.run_sync(self._below, root))
                    grants.add([blob_of(root, tree=True)])
            case Ask(node, queries.ReadBlob() | queries.ReadBlobs()):
                for tree in (data for data in blobs_in(request) if data.tree):
                    await self._open(tree, node, grants)
        await self._service(screened, request)

    def _grants_of(self, caller: Hosted) -> Grants:
        if caller.id not in self._grants:
            running = self._runner.is_running
            self._grants = {key: kept for key, kept in self._grants.items() if running(key)}
            path = grants_path(self._home, caller.id)
            self._grants[caller.id] = Grants(path, caller.definition.spec)
        return self._grants[caller.id]

    async def _open(self, tree: Data, holder: str, grants: Grants) -> None:
        """To be given a tree is to be given its files, and a reader starts at the root."""
        check_manifest_size(tree.size)
        await self._cluster.ask(self._cluster.me, queries.Pull(tree, [holder]), queries.Done)
        root = Blobs(self._home).read(tree, 0, tree.size)
        grants.add(await trio.to_thread.run_sync(self._below, root))

    def _below(self, root: bytes) -> list[Data]:
        entries = entries_under(root, Blobs(self._home))
        return pages_of(root) + [entry.content for entry in entries if entry.content.blob]


class _Screened(Client):
    """A client whose further requests are checked too, and whose answers become its grants."""

    __slots__ = ("_caller", "_grants", "_keeper", "_task", "_tickets", "withheld")

    def __init__(self, client: Client, caller: Hosted, grants: Grants, node: Node) -> None:
        self.__dict__ = vars(client)  # Shared, not copied: the server will note when it is gone.
        self.withheld: list[Data] = []
        self._caller = caller
        self._task = caller.definition
        self._grants = grants
        self._keeper = node.desk.owner_for(caller.id, "")
        self._tickets = node.context.tables.tickets

    def admit(self, request: ClientRequest) -> None:
        if not is_allowed(request, self._task, self._keeper, self._grants):
            raise _refusal("ask for that")
        if not isinstance(request, requests.Lacking):
            self.require(list(blobs_in(request)))
        # A repeated nonce gets the first one's answer, and a root's nonce is its run's id.
        for one in request.requests if isinstance(request, requests.Track) else [request]:
            ticket = (nonce := getattr(one, "nonce", None)) and self._tickets.get(nonce)
            if ticket and ticket.caller != self._caller.id:
                raise _refusal("repeat a request that is not its own, or was cancelled")

    def require(self, blobs: list[Data]) -> None:
        if stranger := next((data for data in blobs if data not in self._grants), None):
            raise _refusal(f"name the blob {stranger.blob[:12]}, which it was not given")

    async def receive(self, *, patient: bool = False) -> ClientRequest:
        self.admit(request := await super().receive(patient=patient))
        return request

    async def send(self, reply: Reply) -> None:
        match reply:
            case requests.Lacking(blobs):
                return await super().send(requests.Lacking(blobs + self.withheld))
            case requests.Located(child):
                self._grants.add([child.task])
            case requests.Progress(located):
                self._grants.add(child.task for child in located.values())
            case queries.Matches(matches):
                reply = queries.Matches([it for it in matches if it.run == self._task.run])
            case queries.Checkpoints(found, more):
                own = [it for it in found if it.of == self._task.id or it.of in self._grants]
                reply = queries.Checkpoints(own, more and bool(own))
        self._grants.add(blobs_in(reply))
        return await super().send(reply)
