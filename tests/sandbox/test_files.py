"""What goes into a sandbox and what comes out, where unconfined code handles it."""


def test_fetch_and_patch_follow_no_link_and_run_no_git(one_box):
    box = one_box
    (box.elsewhere / "patterns").write_text("new\n")
    plant = f"""
    ln -s {box.home}/secrets/TOKEN token; ln -s {box.home}/secrets folder
    for top in . sub; do
        git init -q $top; git -C $top config core.excludesFile {box.elsewhere}/patterns
        echo text >$top/new
    done
    """
    fetch = ["--fetch", "token", "--fetch", "folder/*", "--fetch", "**/TOKEN", "--out", "out"]
    box.sh(plant, *fetch, "--patch", "changes")
    assert [(path.name, path.is_symlink()) for path in (box.cwd / "out").iterdir()] == [
        ("token", True)
    ]
    patch = (box.cwd / "changes").read_text()
    assert "swordfish" not in patch
    assert "+++ b/new" in patch and "+++ b/sub/new" in patch


def test_a_tasks_variables_reach_it_exactly_and_nothing_before_it(one_box):
    # The loader complains once for each program that starts with this.
    flags = ["--env", "LD_PRELOAD=/no/such.so", "--env", b"ODD=\xff", "--secret", "TOKEN"]
    inside = one_box.delegate("--sandbox", *flags, "--", "env")
    outside = one_box.delegate(*flags, "--", "env")

    def names(done):
        return {line.split(b"=")[0] for line in done.stdout.splitlines()}

    assert inside.stderr.count(b"/no/such.so") == 1
    assert b"ODD=\xff\n" in inside.stdout
    assert names(inside) - {b"PYTHONUSERBASE"} == names(outside)


def test_a_setup_is_shared_only_between_like_sandboxes_and_leaves_nothing_running(one_box):
    setup = ["--setup", "pwd >where; setsid sleep 3001 &"]
    script = 'cat where; ! touch "$(cat where)/new"'
    first, again = (one_box.sh(script, *setup).stdout for _ in range(2))
    assert not one_box.processes("sleep 3001")
    others = [
        one_box.sh(script, *setup, *more).stdout for more in (["--network"], ["--secret=TOKEN"])
    ]
    unconfined = one_box.delegate(*setup, "--", "cat", "where").stdout
    assert first == again
    assert len({first, *others, unconfined}) == 4


def test_cwd_is_writable_unless_it_holds_what_is_private(one_box):
    box = one_box
    box.sh("touch made; delegate --cwd . -- touch by-child", "--cwd", box.elsewhere)
    assert (box.elsewhere / "made").exists() and (box.elsewhere / "by-child").exists()
    for folder, why in (
        (box.cwd, b"holds a home folder"),
        (box.home / "secrets", b"is in the node's"),
    ):
        refused = box.sh("true", "--cwd", folder, check=False)
        assert refused.returncode == 125 and why in refused.stderr


def test_a_nodes_own_checkers_are_readable_in_its_checks_folder(box):
    policy = '[[rule]]\nthen = "sandbox"\n[[rule]]\ncheck = ["./{}"]\n'
    (box.home / "checks").mkdir()
    (judge := box.home / "checks/judge").write_text(
        f"#!/bin/sh\ngrep -q good && ! cat {box.home}/journal.db && ! (echo >>$0)\n"
    )
    judge.chmod(0o777)
    (path := box.home / "policy.toml").write_text(policy.format("judge"))
    refused = box.byway("reload", check=False).stderr
    assert b"policy.toml:3: its checkers are sandboxed" in refused and b"./checks/judge" in refused
    path.write_text(policy.format("checks/judge"))
    box.byway("reload")
    try:
        assert box.delegate("--", "echo", "good").stdout == b"good\n"
        assert b"rejected it" in box.delegate("--", "echo", "bad", check=False).stderr
    finally:
        path.unlink()
        box.byway("reload")
