"""Rules and gates on real daemons."""

import json
import sys

from lab import wait_until

GATE = '[[rule]]\nsecret = "GIT_TOKEN"\nthen = "ask"\nwhy = "Pushing needs a person."\n'
DENY = '[[rule]]\ncommand = "*touch*"\nthen = "deny"\nwhy = "Hands off."\n'


def gates(host, count=1):
    def listed():
        return found if len(found := host.json("byway", "approvals")) == count else None

    wait_until(listed, f"{count} gates")
    return listed()


def test_a_grandchild_waits_through_restarts_for_a_person_on_a_third_node(lan):
    hosts = ash, birch, cedar = lan.enrol(3)
    (birch.home / "policy.toml").write_text(GATE)
    for host in hosts:
        host.up("--slots", 1)
    lan.converge()
    ash.byway("secret", "set", "GIT_TOKEN", "--on", "birch", input=b"correct-horse")
    pushes = lan.shared / "pushes"
    command = f"sh -c 'echo x >> {pushes}; echo pushed'"
    push = f"delegate --secret GIT_TOKEN --env 'NOTE=\x1b[2J' -- {command}"
    script = 'delegate --on ash -- sh -c "$0"; [ $BYWAY_ATTEMPT = 2 ]'
    client = ash.spawn(["delegate", "--retries", 1, "--", "sh", "-c", script, push])
    [gate] = gates(cedar)
    assert (gate["node"], gate["why"]) == ("birch", "Pushing needs a person.")
    shown = cedar.byway("approvals").stdout.decode()
    assert command in shown and "\\x1b[2J" in shown
    assert {task["state"] for task in cedar.json("gather", gate["task"])["tasks"]} >= {"held"}
    assert ash.delegate("--on", "birch", "--", "echo", "free").stdout == b"free\n"
    for forbidden in ["approve", gate["id"]], ["deny", gate["id"]], ["reload"], ["invite"]:
        assert b"a task may not" in ash.delegate("--", "byway", *forbidden, check=False).stderr
    assert gate["id"][:8].encode() in cedar.byway("approve", gate["run"], check=False).stderr
    for host in hosts:
        host.kill_daemon()
        host.up()
    lan.converge()
    assert gates(birch) == [gate] and not pushes.exists()
    cedar.byway("approve", gate["id"][:8], "-m", "I read it")
    assert client.communicate(timeout=100)[0] == b"pushed\n"
    assert pushes.read_text() == "x\n"
    [opened] = birch.json("gather", gate["task"])["gates"]
    assert (opened["answer"], opened["user_node"], opened["reason"]) == (
        "approved",
        "cedar",
        "I read it",
    )
    assert b"approved by root on cedar: I read it" in ash.gather(gate["task"]).stdout

    again = ash.spawn(["delegate", "--", "sh", "-c", push])
    cedar.byway("deny", gates(ash)[0]["task"])
    assert b"root on cedar denied it: Pushing needs a person." in again.communicate(timeout=100)[1]
    assert (again.returncode, pushes.read_text()) == (125, "x\n")
    assert b"no gate or held task" in cedar.byway("approve", gate["id"], check=False).stderr

    (birch.home / "policy.toml").write_text(GATE + DENY)
    birch.byway("reload")
    ash.byway("drain")
    assert ash.delegate("--", "sh", "-c", "touch a; hostname").stdout == b"cedar\n"
    refused = ash.delegate("--on", "birch", "--", "touch", "a", check=False)
    assert refused.returncode == 125 and b"policy of birch denies it: Hands off." in refused.stderr
    assert ash.json("byway", "policy", "report")[0]["fired"] == 2


def test_a_child_cannot_shed_a_policy_and_every_gate_must_be_opened(node):
    (node.cwd / "outer.toml").write_text(DENY + '[[rule]]\nname = "risky"\nthen = "ask"\n')
    (node.cwd / "inner.toml").write_text('[[rule]]\nthen = "allow"\nreview_after = 2020-01-01\n')
    script = 'env -i "$(command -v delegate)" --policy inner.toml -- tou""ch a; echo $?'
    done = node.delegate("--policy", "outer.toml", "--send", "inner.toml", "--", "sh", "-c", script)
    assert done.stdout == b"125\n" and b"its policy denies it: Hands off." in done.stderr
    check = node.json("byway", "policy", "check", "inner.toml", "last")
    assert [decision["then"] for decision in check["decisions"]] == ["allow", "allow"]
    assert check["warnings"] == ["inner.toml:1 was to be reviewed after 2020-01-01"]
    report = node.json("byway", "policy", "report", "outer.toml")
    assert [rule["fired"] for rule in report] == [1, 0]
    assert b"never" in node.byway("policy", "report", "outer.toml").stdout

    task = node.detach("--policy", "outer.toml", "--name", "risky", "--ask", "Sure?", "--", "true")
    first, second = gates(node, 2)
    node.byway("approve", first["id"])
    [row] = node.json("byway", "ps")
    assert row["state"] == "held" and second["id"][:8] in row["reason"]
    node.byway("cancel", task)
    assert node.json("byway", "approvals") == []


def test_a_broken_policy_fails_closed_and_a_reload_keeps_the_last_good_one(host):
    host.home.mkdir()
    (policy := host.home / "policy.toml").write_text(DENY.replace("then", "than"))
    for command in ["byway", "up"], ["delegate", "--", "true"]:
        assert b"line 3: unknown key 'than'" in host.run(command, check=False).stderr
    policy.write_text(DENY)
    host.up()
    policy.write_text(DENY[:-5])
    assert b"line 4" in host.byway("reload", check=False).stderr
    assert host.delegate("--", "touch", "a", check=False).returncode == 125
    policy.unlink()
    host.byway("reload")
    host.delegate("--", "touch", "a")
    records = map(json.loads, host.byway("journal").stdout.splitlines())
    [decision] = [record["body"] for record in records if record["kind"] == "decision"]
    assert (decision["rule"]["then"], decision["rule"]["why"]) == ("deny", "Hands off.")


def test_a_task_whose_retry_is_refused_is_not_said_never_to_have_run(node):
    gate = node.cwd / "gate"
    script = 'touch "$0.begun"; until [ -e "$0" ]; do sleep 0.05; done; exit 3'
    task = node.detach("--retries", 1, "--", "sh", "-c", script, gate)
    wait_until(gate.with_suffix(".begun").exists)
    (node.home / "policy.toml").write_text('[[rule]]\nthen = "deny"\nwhy = "No more."\n')
    node.byway("reload")
    gate.touch()
    done = node.byway("wait", task, check=False)
    assert done.returncode == 3
    assert b"exit code 3; it could not be tried again" in done.stderr


def test_check_warns_of_a_gated_secret_without_the_sandbox(host):
    (path := host.cwd / "policy.toml").write_text(GATE)
    assert b"guards a secret, but" in host.byway("policy", "check", path).stderr
    path.write_text(GATE + '[[rule]]\nthen = "sandbox"\n')
    assert host.json("byway", "policy", "check", path)["warnings"] == []


def test_check_warns_of_rules_that_would_not_do_what_they_seem_to(host):
    for name in "judge.py", "plain":
        (host.cwd / name).touch()
    rules = {
        'command = "git push"\nthen = "deny"': 'with nothing after it; try "git push*"',
        'check = ["python3", "judge.py"]': "write ./judge.py",
        'check = ["./plain"]': "is not executable",
        'check = ["./plain -v"]': "each argument as an item of its own",
        'check = ["sh", "./plain"]\n[[rule]]\nthen = "sandbox"': "move it into ./checks/",
    }
    for rule, advice in rules.items():
        (host.cwd / "policy.toml").write_text(f"[[rule]]\n{rule}\n")
        [warning] = host.json("byway", "policy", "check", "policy.toml")["warnings"]
        assert advice in warning


def test_approvals_spells_out_a_functions_arguments(node):
    (node.cwd / "app.py").write_text(
        "import byway, dataclasses, decimal\n"
        "@dataclasses.dataclass\n"
        "class Order: cents: int\n"
        "@byway.task(ask='Pay?')\n"
        "def pay(order, rates): pass\n"
        "if __name__ == '__main__': pay.delegate(Order(500), {('a', 1): [decimal.Decimal('1.5')]})"
    )
    node.run([sys.executable, "app.py"])
    shown = node.byway("approvals").stdout.decode()
    assert "order=Order({'cents': 500}), rates={tuple('a', 1): [decimal('1.5')]}\n" in shown
    assert "pay of app.py" in shown


def test_approvals_gives_names_and_words_for_ids_and_hashes(lan):
    ash, birch = lan.cluster(2)
    (folder := ash.cwd / "project").mkdir()
    for number in range(12):
        (folder / f"part{number:02}").write_text("x")
    (ash.cwd / "app.py").write_text(
        "import byway\n"
        "@byway.task(ask='Pay?')\n"
        "def pay(note): pass\n"
        "if __name__ == '__main__': pay.delegate('long ' * 2000)"
    )
    ash.run([sys.executable, "app.py"])
    held = ["--ask", "Go?", "--stdin", "--on", ash.peers()["birch"]["id"], "--send", "."]
    ash.detach(*held, "--", "cat", input="é\x1b\n".encode(), cwd=folder)
    ash.detach(*held, "--", "cat", input=b"DROP TABLE t;\n" * 1000, cwd=folder)
    shown = birch.byway("approvals").stdout.decode()
    assert "on        birch\n" in shown
    assert "files     12 files, 12B: part00, part01, " in shown and "part09 and 2 more\n" in shown
    assert "stdin     4B: 'é\\x1b\\n'\n" in shown
    assert "stdin     13.7K, which starts 'DROP TABLE t;\\nDROP" in shown
    assert "arguments 9.8K, which starts note='long long " in shown
    assert "pay of app.py, with the node's Python; 1 file, " in shown


def test_approvals_gives_the_hash_of_what_it_cannot_read(node):
    (node.cwd / "sent").write_text("x")
    node.detach("--ask", "Go?", "--stdin", "--send", "sent", "--", "cat", input=b"x" * 5000)
    spec = gates(node)[0]["spec"]
    for blob in [path for path in (node.home / "blobs").rglob("*") if path.is_file()]:
        blob.unlink()
    shown = node.byway("approvals").stdout.decode()
    assert spec["stdin"]["blob"] in shown and f"tree {spec['files'][0]['blob'][:12]}" in shown


def test_the_notify_command_hears_of_gates_and_ends(host, tmp_path):
    host.home.mkdir()
    (notices := tmp_path / "notices").touch()
    (host.home / "config.toml").write_text(f'notify = ["sh", "-c", "cat >> {notices}"]\n')
    task = host.detach("--ask", "$(reboot)", "--", "sh", "-c", "delegate -- true")
    host.byway("approve", task)
    wait_until(lambda: notices.read_text().count("\n") == 2)
    heard = [json.loads(line) for line in notices.read_text().splitlines()]
    assert [(one["event"], one["task"], one["state"], one["why"]) for one in heard] == [
        ("gate", task, "held", "$(reboot)"),
        ("end", task, "succeeded", ""),
    ]
