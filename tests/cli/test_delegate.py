import base64
import os
import random
import select
import subprocess
import sys

import pytest

from lab import wait_until
from lab.waiting import PATIENCE_SECONDS


def test_output_arrives_byte_for_byte_and_apart(node):
    content = random.Random(1).randbytes(3_000_000)
    (node.cwd / "data").write_bytes(content)
    done = node.delegate("--cwd", ".", "--", "sh", "-c", "cat data; head -c 5000 data >&2")
    assert done.stdout == content
    assert done.stderr == content[:5000]


def test_output_is_live(node):
    script = "printf early; until [ -e go ]; do sleep 0.02; done; printf late"
    client = node.spawn(["delegate", "--cwd", ".", "--", "sh", "-c", script])
    assert client.stdout.read(5) == b"early"
    (node.cwd / "go").touch()
    assert client.communicate()[0] == b"late"


def test_reopening_a_stream_loses_nothing(node):
    done = node.delegate("--", "sh", "-c", "echo a >/dev/stderr; echo b >/dev/stderr")
    assert done.stderr == b"a\nb\n"


def test_arguments_are_untouched(node):
    words = [b"two words", b"$HOME", b"*", b"", b"\xff\xfe", b"--json", b"'\"\n"]
    done = node.delegate("--", "printf", "%s\\0", *words)
    assert done.stdout.split(b"\0")[:-1] == words


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (["sh", "-c", "exit 7"], 7, b""),
        (["sh", "-c", "kill -USR1 $$"], 138, b"killed by signal 10"),
        (["sh", "-c", "kill 0"], 143, b"killed by signal 15"),
        (["no-such-program"], 127, b"no-such-program: command not found"),
        (["ls | wc"], 127, b"hint: there is no shell: write `-- sh -c 'ls | wc'`"),
        (["/etc/passwd"], 126, b"cannot execute /etc/passwd: Permission denied"),
        (["/"], 126, b"cannot execute /"),
    ],
)
def test_exit_codes(node, command, status, said):
    done = node.delegate("--", *command, check=False)
    assert done.returncode == status
    assert said in done.stderr if said else not done.stderr


def test_a_script_without_a_first_line_runs_in_sh(node):
    (node.cwd / "job").write_text("echo ran $1\n")
    (node.cwd / "job").chmod(0o755)
    assert node.delegate("--", node.cwd / "job", "once").stdout == b"ran once\n"


def test_the_environment_is_clean(node):
    done = node.delegate("--env", "A=b=c", "--env", b"B=\xff", "--", "env", "-0", env={"LEAK": "1"})
    found = dict(entry.split(b"=", 1) for entry in done.stdout.split(b"\0")[:-1])
    ours = {b"BYWAY_" + name for name in (b"HOME", b"NODE", b"RUN", b"TASK", b"ATTEMPT")}
    ours.add(b"TRACEPARENT")
    assert set(found) == {b"PATH", b"HOME", b"LANG", b"USER", b"TMPDIR", b"A", b"B"} | ours
    assert (found[b"A"], found[b"B"]) == (b"b=c", b"\xff")
    assert (found[b"BYWAY_NODE"], found[b"BYWAY_ATTEMPT"]) == (b"ash", b"1")


def test_a_task_inherits_no_descriptors_or_ignored_signals(node):
    done = node.delegate("--", "sh", "-c", "ls /proc/$$/fd; grep SigIgn /proc/$$/status")
    *descriptors, _, ignored = done.stdout.split()
    assert descriptors == [b"0", b"1", b"2"]
    assert int(ignored, 16) & 0x7FFF_FFFF == 0  # glibc keeps the two above for its threads.


def test_the_config_sets_path_and_variables(host):
    host.home.mkdir()
    (host.home / "config.toml").write_text('[task]\npath = ["/usr/bin"]\nenv = {SITE = "lab"}\n')
    done = host.delegate("--", "sh", "-c", "echo $SITE $PATH")
    assert done.stdout.decode() == f"lab {host.home}/bin:/usr/bin\n"


def test_each_task_has_an_empty_folder_that_is_then_removed(node):
    script = "ls -A; pwd; mkdir -p a/b; touch a/b/c $TMPDIR/d; chmod 500 a/b a"
    folders = {node.delegate("--", "sh", "-c", script).stdout for _ in range(2)}
    assert [len(output.splitlines()) for output in folders] == [1, 1]
    wait_until(lambda: not os.listdir(node.home / "work"))


def test_a_missing_cwd_is_named(node):
    done = node.delegate("--cwd", "/no/where", "--", "true", check=False)
    assert done.returncode == 126
    assert b"cannot enter /no/where" in done.stderr


@pytest.mark.parametrize("size", [0, 100, 4097, 1_500_000])
def test_stdin_is_passed_only_when_asked_for(node, size):
    content = random.Random(size).randbytes(size)
    assert node.delegate("--stdin", "--", "cat", input=content).stdout == content
    assert node.delegate("--", "cat", input=content).stdout == b""


def test_json_holds_the_task_and_its_output(node):
    script = r"printf '\377'; echo oops >&2; exit 3"
    task = node.json("delegate", "--name", "job", "--", "sh", "-c", script, check=False)
    assert (task["name"], task["state"], task["exit_code"]) == ("job", "failed", 3)
    assert (task["node"], task["error"], task["stderr"]) == ("ash", "oops", "oops\n")
    assert base64.b64decode(task["stdout_base64"]) == b"\xff"
    assert [attempt["state"] for attempt in task["attempts"]] == ["failed"]


def test_a_broken_pipe_ends_quietly(node):
    done = node.run(["sh", "-c", "delegate -- seq 1000000 | head -1"])
    assert (done.stdout, done.stderr) == (b"1\n", b"")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "there is no command to run"),
        (["--retry", "2", "--", "true"], "did you mean --retries?"),
        (["--retrys", "2", "--", "true"], "did you mean --retries?"),
        (["--slots", "0", "--", "true"], "--slots: '0' is not a number from 1"),
        (["--timeout", "soon", "--", "true"], "'soon' is not a duration"),
        (["--timeout", "--", "true"], "--timeout needs a value"),
        (["--env", "A", "--", "true"], "NAME=VALUE"),
        (["--json=yes", "--", "true"], "--json takes no value"),
        (["--name", "x" * 300, "--", "true"], "256 characters"),
        (["--", ""], "name is empty"),
        (["--", "echo", *["x" * 100_000] * 11], "the limit is 1048576"),
        (["--on", "oak", "--", "true"], "no node is called 'oak' (there is ash)"),
        (["--owner", "oak", "--", "true"], "no node is called 'oak'"),
        (["--where", "gpu=h100", "--", "true"], "no node has gpu=h100"),
        (["--slots", "3", "--", "true"], "no node has 3 slots (ash has 2)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_its_cause_and_a_hint(node, arguments, cause):
    done = node.delegate(*arguments, check=False)
    message, hint = done.stderr.decode().splitlines()
    assert done.returncode == 125
    assert message.startswith("delegate: ") and hint.startswith("hint: ")
    assert cause in message + hint
    assert node.json("byway", "ps", "--all") == []


def test_one_private_daemon_starts_and_opens_no_port(host):
    clients = [host.spawn(["delegate", "--", "echo", number]) for number in range(4)]
    outputs = [client.communicate() for client in clients]
    assert [stdout for stdout, _ in outputs] == [b"0\n", b"1\n", b"2\n", b"3\n"]
    assert sum(stderr.count(b"started a private daemon") for _, stderr in outputs) == 1
    assert host.delegate("--", "true").stderr == b""
    assert host.daemon().net_connections("inet") == []


def test_a_cluster_node_is_not_started_behind_the_users_back(host):
    host.byway("init")
    done = host.delegate("--", "true", check=False)
    assert done.returncode == 125
    assert b"byway up" in done.stderr


def test_a_folder_with_a_long_and_odd_path_works(host):
    host.env["BYWAY_HOME"] = str(host.cwd / ("it's a long name " * 8))
    assert host.delegate("--", "delegate", "--", "echo", "deep").stdout == b"deep\n"


def test_delegate_loads_nothing_heavy(node):
    program = os.path.join(os.path.dirname(sys.executable), "delegate")
    done = node.run([sys.executable, "-X", "importtime", program, "--", "echo", "hi"])
    assert done.stdout == b"hi\n"
    bare = subprocess.run([sys.executable, "-X", "importtime", "-c", ""], capture_output=True)

    def loaded(stderr):
        return {line.split("|")[-1].strip().split(".")[0] for line in stderr.decode().splitlines()}

    added = loaded(done.stderr) - loaded(bare.stderr)
    assert "msgpack" in added
    heavy = {"trio", "asyncio", "ssl", "sqlite3", "rich", "anthropic"}
    assert not added & (heavy | {"msgspec", "argparse", "typing", "socket", "re", "json"})


def test_a_held_task_says_how_to_approve_it_once(node):
    client = node.spawn(["delegate", "--ask", "It costs money.", "--", "echo", "done"])
    assert select.select([client.stderr], [], [], PATIENCE_SECONDS)[0]
    assert b"`byway approve " in client.stderr.readline()
    node.byway("approve", node.json("byway", "approvals")[0]["id"])
    assert client.communicate() == (b"done\n", b"")
