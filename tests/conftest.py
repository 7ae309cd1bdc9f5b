"""Puts the whole run inside closed namespaces, and offers the lab as fixtures."""

import os

import pytest

from lab import enclosure


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if not hasattr(config, "workerinput"):
        enclosure.enclose()
    elif enclosure.MARK in os.environ:
        enclosure.own_network()  # Or xdist's workers would hear each other on the loopback.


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
