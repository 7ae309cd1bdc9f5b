"""Puts the whole run inside closed namespaces, and offers the lab as fixtures."""

import os

import pytest

from lab import Host, Lan, enclosure
from lab.terminal import Terminal

HOSTS = pytest.StashKey[list]()


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if not hasattr(config, "workerinput"):
        enclosure.enclose()
    elif enclosure.MARK in os.environ:
        enclosure.own_network()  # Or xdist's workers would hear each other on the loopback.


def pytest_configure(config):
    config.addinivalue_line("markers", "slots(n): how many slots the `node` fixture has")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [
            (f"daemon.log of {host.name}", host.log()) for host in item.stash.get(HOSTS, [])
        ]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())


def _skip_if_unavailable():
    try:
        return (yield)
    except enclosure.Unavailable as reason:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(reason))


@pytest.fixture(scope="session", autouse=True)
def _no_real_home(tmp_path_factory):
    """A test that names no node's folder must not end up in the user's."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["BYWAY_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def isolated():
    """Ask for this before opening a port. The only interface is then a private loopback."""
    enclosure.require_enclosure()


@pytest.fixture
def host(request, tmp_path_factory):
    """A `Host` called ash, with no network and no daemon yet."""
    host = Host("ash", tmp_path_factory.mktemp("lab") / "ash")
    request.node.stash[HOSTS] = [host]
    yield host
    host.close()


@pytest.fixture
def node(request, host):
    """That host, running a private daemon with two slots, or as `@pytest.mark.slots(n)` says."""
    marker = request.node.get_closest_marker("slots")
    host.up("--slots", marker.args[0] if marker else 2)
    return host


@pytest.fixture
def lan(request, isolated, tmp_path_factory):
    """A `Lan` with no hosts yet. Most tests begin `ash, birch, cedar = lan.cluster(3)`."""
    with Lan(tmp_path_factory.mktemp("lab")) as lan:
        request.node.stash[HOSTS] = lan.hosts
        yield lan


@pytest.fixture
def terminal():
    yield (terminal := Terminal())
    os.close(terminal.ours)
    os.close(terminal.theirs)
