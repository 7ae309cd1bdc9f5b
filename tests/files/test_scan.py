import os
import random
import shutil
from pathlib import Path

import pytest

from byway.files.scan import check_glob, scan_folder, scan_globs, scan_sent
from byway.protocol.errors import BywayError

NODE = {"node.key": "secret", "format": "1\n", "blobs/b": "b"}
PROJECT = {".gitignore": "*.log\nbuild/\n", "src/a.py": "a", "src/a.log": "", "build/x.log": "x"}


def names(snapshot):
    return {os.fsdecode(entry.path) for entry in snapshot.entries}


def sent(folder, *paths, **options):
    return names(scan_sent(str(folder), [str(path) for path in paths], **options))


@pytest.fixture(params=["repository", "plain folder", "broken repository", "git not installed"])
def project(request, disk, monkeypatch):
    folder = disk.make("project", PROJECT)
    if request.param == "broken repository":
        (folder / ".git").write_text("gitdir: gone\n")
    elif request.param != "plain folder":
        disk.git(folder, "init")
    if request.param == "git not installed":
        monkeypatch.setenv("PATH", str(disk.top / "nothing"))
    return folder


def test_what_git_ignores_is_left_out(project):
    assert sent(project, ".") == {".gitignore", "src", "src/a.py"}
    assert sent(project, "src/") == {"src", "src/a.py"}


def test_what_is_named_is_sent_though_ignored(disk, project):
    disk.make("project", {"venv/.gitignore": "*", "venv/python": "", "build/deep/y.log": ""})
    assert sent(project, "src/a.log") == {"src", "src/a.log"}
    assert sent(project, "build/deep") == {"build", "build/deep", "build/deep/y.log"}
    assert {"build/x.log", "venv/python"} < sent(project, ".", "build", "venv")


def test_a_kept_path_does_not_bring_its_ignored_neighbours(disk, project):
    disk.make("project", {"build/other": ""})
    kept = names(scan_folder(str(project), keep=[b"build/x.log", b"gone"]))
    assert kept - sent(project, ".") == {"build", "build/x.log"}


def test_tracked_files_global_excludes_and_nested_repositories_count(disk, monkeypatch):
    disk.make("users/me", {".config/git/ignore": "*.swp\n"})
    extra = {"build/junk": "", "a.swp": "", "in/own.log": "", "in/o": "", "in/.gitignore": "o"}
    folder = disk.make("project", PROJECT | extra)
    disk.git(folder, "init")
    disk.git(folder, "add", "-f", "build/x.log")
    disk.git(folder / "in", "init")
    os.utime(folder / "build/x.log", (1, 1))  # Which tempts git to refresh its index.
    repository = disk.read(folder / ".git")
    monkeypatch.setenv("GIT_DIR", str(folder / "in/.git"))
    assert sent(folder, ".") == {
        *(".gitignore", "src", "src/a.py", "build", "build/x.log"),
        *("in", "in/own.log", "in/.gitignore"),
    }
    assert sent(folder / "src", ".") == {"a.py"}
    assert disk.read(folder / ".git") == repository


def test_a_project_that_an_outer_repository_ignores_keeps_its_own_rules(disk):
    disk.git(disk.make("outer", {".gitignore": "*"}), "init")
    assert sent(disk.make("outer/project", PROJECT), ".") == {".gitignore", "src", "src/a.py"}


@pytest.mark.parametrize("seed", range(40))
def test_the_same_files_are_ignored_with_and_without_git(disk, seed):
    dice = random.Random(seed)
    patterns = (
        "* */ a a/ /a a/* a/** a/**/ **/b **/b/ a/**/c.o *.o /*.o b/c.o [ab] ? */b /* [ \\ / #a"
    )
    layout = {".gitignore": ""}
    for _ in range(25):
        folders = dice.choices(["a/", "b/", "n\nl/"], k=dice.randrange(4))
        layout["".join(folders) + dice.choice(["c.o", "d", ":\udcff.o", ".gitignore"])] = ""
    for place in layout:
        lines = [dice.choice(["", "!"]) + line for line in dice.sample(patterns.split(), 3)]
        layout[place] = dice.choice(["\n", "\r\n", " \n"]).join(lines)
    folder = disk.make("project", layout)
    without = sent(folder, ".")
    disk.git(folder, "init")
    listed = os.fsdecode(disk.git(folder, "ls-files", "-zo", "--exclude-standard")).split("\0")
    assert without == sent(folder, ".")
    assert without & set(layout) == set(listed[:-1])


def test_a_path_inside_keeps_its_place_and_one_outside_takes_its_last_name(disk):
    disk.make("", {"here/a/b": "", "there/data/c": "", "there/d": "", "alias": Path("here")})
    here = disk.top / "here"
    assert sent(here, "./a//b", "../there/data/", disk.top / "there/d", "../there/d") == {
        *("a", "a/b", "data", "data/c", "d")
    }
    for spelling in (here / "a/b", "../here/a/b", disk.top / "alias/a/b", disk.top / "alias"):
        assert sent(disk.top / "alias", spelling) == {"a", "a/b"}


@pytest.mark.parametrize("paths", [["../x/f", "../y/f"], ["../x/f", "."], ["f", "../x/f"]])
def test_two_things_with_one_name_are_refused(disk, paths):
    disk.make("", {"here/f": "0", "x/f": "1", "y/f": "2"})
    with pytest.raises(BywayError, match="would both be sent as f"):
        sent(disk.top / "here", *paths)


def test_a_symlink_is_followed_only_if_it_is_named(disk):
    disk.make("", {"here/link": Path("../data"), "data/a": "", "data/b": ""})
    assert sent(disk.top / "here", ".") == {"link"}
    assert sent(disk.top / "here", "link", ".") == {"link", "link/a", "link/b"}
    assert sent(disk.top / "here", "link/a", ".") == {"link", "link/a"}


def test_a_nodes_folder_is_skipped_when_met_and_refused_when_named(disk):
    node = disk.make("here/node", NODE | {"work/attempt/f": ""})
    here = disk.make("here", {"link": Path("node/node.key")})
    assert sent(here, ".") == names(scan_globs(str(here), ["**", "node/*"])[0]) == {"link"}
    for path in ("node", "node/node.key", "node/blobs", "node/work", "link"):
        with pytest.raises(BywayError, match="node's folder"):
            sent(here, path, force=True)
    with pytest.raises(BywayError, match="node's folder"):
        scan_globs(str(node), ["*"])


def test_a_tasks_folder_is_not_ruled_by_a_repository_around_its_node(disk):
    disk.git(disk.make("outer", {".gitignore": "*.py"}), "init")
    disk.make("outer/node", NODE)
    work = disk.make("outer/node/work/attempt", PROJECT)
    assert sent(work, ".") == {".gitignore", "src", "src/a.py"}


def test_a_whole_home_folder_needs_force(disk):
    home = disk.make("users/me", {"notes/a": ""})
    for cwd, path in [(home, "."), (home / "notes", ".."), (home, disk.top / "users")]:
        with pytest.raises(BywayError, match="home folder") as caught:
            sent(cwd, path)
        assert "--force" in caught.value.hint
    assert sent(home, ".", force=True) == sent(home, "notes") == {"notes", "notes/a"}


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent", "absent: No such file"),
        ("dangling", "dangling: No such file"),
        ("secret", "secret: Permission denied"),
        ("closed", "closed: Permission denied"),
        ("fifo", "neither a file nor a folder"),
        (".git/config", ".git is never sent"),
        ("", "not a path"),
    ],
)
def test_a_path_that_cannot_be_sent_is_named(disk, path, cause):
    layout = {"dangling": Path("x"), "secret": ("", 0), "closed": 0, ".git/config": ""}
    folder = disk.make("here", layout)
    os.mkfifo(folder / "fifo")
    with pytest.raises(BywayError, match=cause):
        sent(folder, path)


def test_only_content_decides_the_hash(disk):
    first = disk.make("first", {"a": "1", "d/b": ("2", 0o755)})
    second = shutil.copytree(first, disk.top / "second")
    os.utime(second / "a", (1, 1))
    os.mkfifo(second / "fifo")
    (second / "d/b").chmod(0o4755)
    assert scan_folder(str(first)).tree == scan_folder(str(second)).tree


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.xml", "a.xml"),
        ("**/?.xml", "a.xml out out/b.xml out/deep out/deep/c.xml"),
        ("**/**/**/[c-d].xml", "out out/deep out/deep/c.xml"),
        ("./out/d*/", "out out/deep out/deep/c.xml"),
        ("out/**", "out out/b.xml out/deep out/deep/c.xml"),
        ("r[1].txt", "r[1].txt"),
        ("link", "link"),
        ("link/*", ""),
        ("a.xml/", ""),
        (".git/*", ""),
    ],
)
def test_globs_match_inside_the_folder_whatever_is_ignored(disk, glob, expected):
    files = dict.fromkeys(["a.xml", "out/b.xml", "out/deep/c.xml", "r[1].txt", ".git/d.xml"], "")
    elsewhere = disk.make("elsewhere", {"d.xml": ""})
    folder = disk.make("work", files | {".gitignore": "*", "link": elsewhere})
    snapshot, unmatched = scan_globs(str(folder), [glob])
    assert names(snapshot) == set(expected.split())
    assert unmatched == ([] if expected else [glob])


@pytest.mark.parametrize("glob", ["/etc/*", "..", "a/../../b", ""])
def test_a_glob_that_leaves_the_folder_is_refused(glob):
    with pytest.raises(BywayError, match="cannot fetch"):
        check_glob(glob)
