"""Meshes in this process, on real sockets. An `async def` test runs under trio, with `grove`."""

import inspect
from contextlib import asynccontextmanager

import pytest
import trio

from byway.files.config import Config
from byway.files.home import Home
from byway.peers.certificates import certify_node
from byway.peers.channel import Channel, member_context
from byway.peers.handshake import own_hello
from byway.peers.identity import Membership, enrol, found_cluster, load_authority, load_identity
from byway.peers.mesh import Mesh
from byway.peers.tcp import connect
from byway.peers.wire import Choice
from byway.protocol.queries import Done
from byway.protocol.tasks import Member
from lab.waiting import PATIENCE_SECONDS


class Node:
    """A member's folder, its mesh while that runs, and the mesh's listener."""

    def __init__(self, grove, home):
        self.grove = grove
        self.home = home
        self.identity = load_identity(home)
        self.id, self.name = self.identity.id, self.identity.name
        self.member = Member(self.id, self.name, "epoch", 3, {"tree": self.name}, "1.2.3")
        self.events = []
        self.received = []
        self.alive = set()
        self.reading = trio.Event()
        self.reading.set()

    async def start(self, *peers, **settings):
        addresses = [peer if isinstance(peer, str) else peer.address for peer in peers]
        usual = {"port": 0, "interfaces": ["lo"], "discovery": [], "peers": addresses}
        self.mesh = Mesh(self.home, self.identity, self.member, Config(**usual | settings), self)
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        await self.grove.nursery.start(self._run)
        self.address = self.mesh.addresses()[0]
        return self

    async def _run(self, task_status):
        with self._scope:
            await self.mesh.run(task_status)
        self._stopped.set()

    async def stop(self):
        self._scope.cancel()
        await self._stopped.wait()

    def report(self, other):
        return next((each for each in self.mesh.reports() if each.id == other.id), None)

    async def sees(self, other, state="alive"):
        await self.grove.until(lambda: (report := self.report(other)) and report.state == state)
        assert (other.id in self.alive) == (state == "alive")

    @asynccontextmanager
    async def by_hand(self, server, **changes):
        """A connection with this node's certificate, to a mesh, for a test to speak on."""
        stream, _ = await connect(server.address, PATIENCE_SECONDS)
        async with stream:
            channel = Channel(stream, member_context(self.home, server=False))
            await channel.secure()
            channel.allow_frames(1 << 22)
            if changes.pop("hello", True):
                hello = own_hello(self.member, [])
                for field, value in changes.items():
                    setattr(hello, field, value)
                await channel.send(hello)
                if self.id < server.id:
                    await channel.send(Choice(keep=True))
            yield channel

    def peer_up(self, member):
        self.events.append(("up", member.name))
        self.alive.add(member.id)

    def peer_down(self, node_id):
        self.events.append(("down", node_id))
        self.alive.remove(node_id)

    def revoked(self, node_id, reason):
        self.events.append(("revoked", node_id))

    async def traffic(self, node_id, batch):
        assert node_id in self.alive
        await self.reading.wait()
        self.received += batch

    async def answer(self, node_id, query):
        return await self.respond(query)

    async def respond(self, query):
        return Done()


class Grove:
    def __init__(self, folder):
        self.folder = folder
        self.nursery = None

    def home(self, name):
        return Home(str(self.folder / name))

    def cluster(self, *names):
        """Members that are not running yet. The first has the authority."""
        founder = found_cluster(self.home(names[0]), names[0])
        authority = load_authority(self.home(names[0]))
        for name in names[1:]:
            key = load_identity(self.home(name)).key.public_key()
            certificate = certify_node(authority, key, name)
            enrol(self.home(name), Membership(certificate, founder.membership.authority))
        return [Node(self, self.home(name)) for name in names]

    def node(self, name):
        return Node(self, self.home(name))

    async def pair(self):
        ash, birch = self.cluster("ash", "birch")
        await birch.start(await ash.start())
        await self.converge(ash, birch)
        return ash, birch

    async def converge(self, *nodes):
        for node in nodes:
            for other in nodes:
                if other is not node:
                    await node.sees(other)

    async def until(self, condition):
        with trio.fail_after(PATIENCE_SECONDS):
            while not condition():
                await trio.sleep(0.005)


@pytest.fixture
def grove(tmp_path, isolated):
    return Grove(tmp_path)


def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}

    async def run():
        async with trio.open_nursery() as arguments["grove"].nursery:
            with trio.fail_after(2 * PATIENCE_SECONDS):
                await test(**arguments)
            arguments["grove"].nursery.cancel_scope.cancel()

    trio.run(run)
    return True
