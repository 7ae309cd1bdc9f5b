"""examples/deploy, as its README runs it, and through a real power cut."""

import re
from pathlib import Path

import pytest

from lab import wait_until

ROOT = Path(__file__).parents[2]
FIRST, AFTER_REBOOT = re.findall(
    r"```sh\n(.*?)```", (ROOT / "examples/deploy/README.md").read_text(), re.DOTALL
)
FUNCTION = FIRST[: FIRST.index("deploy v1")]


def deploy(host, *arguments, soak="0s"):
    script = ["bash", "-c", f'{FUNCTION}deploy "$@"', "bash", *arguments]
    return host.spawn(script, cwd=ROOT, env={"SOAK": soak})


def history(site):
    """Each action, as (node, action, release)."""
    path = site / "history"
    lines = path.read_text().replace(":", "").splitlines() if path.exists() else []
    return [tuple(line.split()) for line in lines]


def version(site):
    return (site / "current" / "version").read_text().strip()


def soaking(host):
    def has_no_slot():
        status = host.json("byway", "status")
        return status["free"] == status["slots"]

    wait_until(lambda: host.processes("byway sleep") and has_no_slot())


def test_the_readme_deploys_one_version_and_rolls_back_another(node):
    done = node.run(["bash", "-c", FIRST], cwd=ROOT, env={"SOAK": "0s"})
    assert done.stdout.endswith(b"\nv1\n")
    actions = [action for _, action, _ in history(node.cwd / "byway-site")]
    assert actions == ["install", "switch", "check", "install", "switch", "revert"]


@pytest.mark.parametrize(
    ("release", "status", "last", "live"), [("v2", 0, "check", "v2"), ("broken", 1, "revert", "v1")]
)
def test_a_deployment_survives_a_power_cut(lan, release, status, last, live):
    ash = lan.add(disk="ext4")
    site = ash.disk.path / "site"
    site.mkdir()
    (ash.cwd / "byway-site").symlink_to(site)
    ash.set_clock(0)
    ash.up("--slots", 1)
    assert deploy(ash, "v1", "ash").wait() == 0
    deploy(ash, release, "ash", soak="1h")
    soaking(ash)
    ash.power_off()
    ash.set_clock(3600)
    ash.boot()
    assert ash.run(["bash", "-c", AFTER_REBOOT], check=False).returncode == status
    _, actions, names = zip(*history(site)[3:], strict=True)
    assert (actions, len(set(names)), version(site)) == (("install", "switch", last), 1, live)
    attempts = ash.json("gather", "last")["tasks"][0]["attempts"]
    assert [attempt["state"] for attempt in attempts][:-1] == ["lost"]


def test_a_cancel_rolls_back(node):
    site = node.cwd / "byway-site"
    assert deploy(node, "v1", "ash").wait() == 0
    deploy(node, "v2", "ash", soak="1h")
    soaking(node)
    assert version(site) == "v2"
    node.byway("cancel", "last")
    assert version(site) == "v1"
