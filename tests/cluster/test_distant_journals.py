"""`gather --from ssh://HOST`, against real OpenSSH on hosts whose daemons are down."""

import json
import sqlite3
from contextlib import closing
from typing import NamedTuple

import pytest

from lab import Host, Lan, Sshd

BOTH = ("--from", "ssh://ash", "ssh://birch")


class Stopped(NamedTuple):
    lan: Lan
    laptop: Host
    ash: Sshd
    birch: Sshd
    graph: dict  # As it was gathered while they ran.


@pytest.fixture(scope="module")
def stopped(isolated, tmp_path_factory):
    with Lan(tmp_path_factory.mktemp("lab")) as lan:
        ash, birch = lan.cluster(2)
        ash.delegate("--on", "birch", "--", "delegate", "--on", "ash", "--", "seq", "3000")
        graph = ash.json("gather", "last")
        ash.down()
        birch.kill_daemon()  # Which leaves its latest records in the write-ahead log.
        laptop, near, far = lan.add(), Sshd(ash), Sshd(birch)
        lan.cut(laptop, birch)
        near.admit(laptop)
        far.admit(laptop, jump=near)
        (ash.cwd / ".ssh" / "rc").write_text("printf 'Welcome!'; echo 'You have mail.' >&2\n")
        yield Stopped(lan, laptop, near, far, graph)
        assert not laptop.home.exists()


def test_the_graph_is_the_one_that_the_daemons_gave(stopped):
    graph = stopped.laptop.json("gather", "last", *BOTH)
    assert graph["complete"] and graph["tasks"] == stopped.graph["tasks"]
    ids = {record["id"] for record in graph["records"]}
    assert ids >= {record["id"] for record in stopped.graph["records"]}


def test_output_comes_too_and_a_prefix_and_a_path_will_do(stopped):
    laptop, journal = stopped.laptop, stopped.birch.host.home / "journal.db"
    sources = "ssh://ash", f"ssh://birch{journal}"
    laptop.gather(stopped.graph["run"][:8], "-o", "run.db", "--from", *sources)
    with closing(sqlite3.connect(laptop.cwd / "run.db")) as database:
        texts = {text for (text,) in database.execute("SELECT text FROM outputs")}
    assert texts == {"".join(f"{number}\n" for number in range(1, 3001))}


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("ssh://birch/nowhere", "there is no journal to read at /nowhere/journal.db"),
        ("ssh://ash:9", "Connection refused; check that `ssh -p 9 ash` works"),
        ("ssh://", "is not an ssh address"),
    ],
)
def test_a_host_that_cannot_be_read_is_a_gap(stopped, source, said):
    done = stopped.laptop.gather("last", "--json", "--from", "ssh://ash", source, check=False)
    assert done.returncode == 3 and said in done.stderr.decode()
    assert json.loads(done.stdout)["unreached"] == ["birch"]


def test_an_unknown_or_changed_host_key_is_refused(stopped):
    visitor, sshd = stopped.lan.add(), Sshd(stopped.lan.add())
    sshd.admit(visitor, known=False)
    argv = "last", "--from", f"ssh://{sshd.host.name}"
    done = visitor.gather(*argv, check=False)
    assert done.returncode == 125 and b" is unknown; run `ssh " in done.stderr
    assert "Accepted" not in sshd.log()
    sshd.admit(visitor)
    sshd.change_key()
    assert b" has changed; if it was reinstalled" in visitor.gather(*argv, check=False).stderr
    assert "Accepted" not in sshd.log()
