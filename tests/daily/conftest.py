"""Two hosts that share no folder, for the tests of files."""

import pytest
from daily.projects import Project

from lab import Lan


@pytest.fixture(scope="module")
def pair(isolated, tmp_path_factory):
    """One cluster for all the tests that leave its daemons alone."""
    with Lan(tmp_path_factory.mktemp("lab")) as lan:
        lan.cluster(2, slots=3)
        yield lan


@pytest.fixture
def gate(pair, tmp_path):
    """A path that both hosts see, where nothing is yet."""
    return pair.shared / tmp_path.name


@pytest.fixture
def project(pair, tmp_path):
    return Project(*pair.hosts, tmp_path.name)


@pytest.fixture
def ash(pair):
    return pair.hosts[0]


@pytest.fixture
def shared(pair, tmp_path):
    """A new folder that both hosts see."""
    (folder := pair.shared / tmp_path.name).mkdir()
    return folder
