"""What an operator does to a running daemon: drain it, reload it, watch it and share it."""

import grp
import os
import signal
import socket
import stat
import sys

import pytest

from lab import wait_until

GATE = 'until [ -e "$0" ]; do sleep 0.05; done'
SCRAPE = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:9477').read().decode())"


def reason(host, task):
    return next(row["reason"] for row in host.json("byway", "ps") if row["id"] == task)


def test_a_drained_node_finishes_its_work_and_takes_no_more(lan):
    ash, birch = lan.cluster(2)
    gate = lan.shared / "gate"
    parent = f"touch $0.reached; {GATE}; delegate --on birch -- echo child"
    running = ash.detach("--on", "birch", "--", "sh", "-c", parent, gate)
    wait_until((lan.shared / "gate.reached").exists)
    draining = birch.spawn(["byway", "drain", "--wait"])
    wait_until(lambda: ash.peers()["birch"]["drained"])
    pinned = ash.detach("--on", "birch", "--", "echo", "pinned")
    items = ash.delegate("--each", "--", "sh", "-c", "hostname", input=b"1\n2\n3\n4\n5\n6\n")
    assert items.stdout == b"ash\n" * 6
    assert draining.poll() is None
    gate.touch()
    assert draining.wait(60) == 0
    assert ash.byway("wait", running).stdout == b"child\n"
    birch.down()
    birch.up()
    lan.converge()
    assert birch.json("byway", "status")["drained"]
    wait_until(lambda: reason(ash, pinned) == "waiting for a node that is not drained")
    birch.byway("undrain")
    assert ash.byway("wait", pinned).stdout == b"pinned\n"


def test_a_hang_up_reads_the_config_again_and_peers_hear_of_it(lan):
    ash, birch = lan.enrol(2)
    ash.up("--slots", 0)
    (birch.home / "config.toml").write_text("slots = 1\n")
    birch.up()
    lan.converge()
    gate = lan.shared / "gate"
    first = ash.detach("--", "sh", "-c", GATE, gate)
    second = ash.detach("--", "printenv", "COLOUR")
    (birch.home / "config.toml").write_text(
        'slots = 2\nport = 7000\nlabels = {gpu = "a10"}\n[task]\nenv = {COLOUR = "red"}\n'
    )
    birch.daemon().send_signal(signal.SIGHUP)
    assert ash.byway("wait", second).stdout == b"red\n"
    assert ash.delegate("--where", "gpu=a10", "--", "hostname").stdout == b"birch\n"
    assert "port takes effect at the next start" in birch.log()
    (birch.home / "config.toml").write_text("slotz = 3\n")
    birch.daemon().send_signal(signal.SIGHUP)
    wait_until(lambda: "did you mean 'slots'?; the old settings stay" in birch.log())
    assert ash.peers()["birch"]["slots"] == 2
    gate.touch()
    ash.byway("wait", first)


def test_the_daemon_reports_to_its_supervisor(host, tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        monkeypatch.chdir(tmp_path)  # For a path that is short enough.
        supervisor.bind("notify")
        supervisor.settimeout(60)
        env = {"NOTIFY_SOCKET": "notify", "WATCHDOG_USEC": "400000"}
        daemon = host.spawn(["byway", "daemon"], env=env, cwd=tmp_path)

        def hear(word):
            while not supervisor.recv(4096).startswith(word):
                pass

        for word in b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1":
            hear(word)
        assert b"systemctl --user stop byway" in host.byway("down", check=False).stderr
        host.daemon().send_signal(signal.SIGHUP)
        hear(b"RELOADING=1")
        hear(b"READY=1")
        host.daemon().terminate()
        hear(b"STOPPING=1")
        assert daemon.wait(60) == 0


def test_metrics_count_tasks_and_listen_only_on_the_loopback(lan):
    ash = lan.add()
    ash.up("--slots", 3, "--metrics", 9477)
    ash.delegate("--", "true")
    ash.delegate("--", "false", check=False)
    lines = ash.run([sys.executable, "-c", SCRAPE]).stdout.decode().splitlines()
    assert "byway_slots 3.0" in lines
    assert 'byway_tasks_ended_total{state="failed"} 1.0' in lines
    assert 'byway_tasks_ended_total{state="lost"} 0.0' in lines
    assert ash.run(["ss", "-Hltn"]).stdout.split()[3::5] == [b"127.0.0.1:9477"]


def test_a_private_node_listens_on_no_port(lan):
    ash = lan.add()
    ash.up()
    assert ash.run(["ss", "-Hltun"]).stdout == b""


@pytest.mark.usefixtures("isolated")
def test_a_group_gets_the_socket_and_nothing_else(host):
    refused = host.byway("up", "--group", "nonesuch", check=False)
    assert b"in no group called 'nonesuch'" in refused.stderr
    host.up("--group", grp.getgrgid(os.getgid()).gr_name)
    host.delegate("--", "true")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in host.home.iterdir()}
    assert stat.S_IMODE(host.home.stat().st_mode) == 0o710
    assert {name for name, mode in modes.items() if mode & 0o070} <= {"socket", "daemon.log"}
    assert modes["socket"] == 0o660


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('interfaces = "eht0"', b"no interface 'eht0' is known"),
        ('group = "nonesuch"', b"no group called 'nonesuch'"),
        ('metrics = "192.0.2.99:9477"', b"cannot serve metrics on 192.0.2.99"),
    ],
)
def test_service_check_refuses_a_config_that_does_not_suit_this_host(lan, setting, cause):
    ash = lan.add()
    (config := ash.cwd / "new.toml").write_text('interfaces = "eth0"\nmetrics = 9477\n')
    ash.byway("service", "check", config)
    config.write_text(setting)
    refused = ash.byway("service", "check", config, check=False)
    assert refused.returncode == 125 and cause in refused.stderr


def test_service_check_refuses_a_policy_that_would_stop_the_daemon(host):
    policy = '[[rule]]\nthen = "sandbox"\n[[rule]]\ncheck = ["./{}"]\n'
    host.home.mkdir(exist_ok=True)
    for path, flags in (
        (host.cwd / "new.toml", ["--policy=new.toml"]),
        (host.home / "policy.toml", []),
    ):
        path.write_text(policy.format("judge"))
        refused = host.byway("service", "check", *flags, check=False)
        assert refused.returncode == 125
        assert f"{path}:3: its checkers are sandboxed".encode() in refused.stderr
        path.write_text(policy.format("checks/judge"))
        assert f"{path.name} is fine".encode() in host.byway("service", "check", *flags).stderr
