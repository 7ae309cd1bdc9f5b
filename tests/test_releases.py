"""The first release, out of git's history, beside this one and then replaced by it."""

import json
import subprocess

import pytest

from lab import enclosure, installing, wait_until
from lab.engines import StandIn

FIRST_RELEASE = "ae44706"

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def old_programs(tmp_path_factory):
    enclosure.require("git", "tar")
    source = tmp_path_factory.mktemp("source")
    archive = ["git", "-C", installing.CHECKOUT, "archive", FIRST_RELEASE]
    if (packed := subprocess.run(archive, capture_output=True)).returncode:
        raise enclosure.Unavailable("this copy lacks the history of the first release")
    subprocess.run(["tar", "-xC", source], input=packed.stdout, check=True)
    return installing.install(source, tmp_path_factory.mktemp("old"))


def test_what_it_stored_opens_whole(host, old_programs):
    old = {"PATH": f"{old_programs}:{host.env['PATH']}"}
    host.delegate("--", "sh", "-c", "delegate -- seq 5000", env=old)
    before = host.json("gather", "last", env=old)
    host.gather("last", "-o", "run.db", env=old)
    host.byway("down", env=old)

    host.up()
    assert host.json("gather", "last") == host.json("gather", "run.db") == before
    assert len(host.byway("logs", "last").stdout.split()) == 5000
    assert host.json("gather", "last", env=old) == before


def test_it_can_use_borrowed_nodes_as_a_member(lan, old_programs):
    ash, birch = lan.enrol(2)
    birch.env["PATH"] = f"{old_programs}:{birch.env['PATH']}"
    for host in ash, birch:
        host.up("--slots", 0)
    StandIn(ash, [lan.add()], lan.shared / "engine")
    ash.byway("grow", "slurm", "--wait", "--scratch", lan.shared, "--time", "10m")
    birch.byway("peers", "--wait", 3)
    assert birch.delegate("--", "delegate", "--", "echo", "hi").stdout == b"hi\n"
    run = birch.json("gather", "last")["run"]

    outlasting = birch.detach("--timeout", "1h", "--", "true")

    def declines():
        records = ash.json("gather", outlasting)["records"]
        return [record for record in records if record["kind"] == "decline"]

    wait_until(declines)
    ash.byway("grow", "release", "--all")
    assert (
        json.loads(birch.byway("wait", outlasting, "--json", check=False).stdout)["attempts"] == []
    )
    assert ash.json("gather", run)["complete"]
    assert birch.gather(run, check=False).returncode == 3
