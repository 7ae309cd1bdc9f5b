"""What can be said about ansible/ without a host."""

import importlib.util
import json
import re
import tomllib
import zipfile

import pytest

from lab import installing, require


def test_ansible_lint_finds_nothing(host):
    require("ansible-lint")
    source = installing.copy_source(host.cwd / "byway")
    lint = ["ansible-lint", "--offline", "--strict", "--profile=production", "--nocolor"]
    host.run([*lint, "."], cwd=source / "ansible", timeout=170)


def test_config_of_any_shape_becomes_the_same_toml(host):
    require("ansible")
    role = installing.CHECKOUT / "ansible/roles/byway"
    config = {"a": {'b.c "é"\n': [{"d": 0.5, "e": [True, "\\"]}, {}]}, "task": {"env": {"A": "1"}}}
    given = {"byway_config": config | {"unset": None}, "byway_task_path": ["/bin"]}
    variables = ["-e", f"@{role}/defaults/main.yml", "-e", json.dumps(given)]
    files = f"src={role}/templates/config.toml.j2 dest={host.cwd}/config.toml"
    host.run(["ansible", "localhost", *variables, "-m", "template", "-a", files])
    config["task"]["path"] = ["/bin"]
    written = tomllib.loads((host.cwd / "config.toml").read_text())
    assert written == config | {"labels": {}, "peers": []}


@pytest.mark.parametrize(
    ("python", "machine", "needed"),
    [("3.11", "x86_64", ["always", "old"]), ("3.14", "aarch64", ["always", "arm"])],
)
def test_requirements_are_those_of_the_host_and_not_the_controller(
    tmp_path, python, machine, needed
):
    require("ansible-playbook")
    path = installing.CHECKOUT / "ansible/roles/byway/library/byway_bundle.py"
    spec = importlib.util.spec_from_file_location("bundle", path)
    spec.loader.exec_module(bundle := importlib.util.module_from_spec(spec))
    lines = [
        "always>=1",
        "old; python_version < '3.13'",
        "arm; platform_machine == 'aarch64'",
        "optional; extra == 'test'",
    ]
    with zipfile.ZipFile(tmp_path / "some.whl", "w") as wheel:
        wheel.writestr("some-1.dist-info/METADATA", "".join(f"Requires-Dist: {x}\n" for x in lines))
    found = bundle.requirements_of(tmp_path / "some.whl", {"python": python, "machine": machine})
    assert [requirement.name for requirement in found] == needed


def test_mistakes_in_the_variables_are_named_before_a_host_is_touched(host):
    require("ansible-playbook")
    mistakes = {
        "slip": ({"byway_slot": 4}, "Did you mean byway_slots?"),
        "policy": ({"byway_policy": "p.toml"}, "Did you mean byway_policy_file?"),
        "unit": ({"byway_drain_seconds": "10m"}, "byway_drain_seconds must be a whole number"),
        "truth": ({"byway_purge": "maybe"}, "byway_purge must be true or false"),
        "shape": ({"byway_secrets": ["TOKEN=hunter2"]}, "byway_secrets must be a mapping"),
        "glued": ({"byway_secrets": {"TOKEN:hunter2": None}}, "Name 1 in byway_secrets must"),
        "empty": ({"byway_secrets": {"TOKEN": None}}, "The secret TOKEN is not text"),
        "short": ({"byway_secrets": {"PIN": "123"}}, "The secret PIN must have 4 to 65536 bytes"),
        "twin": ({"byway_name": "slip"}, "slip is also the name of slip"),
    }
    hosts = {name: variables for name, (variables, _) in mistakes.items()}
    hosts["sound"] = {"byway_secrets": {"A": "hunter2"}, "byway_purge": "no", "byway_rack": 7}
    inventory = {"byway": {"hosts": hosts, "vars": {"ansible_connection": "local"}}}
    (host.cwd / "inventory.json").write_text(json.dumps(inventory))
    task = {"import_role": {"name": "byway", "tasks_from": "variables"}}
    play = {"hosts": "byway", "gather_facts": False, "tasks": [task]}
    (host.cwd / "play.json").write_text(json.dumps([play]))
    host.env["ANSIBLE_ROLES_PATH"] = str(installing.CHECKOUT / "ansible/roles")
    played = host.run(["ansible-playbook", "-vv", "-i", "inventory.json", "play.json"], check=False)
    output = (played.stdout + played.stderr).decode()
    said = dict(re.findall(r"(?m)^fatal: \[(\w+)\](.*)", output))
    assert said.keys() == mistakes.keys() and "hunter2" not in output
    for name, (_, cause) in mistakes.items():
        assert cause in said[name]
