"""`check = [...]` on real daemons."""

import sys

from lab import wait_until

DRAFT = 'echo "draft $BYWAY_ATTEMPT$BYWAY_REJECTED" | tee report.txt'


def put(folder, check, script=""):
    (folder / "policy.toml").write_text(f'[[rule]]\nname = "draft*"\ncheck = {check}\n')
    (folder / "judge").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "judge").chmod(0o755)


def draft(host, *options, command=DRAFT):
    options = ["--policy", "policy.toml", "--name", "draft", "--fetch", "*", *options]
    return host.delegate(*options, "--", "sh", "-c", command, check=False)


def test_a_rejection_is_retried_and_never_seen_by_the_parent(node):
    put(
        node.cwd,
        ["./judge"],
        'cmp -s - report.txt && grep -q short report.txt && exit; echo " too short"; exit 1',
    )
    once = draft(node, command=f"{DRAFT}; printf '#!/bin/sh' > judge; chmod +x judge")
    assert (once.returncode, once.stdout) == (1, b"")
    assert b"its checker ./judge rejected it: too short" in once.stderr
    assert not (node.cwd / "report.txt").exists()
    assert node.byway("resume", "last", check=False).returncode == 1

    looped = draft(node, "--retries", 2)
    assert (looped.returncode, looped.stdout) == (0, b"draft 2too short\n")
    root, *checkers = node.json("gather", "last")["tasks"]
    assert [attempt["state"] for attempt in root["attempts"]] == ["failed", "succeeded"]
    assert [(task["name"], task["state"]) for task in checkers] == [
        ("./judge", "failed"),
        ("./judge", "succeeded"),
    ]
    assert b"nothing in run" in node.byway("resume", "last").stderr


def test_a_checker_that_breaks_is_no_pass_and_no_reason_to_retry(node):
    for check, cause in [
        (["nonesuch"], b"command not found"),
        (["sh", "-c", "kill -9 $$"], b"killed by signal 9"),
        ("['sleep', '600']\ntimeout = '50ms'", b"it ran for more than 50ms"),
    ]:
        put(node.cwd, check)
        done = draft(node, "--retries", 5)
        assert (done.returncode, done.stdout) == (1, b"")
        assert b" broke: " in done.stderr and cause in done.stderr and b"again" not in done.stderr


def test_a_function_is_checked_at_the_limit_of_depth(node):
    put(node.cwd, ["grep", "-qa", "good"])
    (node.cwd / "app.py").write_text(
        "import byway\n"
        "@byway.task(policy='policy.toml', max_depth=1)\n"
        "def draft(text): return text\n"
        "if __name__ == '__main__': \n"
        "    for text in 'good', 'bad': print(draft.delegate(text).result(), flush=True)"
    )
    done = node.run([sys.executable, "app.py"], check=False)
    assert done.stdout == b"good\n" and b"its checker grep rejected it" in done.stderr


def test_a_nodes_own_checker_runs_there_through_a_restart_and_stops_with_its_task(lan):
    ash, birch = lan.cluster(2)
    wait = f"hostname >> {lan.shared}/judged; until [ -e {lan.shared}/go ]; do sleep 0.05; done"
    put(birch.home, ["./judge"], f'{wait}; [ "$(wc -c)" = 100000 ] && sleep $(cat pause)')
    birch.byway("reload")
    work = 'echo "$0" > pause; head -c 100000 /dev/zero'
    options = ["--on", "birch", "--name", "draft", "--fetch", "pause", "--", "sh", "-c", work]
    task = ash.detach(*options, 0)
    wait_until((lan.shared / "judged").exists)
    assert ash.byway("logs", task).stdout == b""
    ash.kill_daemon()
    ash.up()
    (lan.shared / "go").touch()
    assert len(ash.byway("wait", task).stdout) == 100_000
    assert (lan.shared / "judged").read_text() == "birch\n"

    task = ash.detach(*options, 86400)
    wait_until(lambda: birch.processes("sleep 86400"))
    ash.byway("cancel", task)
    wait_until(lambda: not birch.processes("sleep 86400"))
    assert ash.byway("wait", task, check=False).stdout == b""
