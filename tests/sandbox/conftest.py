"""One node for each mechanism and kind of user, shared by all the tests of a module."""

import pytest

from lab import enclosure
from sandbox.hosts import Box, require


def _box(tmp_path_factory, mechanism, user):
    require(mechanism)
    if user == "user":
        enclosure.require_real_root("becoming another user")
    box = Box(tmp_path_factory.mktemp("lab") / "ash", mechanism, user)
    try:
        box.up("--slots", 4)
        box.byway("secret", "set", "TOKEN", input=b"swordfish")
        yield box
    finally:
        print(box.log())
        box.close()


@pytest.fixture(
    scope="module", params=["bubblewrap-root", "bubblewrap-user", "landlock-root", "landlock-user"]
)
def box(request, tmp_path_factory):
    yield from _box(tmp_path_factory, *request.param.split("-"))


@pytest.fixture(scope="module")
def one_box(tmp_path_factory):
    """For what does not depend on the mechanism."""
    yield from _box(tmp_path_factory, "bubblewrap", "root")
