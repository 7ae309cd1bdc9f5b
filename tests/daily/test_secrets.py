from lab import wait_until

VALUE = b"correct-horse-battery"
LEAKY = """
echo "$BYWAY_NODE has $TOKEN"; echo "$TOKEN" >&2
printf %s "$TOKEN" | fold -w1 | while read -r c || [ -n "$c" ]; do printf %s "$c"; sleep 0.01; done
echo; seq 5000 | sed "s/.*/$TOKEN/" | tail -n 2000 >&2
byway step remembered -- printenv TOKEN
delegate -- sh -c 'echo "child has ${TOKEN-nothing}"'
delegate --secret TOKEN -- sh -c 'echo "named child has ${#TOKEN} bytes"'
delegate -- echo "$TOKEN" || delegate --env "T=$TOKEN" -- true || byway say t "$TOKEN" || echo kept
touch "$SHARED/running"; until [ -e "$SHARED/go" ]; do sleep 0.05; done; exit 1
"""


def test_a_secret_reaches_its_task_and_nothing_else(lan):
    ash, birch = lan.cluster(2)
    ash.byway("secret", "set", "TOKEN", "--on", "birch", input=VALUE + b"\r\n")
    assert ash.json("byway", "secret", "list") == [{"name": "TOKEN", "nodes": ["birch"]}]
    options = ["--secret", "TOKEN", "--env", f"SHARED={lan.shared}"]
    client = ash.spawn(["delegate", *options, "--", "sh", "-c", LEAKY])
    wait_until((lan.shared / "running").exists)
    assert not ash.processes(VALUE.decode()) and not birch.processes(VALUE.decode())
    (lan.shared / "go").touch()
    stdout, stderr = client.communicate()
    assert stdout.decode().splitlines() == [
        "birch has ***",
        "***",
        "***",
        "child has nothing",
        f"named child has {len(VALUE)} bytes",
        "kept",
    ]
    assert stderr.count(b"***\n") == 2001 and VALUE not in stderr
    assert stderr.count(b"would be journalled") == 3
    ash.gather("last", "--format", "db", "-o", "run.db")
    holders = [
        path
        for folder in (ash.home, birch.home, ash.cwd)
        for path in folder.rglob("*")
        if path.is_file() and VALUE in path.read_bytes()
    ]
    assert holders == [birch.home / "secrets" / "TOKEN"]
    assert holders[0].stat().st_mode & 0o777 == 0o600


def test_a_new_value_reaches_new_setups_and_the_old_one_stays_guarded(node):
    def holders():
        files = (path for path in node.home.rglob("*") if path.is_file())
        return [path for path in files if VALUE in path.read_bytes()]

    gate, setup = node.cwd / "gate", ["--setup", 'printf %s "$TOKEN" > saved']
    named = ["--secret", "TOKEN", *setup]
    node.byway("secret", "set", "TOKEN", input=VALUE)
    script = 'touch "$0.in"; until [ -e "$0" ]; do sleep 0.05; done; delegate -- echo "$TOKEN"'
    task = node.detach(*named, "--patch", "p", "--", "sh", "-c", script, gate)
    wait_until((node.cwd / "gate.in").exists)
    assert node.delegate(*setup, "--", "cat", "saved").stdout == b""
    node.byway("secret", "set", "TOKEN", input=b"another")
    node.kill_daemon()
    node.up()
    assert node.delegate(*named, "--", "wc", "-c", "saved").stdout == b"7 saved\n"
    gate.touch()
    assert b"would be journalled" in node.byway("wait", task, check=False).stderr
    wait_until(lambda: not any((node.home / "work").iterdir()))
    node.byway("secret", "remove", "TOKEN")
    assert holders() == [] and len(list((node.home / "setups").glob("*.done"))) == 1


def test_placement_follows_the_secret_as_it_comes_and_goes(lan):
    ash, birch = lan.cluster(2)

    def where():
        return ash.delegate("--secret", "KEY", "--", "printenv", "BYWAY_NODE", check=False)

    assert b"no node has the secret KEY" in where().stderr
    ash.byway("secret", "set", "KEY", "--all", input=VALUE)
    ash.byway("secret", "remove", "KEY")
    assert where().stdout == b"birch\n"
    birch.down()
    waiting = ash.detach("--secret", "KEY", "--", "printenv", "BYWAY_NODE")
    missed = ash.byway("secret", "set", "OTHER", "--all", input=VALUE, check=False)
    assert missed.returncode == 125 and b"unreachable birch" in missed.stderr
    birch.up()
    assert ash.byway("wait", waiting).stdout == b"birch\n"


def test_bad_names_and_values_are_refused_and_a_task_may_set_none(node):
    for name, value, cause in [
        ("../key", VALUE, b"cannot name a secret"),
        ("BYWAY_HOME", VALUE, b"cannot name a secret"),
        ("KEY", b"", b"from 4 to"),
        ("KEY", b"a\0bcdef", b"NUL"),
        ("KEY", b"x" * 70_000, b"65536 bytes"),
    ]:
        assert cause in node.byway("secret", "set", name, input=value, check=False).stderr
    inside = node.delegate("--", "sh", "-c", "echo value | byway secret set KEY", check=False)
    assert b"a task may not" in inside.stderr
    assert node.json("byway", "secret", "list") == []
    typo = node.byway("secret", "remove", "TYPO", "--all", check=False)
    assert typo.returncode == 125 and b"no secret TYPO on ash" in typo.stderr
