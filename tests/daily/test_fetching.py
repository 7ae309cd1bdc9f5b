"""`--fetch`, `--patch` and `byway fetch`, between hosts that share no folder."""

import pytest
from daily.projects import AWAIT, picture, sh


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


@pytest.mark.parametrize("own_folder", [True, False])
def test_repeating_a_key_does_not_overwrite_later_edits(project, gate, own_folder):
    gate.mkdir()
    place = [] if own_folder else ["--cwd", gate]
    command = ["--key", gate.name, *place, "--fetch", "out", *sh("echo made > out")]
    project.delegate(*command)
    project.write({"out": "edited"})
    done = project.delegate(*command, check=False)
    assert (done.returncode, (project / "out").read_text()) == (125, "edited")


def test_a_result_with_nowhere_to_go_is_refused_before_the_work(project, gate):
    project.write({"file": "mine"})
    for options, cause in [
        (["--fetch", "x", "--out", "file/below"], b"Not a directory"),
        (["--patch", "absent/p"], b"absent is not a folder"),
        (["--patch", "file"], b"is not a patch"),
        (["--each", "--fetch", "{}.out"], b"not replaced in --fetch"),
    ]:
        assert cause in project.delegate(*options, "--", "touch", gate, check=False).stderr
    assert not gate.exists()
    late = project.delegate("--fetch", "x", "--out", gate, "--", "touch", "x", gate, check=False)
    assert late.returncode == 125 and b"`byway fetch " in late.stderr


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
    done = project.delegate(*options, *sh(f"{EDITS} exit {status}"), check=False)
    assert done.returncode == status, done.stderr
    assert b"rename to moved/here" in patch.read_bytes()
    project.git("apply", patch)
    assert picture(project.path) == picture(expected)
    project.run("byway", "fetch", "last", "--patch", "again")
    assert (project / "again").read_bytes() == patch.read_bytes()


@pytest.mark.parametrize(("setup", "status"), [("false", 126), ("sleep 600", 124)])
def test_a_task_that_never_got_past_setup_has_changed_nothing(project, setup, status):
    project.write({"precious": "content"})
    limit = ["--timeout", "0.5s"] if status == 124 else []
    options = ["--send", "precious", "--setup", setup, *limit, "--patch", "p"]
    assert project.delegate(*options, "--", "true", check=False).returncode == status
    assert (project / "p").read_bytes() == b""
