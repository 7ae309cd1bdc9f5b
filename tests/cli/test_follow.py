"""`gather --follow`."""

from lab import wait_until

JOB = """delegate --name first -- true
delegate --name waiter --detach --cwd "$0" -- sh -c 'until [ -e go ]; do sleep 0.1; done; exit 7'"""


def test_it_follows_a_run_through_a_restart_until_its_last_task_ends(node, terminal):
    run = node.detach("--name", "top\x1b[2J", "--", "sh", "-c", JOB, node.cwd)
    log = node.cwd / "log"
    with log.open("wb") as file:
        piped = node.spawn(["gather", run, "--follow", "-o", "run.html"], stdout=file)
    drawn = terminal.start(node, ["gather", run, "--follow"])
    terminal.expect(rb"3 tasks \(2 succeeded, 1 running\)")
    wait_until(lambda: b"running  ash  waiter\n" in log.read_bytes())
    node.down()
    terminal.expect(rb"\x1b\[4F.*waiting: no daemon")
    node.up()
    (node.cwd / "go").touch()

    terminal.expect(rb"waiter  \[exit 7\].*2 succeeded, 1 failed")
    assert (drawn.wait(), piped.wait()) == (0, 0)
    assert b"\x1b[2J" not in terminal.shown and b"\x1b" not in log.read_bytes()
    lines = log.read_text().splitlines()
    assert len(lines) == len(set(lines))
    assert lines[-1].endswith("failed  ash  waiter  [exit 7]")
    assert '"note":"exit 7"' in (node.cwd / "run.html").read_text()


def test_it_will_not_mix_its_tree_with_another_format(host):
    done = host.gather("last", "--follow", "--json", check=False)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"name a file with -o" in done.stderr


def test_it_will_not_follow_a_gathered_file(node):
    node.delegate("--", "true")
    node.gather("last", "-o", "run.db")
    done = node.gather("run.db", "--follow", check=False)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"run.db is a file, and will not change\nhint:" in done.stderr
