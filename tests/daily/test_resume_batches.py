"""`byway resume` and `gather` of runs with batches, files and the bus, on real daemons."""

import subprocess
from pathlib import Path

from daily.projects import lines

from lab import wait_until

# An item notes that it ran, and fails while a file with its name exists.
ITEM = 'echo "$BYWAY_ITEM" >> "$0/ran"; echo "from $BYWAY_ITEM"; test ! -e "$0/broken-$BYWAY_ITEM"'


def ran(folder):
    return sorted((folder / "ran").read_text().split())


def run_of(host):
    return host.json("gather", "last")["run"]


def test_only_what_did_not_succeed_runs_and_all_output_is_shown(pair, ash, shared):
    (shared / "broken-b").touch()
    options = ["--each", "--keep-order", "--tag", "--", "sh", "-c", ITEM, shared]
    assert ash.delegate(*options, input=lines("abca"), check=False).returncode == 123
    run = run_of(ash)
    assert pair.hosts[1].byway("resume", run, check=False).returncode == 123
    (shared / "broken-b").unlink()
    for _ in range(2):
        assert ash.byway("resume", run).stdout == lines(f"{i}\tfrom {i}" for i in "abca")
    assert ran(shared) == list("aabbbc")
    tasks = ash.json("gather", "last")["tasks"][1:]
    assert [(task["input"], bool(task["reused"])) for task in tasks] == [
        (item, item != "b") for item in "abca"
    ]


def test_a_long_list_outlasts_resumes_that_stop_before_they_have_it_all(ash, shared):
    items = [f"{number:02}{'x' * 200}" for number in range(3)] + ["y" * 20_000] * 12
    (shared / f"broken-{items[1]}").touch()
    options = ["--each", "--jobs", 1, "--fail-fast", "--", "sh", "-c", ITEM, shared]
    gate = f"; s=$?; until [ -e {shared}/fed ]; do sleep 0.05; done; exit $s"
    options[-2] += gate
    run = ash.detach(*options, input=lines(items))
    (shared / "fed").touch()
    ash.byway("wait", run, check=False)
    assert [item["input"] for item in ash.json("gather", run)["unstarted"]] == items[2:]

    stalled = ash.spawn(["byway", "resume", run, "--each"], stdin=subprocess.PIPE)
    stalled.stdin.write(lines(items[:2]))
    stalled.stdin.flush()
    assert stalled.wait() == 123
    stalled.stdin.close()
    (shared / f"broken-{items[1]}").unlink()
    ash.byway("wait", ash.byway("resume", run, "--detach").stdout.strip())
    assert ran(shared) == sorted([*items, items[1], items[1]])


def test_a_list_that_was_cut_short_never_passes_for_a_whole_one(ash, shared):
    (shared / "broken-a").touch()
    argv = ["delegate", "--each", "--jobs", 1, "--fail-fast", "--", "sh", "-c", ITEM, shared]
    client = ash.spawn(argv, stdin=subprocess.PIPE)
    client.stdin.write(lines("ab"))
    client.stdin.flush()
    assert client.wait() == 123
    client.stdin.close()
    (shared / "broken-a").unlink()
    short = ash.byway("resume", "last", check=False)
    assert short.returncode == 125 and b"nothing after item 2 was recorded" in short.stderr
    ash.byway("resume", "last", "--each", "-0", input=b"a\0b\0c\0")
    assert ran(shared) == list("aabc")


def test_a_batch_on_all_nodes_runs_again_only_where_it_failed(ash, shared):
    (shared / "broken-birch").touch()
    ash.delegate("--all", "--", "sh", "-c", ITEM, shared, check=False)
    (shared / "broken-birch").unlink()
    for flags in ["--each"], ["--patch", "p"], ["--out", "o"], ["--out", "o", "--detach"], ["-0"]:
        refused = ash.byway("resume", "last", *flags, check=False)
        assert refused.returncode == 125 and flags[0].encode() in refused.stderr
    assert len(ash.json("byway", "resume", "last")["items"]) == 2
    assert ran(shared) == ["ash", "birch", "birch"]


def test_batches_inside_a_task_are_resumed_item_by_item(ash, shared):
    (shared / "broken-d").touch()
    each = f"delegate --each -- sh -c '{ITEM}' {shared}"
    job = f"printf 'a\\nb\\n' | {each} && printf 'c\\nd\\n' | {each}"
    ash.delegate("--on", "birch", "--", "sh", "-c", job, check=False)
    (shared / "broken-d").unlink()
    assert ash.byway("resume", "last").stdout == lines(f"from {item}" for item in "abcd")
    assert ran(shared) == list("abcdd")


def test_reused_children_write_their_files_again_and_the_root_gives_its_own(ash, shared):
    (shared / "seed").write_text("sent\n")
    child = f"echo child >> {shared}/ran; cat seed seed > made"
    job = f"delegate --on birch --fetch made -- sh -c '{child}' && test -e {shared}/mended"
    options = ["--send", "seed", "--fetch", "made", "--out", "old", "--patch", "old.patch"]
    ash.delegate(*options, "--", "sh", "-c", job, cwd=shared, check=False)
    (shared / "mended").touch()
    (shared / "seed").unlink()
    ash.byway("resume", "last", "--out", "new", "--patch", "new.patch", cwd=shared)
    assert (shared / "new/made").read_text() == "sent\nsent\n"
    assert "+++ b/made" in (shared / "new.patch").read_text()
    assert ran(shared) == ["child"]


def test_a_new_owner_is_handed_the_sent_files_and_the_items_files(lan):
    ash, birch, cedar = lan.cluster(3)
    (lan.shared / "broken-b").touch()
    (cedar.cwd / "seed").write_text("sent\n")
    options = ["--each", "--owner", "ash", "--on", "birch", "--send", "seed", "--fetch", "made"]
    job = ["--", "sh", "-c", f"cp seed made; {ITEM}", lan.shared]
    run = cedar.detach(*options, *job, input=lines("ab"))
    cedar.byway("wait", run, check=False)
    ash.down()
    (lan.shared / "broken-b").unlink()
    cedar.byway("resume", run, "--force", "--out", "out")
    assert [(cedar.cwd / "out" / item / "made").read_text() for item in "ab"] == ["sent\n"] * 2
    assert ran(lan.shared) == list("abb")
    assert birch.json("gather", run, check=False)["unreached"] == ["ash"]


def test_deliveries_are_edges_and_a_resumed_run_hears_each_message_once(ash, shared):
    job = f"""
        delegate --key speaker --on birch -- byway say news one
        byway say news two --to $BYWAY_TASK
        byway checkpoint -m spoken >&2
        delegate --key hearer --on birch -- sh -c 'byway listen news --count 1; test -e {shared}/ok'
        byway listen news --timeout 0s
        test -e {shared}/ok"""
    first = ash.delegate("--on", "ash", "--", "sh", "-c", job, check=False)
    assert first.stdout == b"one\none\ntwo\n"
    graph = ash.json("gather", "last")
    names = {task["id"]: task["key"] for task in graph["tasks"]}
    records = {record["id"]: record for record in graph["records"]}
    assert [(names[d["sender"]], d["text"], names[d["task"]]) for d in graph["deliveries"]] == [
        ("speaker", "one", "hearer"),
        ("speaker", "one", None),
        (None, "two", None),
    ]
    for delivery in graph["deliveries"]:
        assert delivery["said"] in records[delivery["heard"]]["causes"]
        assert records[delivery["said"]]["task"] == delivery["sender"]
    tree = ash.gather("last").stdout.decode()
    assert f"heard news from {graph['run'][:8]}: two" in tree
    assert f"checkpoint {graph['checkpoints'][0]['id'][:8]}: spoken" in tree

    assert ash.byway("resume", "last", check=False).stdout == first.stdout
    (shared / "ok").touch()
    assert ash.byway("resume", "last").stdout == first.stdout


def is_asking_nodes(client):
    """A second thread alone proves nothing: numpy starts one, if sqlite-utils finds it."""
    sockets = [path for path in Path(f"/proc/{client.pid}/fd").iterdir() if path.is_socket()]
    return client.num_threads() > 1 and len(sockets) > 1


def test_resume_rides_out_restarts_of_the_daemon(lan):
    ash, birch = lan.cluster(2)
    (lan.shared / "broken-b").touch()
    script = f'{ITEM} || exit 1; [ $1 = a ] || until [ -e "$0/go" ]; do sleep 0.05; done'
    options = ["--each", "--keep-order", "--owner", "birch", "--", "sh", "-c", script, lan.shared]
    ash.delegate(*options, input=lines("ab"), check=False)
    (lan.shared / "broken-b").unlink()

    # While birch is frozen, the client is held up in the middle of gathering.
    run, owner = run_of(ash), birch.daemon()
    owner.suspend()
    client = ash.spawn(["byway", "resume", run])
    wait_until(lambda: any(map(is_asking_nodes, ash.processes("byway resume"))))
    ash.kill_daemon()
    owner.resume()
    ash.up()
    wait_until(lambda: ran(lan.shared) == list("abb") or client.poll() is not None)
    ash.kill_daemon()
    (lan.shared / "go").touch()
    ash.up()
    stdout, stderr = client.communicate()
    assert (client.returncode, stdout) == (0, b"from a\nfrom b\n"), stderr
    assert ran(lan.shared) == list("abb")


def test_what_a_failure_fetched_is_replaced_unless_it_was_edited(ash, shared):
    job = ["--fetch", "report", "--", "sh", "-c", f"ls {shared}/mended > report 2>&1"]
    ash.delegate(*job, cwd=shared, check=False)
    run = run_of(ash)
    ash.delegate("--each", *job, input=lines("ab"), cwd=shared, check=False)
    (shared / "b/report").write_text("mine")
    (shared / "mended").touch()
    assert ash.byway("resume", "last", cwd=shared, check=False).stderr.count(b"conflict:") == 1
    ash.byway("resume", run, cwd=shared)
    reports = [(shared / folder / "report").read_text() for folder in ".ab"]
    assert reports == [f"{shared}/mended\n", f"{shared}/mended\n", "mine"]


def test_a_keyed_batch_whose_command_has_changed_reuses_nothing(ash, shared):
    each = "printf 'a\\nb\\n' | delegate --each --key work -- sh -c"
    (shared / "job").write_text(f"{each} 'echo old $0; test $0 = a'")
    ash.delegate("--", "sh", shared / "job", check=False)
    (shared / "job").write_text(f"{each} 'echo new $0'")
    assert ash.byway("resume", "last").stdout == b"new a\nnew b\n"
