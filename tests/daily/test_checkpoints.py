from lab import require, wait_until


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_a_task_rolls_back_and_another_node_reads_and_restores_its_history(lan):
    ash, _, cedar = lan.cluster(3)
    (ash.cwd / "work").mkdir()
    (ash.cwd / "work" / "sent").write_text("sent\n")
    script = """
    echo good > result; good=$(byway checkpoint -m "it works")
    echo bad > result; rm sent; mkdir junk; touch junk/file; cd junk
    byway undo "$good" >/dev/null; cd "$OLDPWD"; ls; cat result
    """
    task = ash.json(
        "delegate", "--on", "birch", "--send", ".", "--", "sh", "-c", script, cwd=ash.cwd / "work"
    )
    assert task["stdout"] == "result\nsent\ngood\n"
    good, before_undo = cedar.json("byway", "history", task["id"])
    assert (good["why"], good["node"]) == ("it works", "birch")
    assert good["changes"] == [{"kind": "added", "path": "result"}]
    assert {change["path"]: change["kind"] for change in before_undo["changes"]} == {
        "junk/file": "added",
        "result": "changed",
        "sent": "removed",
    }
    (folder := cedar.cwd / "look").mkdir()
    (folder / "mine").write_text("mine")
    refused = cedar.byway("undo", before_undo["id"], cwd=folder, check=False)
    assert b"not empty" in refused.stderr and contents(folder) == {"mine": b"mine"}
    reverse = cedar.json("byway", "undo", before_undo["id"][:8], "--force", cwd=folder)
    assert contents(folder) == {"result": b"bad\n", "junk/file": b""}
    cedar.byway("undo", reverse["id"], cwd=folder)
    assert contents(folder) == {"mine": b"mine"}


def test_checkpoints_outside_a_task_leave_git_and_ignored_files_alone(node):
    require("git")
    (folder := node.cwd / "project").mkdir()
    prepare = "git init -q; echo '*.log' > .gitignore; echo 1 > code; git add code; echo 1 > a.log"
    node.run(["sh", "-c", prepare], cwd=folder)
    git = contents(folder / ".git")
    first = node.json("byway", "checkpoint", "-m", "start\x1b[2J", cwd=folder)["id"]
    node.run(["sh", "-c", "echo 2 > code; echo 2 > a.log; echo new > extra"], cwd=folder)
    edited = contents(folder)
    reverse = node.json("byway", "undo", first, cwd=folder)["id"]
    now = contents(folder)
    assert (now["code"], now["a.log"], "extra" in now) == (b"1\n", b"2\n", False)
    node.byway("undo", reverse, cwd=folder)
    assert contents(folder) == edited and contents(folder / ".git") == git
    listed = node.byway("history", cwd=folder).stdout
    assert b"start\\x1b[2J" in listed and b"changed code" in listed

    node.run(["sh", "-c", "mkdir data; echo big > data/x; echo data >> .gitignore"], cwd=folder)
    ignoring = contents(folder)
    node.byway("undo", first, cwd=folder)
    node.delegate("--", "byway", "checkpoint", "-m", "a task's goes with its run")
    wait_until(lambda: node.json("byway", "gc", "--keep-size", "0")["runs"])
    node.byway("undo", "last", cwd=folder)
    assert contents(folder) == ignoring
    assert b"data/x" not in node.byway("history", cwd=folder).stdout

    (other := node.cwd / "other").mkdir()
    (other / "mine").touch()
    refused = node.delegate("--cwd", other, "--", "byway", "undo", first, check=False)
    assert b"not empty" in refused.stderr and contents(other) == {"mine": b""}
    script = f"touch scrap; byway undo {first} >/dev/null; cat code"
    assert node.delegate("--", "sh", "-c", script).stdout == b"1\n"


def test_mistakes_are_named(node):
    assert b"no checkpoint has" in node.byway("undo", "abc", check=False).stderr
    assert b"no checkpoints" in node.byway("history").stderr
    assert b"--force" in node.byway("checkpoint", "-m", "home", check=False).stderr
