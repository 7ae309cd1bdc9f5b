"""examples/shards, on a dirty checkout that only one of three hosts has."""

from xml.etree import ElementTree

from lab import require

# Each host has one slot, so three tests that wait for each other are on three hosts.
MEETING = """
import os, pathlib, time
import prices

def test_price():
    meeting = pathlib.Path({folder!r})
    (meeting / os.environ["BYWAY_NODE"]).touch()
    while len(os.listdir(meeting)) < 3:
        time.sleep(0.05)
    assert prices.PEAR == {price}
"""


def test_every_junit_file_comes_back_from_a_dirty_checkout(lan, example):
    require("git")
    ash, *_ = lan.cluster(3, slots=1)
    shards = example("shards", ash)
    tests = shards.path / "tests"
    tests.mkdir()

    def write_test(name, price):
        (tests / f"test_{name}.py").write_text(MEETING.format(folder=str(lan.shared), price=price))

    (shards.path / ".gitignore").write_text("test_ignored.py\n")
    (shards.path / "prices.py").write_text("PEAR = 1\n")
    (tests / "test_empty.py").touch()
    for name, price in {"cart": 1, "prices": 2, "deleted": 2, "ignored": 2}.items():
        write_test(name, price)
    commit = "git init && git add . && git -c user.name=t -c user.email=t@example.org commit -m a"
    ash.run(["sh", "-c", commit], cwd=shards.path)
    (shards.path / "prices.py").write_text("PEAR = 2\n")
    (tests / "test_deleted.py").unlink()
    write_test("untracked", 2)

    done = shards.run(check=False)
    assert done.returncode == 123, done.stderr
    suites = {
        path.parent.name: ElementTree.parse(path).find("testsuite").attrib
        for path in ash.cwd.glob("reports/*/junit.xml")
    }
    assert {name: (suite["tests"], suite["failures"]) for name, suite in suites.items()} == {
        "tests%2Ftest_cart.py": ("1", "1"),
        "tests%2Ftest_empty.py": ("0", "0"),
        "tests%2Ftest_prices.py": ("1", "0"),
        "tests%2Ftest_untracked.py": ("1", "0"),
    }
    assert {suite["hostname"] for suite in suites.values()} == {"ash", "birch", "cedar"}
    assert b"1 of 4 items did not succeed" in done.stderr
