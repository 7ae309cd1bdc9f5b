"""The units under real systemd, set up by hand with `byway service install`."""

import io
import re
import tarfile

import pytest

from fleet.jobs import HeldTask
from lab import installing, wait_until

pytestmark = pytest.mark.timeout(600)

INSTALL = """
mkdir /tmp/wheels && cd /tmp/wheels && tar x
python3 -m venv --without-pip '/opt/by way'
'/opt/by way/bin/python' "$(echo pip-*.whl)/pip" install -q --no-index -f . byway-*.whl
for name in byway delegate gather; do
    printf '#!/bin/sh\\nexec "/opt/by way/bin/python" "/opt/by way/bin/%s" "$@"\\n' $name \\
        >/usr/local/bin/$name
done
chmod +x /usr/local/bin/*
"""
HOG = "python3 -c 'import time; kept = b\"x\" * (200 << 20); time.sleep(600)'"


@pytest.fixture(scope="module")
def server(site, tmp_path_factory):
    server = site.boot("ash")
    wheel = installing.build_wheel(site.source, tmp_path_factory.mktemp("wheel"))
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for path in [wheel, *installing.WHEELS.iterdir()]:
            archive.add(path, path.name)
    server.sudo(INSTALL, input=stream.getvalue(), timeout=300)
    server.sudo("byway service install; usermod -aG byway alice")
    return server


def new_daemon(server, old):
    def pid():
        shown = server.sudo("systemctl show byway -p MainPID -p SubState --value").split()
        return "running" in shown and old not in shown

    wait_until(pid, "another daemon")


def test_systemd_finds_no_fault_in_the_units(server):
    assert server.sudo("systemd-analyze verify byway.service 2>&1") == ""
    for scope in "system", "user":
        unit = f"/opt/by*/lib/*/site-packages/byway/systemd/{scope}/byway.service"
        assert server.text(f"systemd-analyze --{scope} verify {unit} 2>&1") == ""


def test_a_restart_leaves_a_task_alone(server):
    task, old = HeldTask(server, server), server.unit("MainPID")
    server.sudo("systemctl restart byway")
    assert server.unit("MainPID") != old
    task.assert_finishes_once()


def test_the_watchdog_replaces_a_stuck_daemon_and_leaves_its_task_alone(server):
    folder = "/run/systemd/system/byway.service.d"
    server.sudo(f"mkdir {folder}; printf '[Service]\\nWatchdogSec=5\\n' >{folder}/short.conf")
    server.sudo("systemctl daemon-reload; systemctl restart byway")
    try:
        task, old = HeldTask(server, server), server.unit("MainPID")
        fed = server.unit("WatchdogTimestampMonotonic")
        wait_until(lambda: server.unit("WatchdogTimestampMonotonic") != fed, "it to be fed")
        server.sudo(f"kill -STOP {old}")
        new_daemon(server, old)
        assert "Watchdog timeout" in server.log()
        task.assert_finishes_once()
    finally:
        server.sudo(f"rm -r {folder}; systemctl daemon-reload; systemctl restart byway")


def test_a_reload_reads_the_config_and_survives_a_bad_one(server):
    daemon, config = server.unit("MainPID"), "/var/lib/byway/config.toml"
    server.sudo(f"echo 'slots = 7' >{config}; byway service check; systemctl reload byway")
    wait_until(lambda: server.json("byway status --json")["slots"] == 7)
    server.sudo(f"echo 'slotz = 1' >{config}; ! byway service check; systemctl reload byway")
    wait_until(lambda: "slotz" in server.sudo("journalctl -u byway --priority=warning"))
    server.sudo(f"rm {config}")
    assert (server.unit("MainPID"), server.json("byway status --json")["slots"]) == (daemon, 7)


def test_a_task_that_runs_out_of_memory_does_not_stop_the_service(server):
    daemon = server.unit("MainPID")
    assert (server.unit("OOMPolicy"), server.unit("Delegate")) == ("continue", "yes")
    hog = server.run(f"delegate --memory 64M -- {HOG}", check=False)
    assert hog.returncode and b"more than its --memory" in hog.stderr
    assert server.unit("MainPID") == daemon


def test_tasks_have_a_home_and_namespaces_but_no_privileges(server):
    server.run("delegate -- sh -ec 'touch ~/file /tmp/shared; unshare -Urpf --mount-proc true'")
    server.run("test -e /tmp/shared")
    assert "NoNewPrivs:\t1" in server.text("delegate -- cat /proc/self/status")


def test_the_group_is_told_who_may_read_the_journal_over_ssh(server):
    assert (
        b"only byway and root may read" in server.run("byway relay --journal", check=False).stderr
    )
    assert server.sudo("byway relay --journal | grep -a 'relay: ready'")


def test_root_leaves_the_folder_to_the_service(server):
    def assert_is_a_member():
        assert server.json("byway status --json")["cluster"]
        assert server.sudo("find /var/lib/byway ! -user byway ! -name config.toml") == ""

    def leave():
        server.sudo("cd /var/lib/byway; rm -f node.crt authority.* *.json; systemctl restart byway")

    assert b"use sudo" in server.run("byway init", check=False).stderr
    task = HeldTask(server, server)
    assert "has restarted as a member" in server.sudo("byway init 2>&1")
    assert_is_a_member()
    task.assert_finishes_once()

    leave()
    server.run("export BYWAY_HOME=~/founder; byway init --name founder && byway up")
    server.sudo("byway join -", input=server.run("BYWAY_HOME=~/founder byway invite").stdout)
    assert_is_a_member()
    server.run("byway peers --wait 2 && BYWAY_HOME=~/founder byway down")

    leave()
    assert "run `sudo systemctl restart byway`" in server.sudo("sudo -u byway byway init 2>&1")

    leave()
    sign = "byway authority request | byway authority sign key - | byway authority accept -"
    server.sudo(f"byway authority new key; {sign}; byway authority import key")
    server.sudo("systemctl restart byway")
    assert_is_a_member()
    assert server.sudo("byway invite")


def test_removing_the_service_and_installing_it_again_leaves_a_task_alone(server):
    task = HeldTask(server, server)
    server.sudo("byway service remove; byway service remove")
    assert server.unit("LoadState") == "not-found"
    assert server.run("delegate -- true", check=False).returncode == 125
    server.sudo("byway service install")
    assert server.unit("UnitFileState") == "enabled"
    task.assert_finishes_once()


def test_a_backup_is_restored_as_the_manual_says(server):
    manual = (installing.CHECKOUT / "docs/operating.md").read_text()
    back_up, restore = re.findall(r"```sh\n([^`]*node.tar.gz[^`]*)```", manual)
    kept = server.text("delegate --detach -- echo kept")
    server.run(f"byway wait {kept}")
    server.sudo(back_up)
    server.sudo("systemctl restart byway")
    server.sudo(restore)
    assert server.text(f"byway wait {kept}") == "kept"


def test_a_user_needs_no_root_for_a_service_of_their_own(server):
    assert b"use sudo" in server.run("byway service install", check=False).stderr
    assert b"has a system service" in server.run("byway service install --user", check=False).stderr

    def own(command):
        return server.text(f"export BYWAY_HOME=~/'100% mine'; {command}")

    own("byway up")
    assert "enable-linger" in own("byway service install --user 2>&1")
    held = "until [ -e ~/go ]; do sleep 0.2; done; id -un"
    task = own(f"delegate --detach -- sh -c 'touch ~/began; {held}'")
    wait_until(lambda: own("ls").count("began"))
    assert "has restarted as a member" in own("byway init 2>&1")
    own("systemctl --user restart byway; touch go")
    assert own(f"byway wait {task}") == "alice"
    own("byway service remove --user; ! systemctl --user is-active byway && ! byway status")
