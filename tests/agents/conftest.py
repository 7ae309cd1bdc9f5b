import pytest

from agents.scripted import Server
from agents.serving import equip
from lab import Host


@pytest.fixture(scope="module")
def _served(isolated, tmp_path_factory):
    """An agent's fork server takes seconds to start, so a module's tests share a node."""
    host, server = Host("ash", tmp_path_factory.mktemp("lab") / "ash"), Server()
    try:
        equip(host, server)
        host.up("--slots", 4)
        yield host, server
    finally:
        print(host.log())
        host.close()
        server.close()


@pytest.fixture
def model(_served):
    """The server of `ash`. Give it a `script`."""
    server = _served[1]
    server.requests, server.faults = [], []
    yield server
    assert not server.faults, server.faults[0]


@pytest.fixture
def ash(_served, model, request):
    """A node that serves the scripted model. Commands start in a new, empty folder."""
    host = _served[0]
    top, host.cwd = host.cwd, host.cwd / f"{abs(hash(request.node.name))}"
    host.cwd.mkdir()
    yield host
    host.cwd = top


@pytest.fixture
def server():
    """For hosts of the test's own: see `equip`."""
    server = Server()
    yield server
    server.close()
    assert not server.faults, server.faults[0]
