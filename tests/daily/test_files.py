"""Files in and out, between real daemons on hosts that share no folder."""

import hashlib
import os
import random
import stat
import sys
from pathlib import Path

import pytest

from lab import Lan, require, wait_until

LIST = ["sh", "-c", "find . -mindepth 1 | cut -c3- | LC_ALL=C sort"]
AWAIT = 'until [ -e "$0" ]; do sleep 0.05; done'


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


class Project:
    """A folder on one host, from which tasks go to another."""

    def __init__(self, ash, birch, name="project"):
        self.ash, self.birch, self.path = ash, birch, ash.cwd / name
        self.path.mkdir()

    def __truediv__(self, name):
        return self.path / name

    def write(self, files):
        for name, content in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            if name.endswith(".sh"):
                (self / name).chmod(0o755)

    def run(self, *argv, **options):
        return self.ash.run(argv, cwd=self.path, **options)

    def delegate(self, *arguments, **options):
        return self.run("delegate", "--on", "birch", *arguments, **options)

    def spawn(self, *arguments):
        return self.ash.spawn(["delegate", "--on", "birch", *arguments], cwd=self.path)

    def listing(self, *options):
        return self.delegate(*options, "--", *LIST).stdout.decode().split()

    def git(self, *arguments):
        require("git")
        return self.run("git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments)


@pytest.fixture
def project(pair, tmp_path):
    return Project(*pair.hosts, tmp_path.name)


def sh(script, *arguments):
    return ["--", "sh", "-c", script, *arguments]


def picture(folder):
    """Each path's mode, with its content or target."""

    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {
        str(path.relative_to(folder)): (stat.filemode(path.lstat().st_mode), content(path))
        for path in folder.rglob("*")
        if ".git" not in path.parts
    }


def damage(host, content):
    blob = host.home / "blobs" / hashlib.sha256(content).hexdigest()
    blob.chmod(0o600)
    blob.write_bytes(content[::-1])
    return blob


def received_bytes(host):
    table = Path(f"/proc/{host.processes()[0].pid}/net/dev").read_text()
    return int(table.partition("eth0:")[2].split()[0])


# Sending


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


def test_an_interrupted_transfer_goes_on_where_it_stopped(lan):
    require("tc")
    project = Project(*lan.cluster(2))
    ash, birch, content = project.ash, project.birch, random.Random(2).randbytes(8 << 20)
    project.write({"large": content})
    ash.run(
        [
            "tc",
            "qdisc",
            "add",
            "dev",
            "eth0",
            "root",
            "tbf",
            "rate",
            "16mbit",
            "burst",
            "64k",
            "limit",
            "1m",
        ]
    )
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


@pytest.mark.parametrize("setup", [[], ["--setup", "true"]], ids=["plain", "setup"])
def test_a_damaged_blob_on_the_executor_is_fetched_again(project, setup):
    content = project.path.name.encode()
    project.write({"data": content})
    project.delegate("--send", ".", "--", "true")
    damage(project.birch, content)
    assert project.delegate("--send", ".", *setup, "--", "cat", "data").stdout == content


def test_a_missing_blob_on_the_executor_is_fetched_again(project):
    project.write({"data": "soon missing"})
    project.delegate("--send", ".", "--", "true")
    damage(project.birch, b"soon missing").unlink()
    assert project.delegate("--send", ".", "--", "cat", "data").stdout == b"soon missing"


@pytest.mark.parametrize("executor", ["ash", "birch"])
@pytest.mark.parametrize("copies", [1, 40_000], ids=["small", "large"])
def test_a_damaged_blob_on_the_owner_is_refused_and_can_be_sent_again(project, executor, copies):
    content = f"on the owner, for {executor}".encode() * copies
    project.write({"data": content})
    project.run("delegate", "--on", "ash", "--send", ".", "--", "true")
    damage(project.ash, content)
    command = ["delegate", "--on", executor, "--send", ".", "--", "cat", "data"]
    done = project.run(*command, check=False)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"does not match its hash" in done.stderr
    assert project.run(*command).stdout == content


# Setup


def test_setup_runs_once_for_each_node_and_tree(project, gate):
    project.write({"data": "1"})
    setup = f'echo "$BYWAY_NODE" >> {gate}; echo noise; sleep 0.5; cp data made'
    options = ["--send", ".", "--setup", setup]
    done = project.delegate(*options, "--each", *sh("cat made; rm made"), input=b"a\nb\nc\nd\n")
    assert (done.stdout, done.stderr) == (b"1111", b"noise\n")
    assert project.run("delegate", "--all", *options, "--", "cat", "made").stdout == b"11"
    project.write({"data": "2"})
    assert project.delegate(*options, "--", "cat", "made").stdout == b"2"
    assert gate.read_text().split() == ["birch", "ash", "birch"]


def test_a_failed_setup_fails_the_task_and_is_not_kept(project, gate):
    options = ["--setup", f"ls; touch half; test -e {gate} || exit 7", "--", "echo", "ran"]
    done = project.delegate(*options, check=False)
    assert (done.returncode, done.stdout) == (126, b"")
    assert b"--setup exited with 7" in done.stderr
    gate.touch()
    done = project.delegate(*options)
    assert (done.stdout, done.stderr) == (b"ran\n", b"")


def test_a_setup_that_was_cut_off_starts_afresh(project, gate):
    options = ["--setup", f"echo x >> log; test -e {gate} || {{ touch {gate}; sleep 600; }}"]
    client = project.spawn(*options, "--", "true")
    wait_until(gate.exists)
    project.run("byway", "cancel", "last")
    assert client.wait() == 125
    assert project.delegate(*options, "--", "cat", "log").stdout == b"x\n"


def test_setup_counts_against_the_timeout(project):
    done = project.delegate("--setup", "sleep 600", "--timeout", "0.3s", "--", "true", check=False)
    assert done.returncode == 124


def test_children_do_not_inherit_setup(project):
    project.write({"data": ""})
    done = project.delegate("--send", ".", "--setup", "touch made", *sh("ls; delegate -- ls"))
    assert done.stdout == b"data\nmade\ndata\n"


def test_a_command_starts_after_setup_as_it_would_without(project):
    project.write({"plain.sh": "echo no first line"})
    assert project.delegate("--setup", ":", "--", "./plain.sh").stdout == b"no first line\n"
    assert project.delegate("--setup", ":", "--", "absent", check=False).returncode == 127


def test_setup_makes_a_virtual_environment_in_place_of_the_local_one(project):
    project.write({".gitignore": ".venv\n", "tool.py": "print('tool')"})
    project.write({".venv/bin/python": "#!/bin/sh\necho local"})
    (project / ".venv/bin/python").chmod(0o755)
    setup = f"""{sys.executable} -m venv --without-pip .venv
        mv tool.py .venv/lib/*/site-packages
        printf '#!%s\\nimport tool' "$PWD/.venv/bin/python" > .venv/bin/tool
        chmod +x .venv/bin/tool"""
    for command in [".venv/bin/python", "-m", "tool"], [".venv/bin/tool"]:
        assert project.delegate("--send", ".", "--setup", setup, "--", *command).stdout == b"tool\n"


# Fetching


def test_globs_bring_files_back_after_a_failure_too(project):
    script = "mkdir -p a/b logs; touch a/b/x.xml top.xml a/no.txt logs/.hidden; exit 3"
    globs = ["--fetch", "**/*.xml", "--fetch", "logs"]
    assert project.delegate(*globs, *sh(script), check=False).returncode == 3
    assert sorted(picture(project.path)) == [
        "a",
        "a/b",
        "a/b/x.xml",
        "logs",
        "logs/.hidden",
        "top.xml",
    ]


def test_files_come_back_after_a_timeout(project):
    options = ["--fetch", "log", "--out", "new/folder", "--timeout", "1s"]
    assert project.delegate(*options, *sh("echo x > log; sleep 600"), check=False).returncode == 124
    assert (project / "new/folder/log").read_text() == "x\n"


def test_a_glob_that_matches_nothing_is_named(project):
    assert b"no file matches --fetch *.xml" in project.delegate("--fetch", "*.xml", "true").stderr


def test_a_file_that_changed_here_is_named_and_left_alone(project, gate):
    project.write({"edited": "sent", "untouched": "sent"})
    script = f"echo; {AWAIT}; for name in edited untouched new; do printf theirs > $name; done"
    client = project.spawn("--send", ".", "--fetch", "*", *sh(script, gate))
    client.stdout.readline()
    project.write({"edited": "mine", "new": "mine"})
    gate.touch()
    stderr = client.communicate()[1]
    assert client.returncode == 125
    assert b"conflict: edited " in stderr and b"conflict: new " in stderr
    contents = {name: content for name, (_, content) in picture(project.path).items()}
    assert contents == {"edited": b"mine", "new": b"mine", "untouched": b"theirs"}
    assert project.run("byway", "fetch", "last", check=False).returncode == 125
    project.run("byway", "fetch", "last", "--out", "theirs")
    assert (project / "theirs/edited").read_text() == "theirs"


def test_a_fetched_file_is_not_written_through_a_local_symlink(project):
    (project / "elsewhere").mkdir()
    (project / "out").symlink_to("elsewhere")
    done = project.delegate("--fetch", "out", *sh("mkdir out; touch out/x"), check=False)
    assert (done.returncode, b"conflict: out " in done.stderr) == (125, True)
    assert picture(project / "elsewhere") == {}


def test_fetch_waits_and_works_from_another_node(project, gate):
    script = sh(f"{AWAIT}; echo result > r", gate)
    task = project.ash.detach("--on", "ash", "--fetch", "r", *script)
    fetching = project.birch.spawn(["byway", "fetch", task[:10], "--out", "got"])
    gate.touch()
    assert fetching.wait() == 0
    assert (project.birch.cwd / "got/r").read_text() == "result\n"
    done = project.run("byway", "fetch", task, "--patch", "p", check=False)
    assert (done.returncode, b"no patch" in done.stderr) == (125, True)


def test_a_replay_writes_fetched_files_again(project, gate):
    script = """
        delegate --on ash --fetch r -- sh -c 'echo ran >> "$0"; echo result > r' "$0"
        [ "$BYWAY_ATTEMPT" = 2 ] && cat r
    """
    assert project.delegate("--retries", 1, *sh(script, gate)).stdout == b"result\n"
    assert gate.read_text() == "ran\n"


# Patches

EDITS = r"""
    echo more >> edited; echo new > 'new file'; rm deleted; mkdir moved; mv renamed moved/here
    printf '\0\1\377' >> binary; chmod +x mode; ln -s edited link; touch empty junk.log
"""


@pytest.mark.parametrize(("setup", "status"), [([], 0), ([], 3), (["--setup", "touch made"], 0)])
def test_a_patch_applies_with_git(project, setup, status):
    project.write({name: f"{name}\n" * 20 for name in ("edited", "deleted", "renamed", "mode")})
    project.write({"binary": b"\0\xff" * 99, ".gitignore": "*.log\n"})
    project.git("init")
    patch, expected = project.path.with_suffix(".patch"), project.path.with_suffix(".expected")
    project.run("cp", "-a", ".", expected)
    project.ash.run(["sh", "-c", f"{EDITS} rm junk.log"], cwd=expected)
    options = ["--send", ".", "--patch", patch, *setup]
    assert (
        project.delegate(*options, *sh(f"{EDITS} exit {status}"), check=False).returncode == status
    )
    assert b"rename to moved/here" in patch.read_bytes()
    project.git("apply", patch)
    assert picture(project.path) == picture(expected)
    project.run("byway", "fetch", "last", "--patch", "again")
    assert (project / "again").read_bytes() == patch.read_bytes()


def test_a_task_whose_setup_failed_has_changed_nothing(project):
    project.write({"precious": "content"})
    options = ["--send", "precious", "--setup", "false", "--patch", "p"]
    assert project.delegate(*options, "--", "true", check=False).returncode == 126
    assert (project / "p").read_bytes() == b""
