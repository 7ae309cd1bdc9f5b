"""`--send` and relative commands, between real daemons on hosts that share no folder."""

import hashlib
import os
import random

import pytest
from daily.projects import AWAIT, LIST, Project, picture, sh

from byway.client.bulk import send_tree
from byway.client.session import Session
from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.files.scan import scan_folder
from byway.protocol.errors import BywayError
from lab import require, wait_until


def received_bytes(host):
    table = host.run(["cat", "/proc/net/dev"]).stdout.decode()
    return int(table.partition("eth0:")[2].split()[0])


def test_a_dirty_checkout_is_sent_less_what_git_ignores(project):
    project.write({".gitignore": "*.log\nbuild/\n", "a": "old", "gone": "", "tracked.log": ""})
    project.git("init")
    project.git("add", "-f", ".")
    project.write({"a": "new", "untracked": "", "x.log": "", "build/out": ""})
    (project / "gone").unlink()
    assert project.listing() == []
    assert project.listing("--send", ".") == [".gitignore", "a", "tracked.log", "untracked"]
    assert project.delegate("--send", ".", "--", "cat", "a").stdout == b"new"
    named = project.listing("--send", "x.log", "--send", "build")
    assert named == ["build", "build/out", "x.log"]


def test_a_path_inside_keeps_its_place_and_one_outside_goes_by_its_name(project):
    project.write({"src/lib/a": "", "src/b": "", "../elsewhere/data/c": ""})
    sent = project.listing("--send", project / "src/lib", "--send", "../elsewhere/data/")
    assert sent == ["data", "data/c", "src", "src/lib", "src/lib/a"]


def test_a_relative_command_is_sent_alone(project):
    script = f"#!/bin/sh\n{LIST[2]}"
    project.write({"job.sh": script, "bin/deep.sh": script, "../above.sh": script, "other": ""})
    assert project.delegate("--", "./job.sh").stdout == b"job.sh\n"
    assert project.delegate("--", "bin/deep.sh").stdout == b"bin\nbin/deep.sh\n"
    assert project.delegate("--", "../above.sh").stdout == b"above.sh\n"
    assert project.delegate("--send", "other", "--", "./job.sh").stdout == b"job.sh\nother\n"
    assert project.delegate("--", "./missing.sh", check=False).returncode == 127


def test_a_home_is_sent_only_when_forced_and_a_node_folder_never(node):
    home = node.home.parent
    (home / "mine").touch()
    options = {"cwd": home, "env": {"HOME": str(home)}}
    refused = node.delegate("--send", ".", "--", "true", check=False, **options)
    assert (refused.returncode, b"--force" in refused.stderr) == (125, True)
    assert node.delegate("--send", ".", "--force", "--", *LIST, **options).stdout == b"mine\n"
    refused = node.delegate("--send", node.home, "--force", "--", "true", check=False)
    assert (refused.returncode, b"never sent" in refused.stderr) == (125, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--send", "missing"], b"missing: No such file"),
        (["--fetch", "../up"], b"not a path inside"),
        (["--fetch", "/etc/hostname"], b"not a path inside"),
        (["--out", "there"], b"without --fetch"),
        (["--cwd", ".", "--send", "."], b"--cwd"),
        (["--cwd", ".", "--setup", "true"], b"--cwd"),
        (["--cwd", ".", "--patch", "p"], b"--cwd"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(project, options, cause):
    done = project.delegate(*options, "--", "echo", "ran", check=False)
    assert (done.returncode, done.stdout) == (125, b"")
    assert cause in done.stderr


def test_modes_symlinks_empty_folders_and_odd_names_survive_the_round_trip(project):
    names = ["a b", "new\nline", "-rf", "*", "q\"'\\", "é", os.fsdecode(b"\xff\xfe"), "n" * 255]
    project.write({f"in/{name}": os.fsencode(name) for name in names})
    project.write({"in/run.sh": "", "in/private": "x", "in/locked/file": "y"})
    (project / "in/empty").mkdir()
    for name, target in {"link": "a b", "dangling": "no", "outside": "/etc", "up": ".."}.items():
        (project / "in" / name).symlink_to(target)
    (project / "in/private").chmod(0o400)
    (project / "in/locked").chmod(0o555)
    project.delegate("--send", "in", "--fetch", "in", "--out", "back", "--", "true")
    assert picture(project / "back/in") == picture(project / "in")


def test_children_start_with_what_their_parent_was_sent(project):
    project.write({"data": "sent\n", "own": "own\n"})
    script = r"""
        echo edited > data
        printf '#!/bin/sh\ncat data' > made.sh; chmod +x made.sh
        delegate --on ash -- delegate --on birch -- cat data
        delegate --on ash -- ./made.sh
        delegate --on ash --send . -- cat data
        delegate --on ash --send own -- ls
    """
    assert project.delegate("--send", ".", *sh(script)).stdout == b"sent\nsent\nedited\nown\n"


def test_a_task_passes_on_an_ignored_file_that_it_was_sent(project):
    project.write({".gitignore": "*.bin\n", "model.bin": "weights"})
    script = "touch junk.bin; delegate --on ash --send . -- ls"
    done = project.delegate("--send", ".", "--send", "model.bin", *sh(script))
    assert done.stdout == b"model.bin\n"


def test_only_what_the_peer_lacks_is_sent_again(project):
    dice = random.Random(1)
    project.write({f"d{n % 10}/f{n}": dice.randbytes(8000) for n in range(500)})
    project.delegate("--send", ".", "--", "true")
    project.write({"d7/f7": "edited"})
    before = received_bytes(project.birch)
    assert project.delegate("--send", ".", "--", "cat", "d7/f7").stdout == b"edited"
    assert received_bytes(project.birch) - before < 500 * 8000 / 100


def test_a_file_that_changes_after_the_scan_is_named_and_the_session_goes_on(node):
    session, folder = Session(Home(str(node.home)), print), node.cwd / "sent"
    folder.mkdir()
    for size in (0, -1, 1):
        (folder / "busy").write_bytes(b"a" * (1 << 20))
        snapshot = scan_folder(str(folder))
        (folder / "busy").write_bytes(b"b" * ((1 << 20) + size))
        with pytest.raises(BywayError, match="busy changed"):
            send_tree(session, snapshot)
    for number in range(20):  # More than one deposit takes.
        (folder / str(number)).write_bytes(os.urandom(300_000))
    assert Blobs(session.home).has(send_tree(session, scan_folder(str(folder))))
    session.disconnect()


def test_an_interrupted_transfer_goes_on_where_it_stopped(lan):
    require("tc")
    project = Project(*lan.cluster(2))
    ash, birch, content = project.ash, project.birch, random.Random(2).randbytes(8 << 20)
    project.write({"large": content})
    ash.run(["sh", "-c", "tc qdisc add dev eth0 root tbf rate 16mbit burst 64k limit 1m"])
    client = project.spawn("--send", "large", "--", "sha256sum", "large")
    daemon, digest = birch.daemon(), hashlib.sha256(content).hexdigest()
    partial = birch.home / "spool" / f"{digest}.part"
    wait_until(lambda: partial.exists() and partial.stat().st_size >= len(content) / 2)
    daemon.kill()
    daemon.wait()
    ash.run(["tc", "qdisc", "del", "dev", "eth0", "root"])
    before = received_bytes(birch)
    birch.up()
    assert client.communicate()[0].split()[0].decode() == digest
    assert 0 < received_bytes(birch) - before < 0.75 * len(content)


@pytest.mark.parametrize("setup", [[], ["--setup", "true"]], ids=["plain", "setup"])
def test_a_task_spoils_neither_the_cache_nor_a_neighbour(project, gate, setup):
    project.write({"data": "intact"})
    waiting = project.spawn("--send", ".", *setup, *sh(f"echo; {AWAIT}; cat data", gate))
    waiting.stdout.readline()
    project.delegate("--send", ".", *setup, *sh("printf broken 1<> data"))
    gate.touch()
    assert waiting.stdout.read() == b"intact"
    assert project.delegate("--send", ".", *setup, "--", "cat", "data").stdout == b"intact"


def test_a_batch_sends_its_files_to_each_item_and_a_script_may_be_the_item(project):
    project.write({"a.sh": "cat data", "b.sh": "cat data data", "data": "x"})
    done = project.delegate("--each", "--send", ".", "--", "./{}", input=b"a.sh\nb.sh\n")
    assert done.stdout == b"xxx"
