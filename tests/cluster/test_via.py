"""`--via`, from a laptop with no daemon and no route but a jump host."""

import json
import os
import signal
import sys
from typing import NamedTuple

import pytest

from lab import Host, Lan, Sshd, wait_until

VIA = ("--via", "ssh://ash")
PROGRAM = """
import byway

@byway.task
def double(number):
    return 2 * number

if __name__ == "__main__":
    print(byway.command(["uname", "-n"], on="birch").result().stdout.decode(), end="")
    print(double.delegate(21).result())
"""


class Afar(NamedTuple):
    lan: Lan
    laptop: Host
    ash: Host
    birch: Host
    sshd: Sshd


@pytest.fixture(scope="module")
def afar(isolated, tmp_path_factory):
    with Lan(tmp_path_factory.mktemp("lab")) as lan:
        ash, birch = lan.cluster(2)
        gate, laptop = lan.add(), lan.add()
        lan.cut(laptop, ash)
        lan.cut(laptop, birch)
        jump, sshd = Sshd(gate), Sshd(ash)
        jump.admit(laptop)
        sshd.admit(laptop, jump=jump)
        (ash.cwd / ".ssh" / "rc").write_text("printf 'Welcome!'; echo 'You have mail.' >&2\n")
        yield Afar(lan, laptop, ash, birch, sshd)
        assert not laptop.home.exists()


def test_files_and_input_go_in_and_files_and_the_graph_come_back(afar):
    laptop, content = afar.laptop, bytes(range(256)) * 10_000
    (folder := laptop.cwd / "project").mkdir()
    (folder / "sent").write_bytes(content)
    job = ["--", "sh", "-c", "cat; cp sent made; uname -n >&2; exit 7"]
    options = ["--on", "birch", "--send", ".", "--fetch", "made", "--stdin"]
    done = laptop.delegate(*VIA, *options, *job, input=content, cwd=folder, check=False)
    assert (done.returncode, done.stderr) == (7, b"birch\n")
    assert done.stdout == (folder / "made").read_bytes() == content
    graph = laptop.json("gather", "last", *VIA)
    assert graph["complete"] and [task["node"] for task in graph["tasks"]] == ["birch"]


def test_the_variable_serves_commands_and_the_python_api(afar):
    laptop, env = afar.laptop, {"BYWAY_VIA": "ssh://ash"}
    assert laptop.json("byway", "status", env=env)["name"] == "ash"
    (laptop.cwd / "program.py").write_text(PROGRAM)
    assert laptop.run([sys.executable, "program.py"], env=env).stdout == b"birch\n42\n"


def test_other_commands_act_on_the_node_there(afar):
    laptop = afar.laptop
    laptop.byway("secret", "set", "TOKEN", "--all", *VIA, input=b"hunter2")
    each = ["--each", "--keep-order", "--secret", "TOKEN", "--", "sh", "-c", "echo {} $TOKEN"]
    assert laptop.delegate(*VIA, *each, input=b"a\nb\n").stdout == b"a ***\nb ***\n"
    task = laptop.detach(*VIA, "--ask", "Really?", "--", "echo", "yes")
    assert task in {row["id"] for row in laptop.json("byway", "ps", *VIA)}
    laptop.byway("approve", task, *VIA)
    assert laptop.byway("wait", "last", *VIA).stdout == b"yes\n"
    assert laptop.byway("invite", *VIA).stdout


def test_journal_and_doctor_run_there(afar):
    run = afar.ash.detach("--", "true")
    lines = afar.laptop.byway("journal", *VIA).stdout.splitlines()
    assert run in {json.loads(line)["run"] for line in lines}
    findings = afar.laptop.json("byway", "doctor", *VIA, check=False)["findings"]
    assert findings[0]["detail"] == str(afar.ash.home)

    following = afar.laptop.spawn(["byway", "journal", "-f", *VIA])
    assert json.loads(following.stdout.readline())["node"] == "ash"
    following.send_signal(signal.SIGINT)
    following.communicate()
    wait_until(lambda: not afar.ash.processes("--run journal"))


def test_ctrl_c_cancels_the_task(afar):
    client = afar.laptop.spawn(["delegate", *VIA, "--", "sh", "-c", "echo began; sleep 600"])
    assert client.stdout.readline() == b"began\n"
    for process in afar.laptop.processes("delegate --via"):
        os.killpg(os.getpgid(process.pid), signal.SIGINT)  # As a terminal does: ssh gets it too.
    client.communicate()
    assert afar.ash.json("gather", "last")["tasks"][0]["state"] == "cancelled"


def test_a_dropped_connection_is_made_again_and_each_byte_comes_once(afar):
    def drop():
        afar.sshd.stop()
        afar.sshd.start()

    assert_output_survives(afar, drop)


@pytest.mark.heavy
def test_a_connection_that_falls_silent_is_made_again(afar):
    def forget():
        """As a NAT does: the old connections never answer again."""
        lines = afar.ash.run(["ss", "-Htn", "sport", "22"]).stdout.decode().splitlines()
        afar.ash.firewall(*(f"tcp sport {line.split(':')[-1].strip()} drop" for line in lines))

    assert_output_survives(afar, forget)
    afar.ash.firewall()


def assert_output_survives(afar, break_connection):
    """The client is not read meanwhile, so the break finds megabytes on their way."""
    marks = afar.lan.shared / break_connection.__name__
    marks.mkdir()
    script = """echo ran >> "$0/count"; seq 2000000; seq 3 >&2
        until [ -e "$0/go" ]; do sleep 0.1; done; seq 2000001 2100000; seq 4 6 >&2; exit 3"""
    job = ["--on", "birch", "--", "sh", "-c", script, marks]
    client = afar.laptop.spawn(["delegate", *VIA, *job], bufsize=0)
    first = client.stdout.read(1)
    break_connection()
    (marks / "go").touch()
    rest, stderr = client.communicate()
    assert client.returncode == 3 and (marks / "count").read_text() == "ran\n"
    assert first + rest == b"".join(b"%d\n" % number for number in range(1, 2_100_001))
    assert [line for line in stderr.split() if line.isdigit()] == b"1 2 3 4 5 6".split()


def test_files_outlast_a_drop_on_their_way_in_and_on_their_way_back(afar):
    content = os.urandom(24 << 20)
    (folder := afar.laptop.cwd / "large").mkdir()
    (folder / "sent").write_bytes(content)
    job = ["--on", "ash", "--send", ".", "--fetch", "made", "--", "cp", "sent", "made"]
    throttle = ["tc", "qdisc", "replace", "dev", "eth0", "root", "tbf", "burst", "256k"]
    for host in afar.laptop, afar.ash:
        host.run([*throttle, "rate", "100mbit", "latency", "100ms"])
    try:
        client = afar.laptop.spawn(["delegate", *VIA, *job], cwd=folder)
        for direction in "tx", "rx":
            goal = traffic(afar.laptop, direction) + (6 << 20)
            wait_until(lambda way=direction, goal=goal: traffic(afar.laptop, way) > goal)
            afar.sshd.drop_connections()
        assert client.wait() == 0, client.stderr.read()
    finally:
        for host in afar.laptop, afar.ash:
            host.run(["tc", "qdisc", "delete", "dev", "eth0", "root"])
    assert sorted(os.listdir(folder)) == ["made", "sent"]
    assert (folder / "made").read_bytes() == content


def traffic(host, direction):
    [link] = json.loads(host.run(["ip", "-json", "-stats", "link", "show", "eth0"]).stdout)
    return link["stats64"][direction]["bytes"]


@pytest.mark.parametrize(
    ("via", "said"),
    [
        ("ssh://-V", "is not an ssh address"),
        ("ssh://root@cedar:9", "refused\nhint: check that `ssh -p 9 root@cedar` works"),
        ("ssh://ash:9", "jump host or proxy gave no connection\nhint: check that `ssh -p 9 ash`"),
        ("ssh://ash/nowhere", "no daemon is running in /nowhere\nhint: there, start it"),
    ],
)
def test_a_bad_host_or_a_stopped_daemon_gets_a_line_and_a_hint(afar, via, said):
    done = afar.laptop.delegate("--via", via, "--", "true", check=False)
    assert done.returncode == 125 and said in done.stderr.decode()
    assert len(done.stderr.splitlines()) == 2


def test_one_address_behind_two_jump_hosts_is_two_logins(afar):
    with open(afar.laptop.cwd / ".ssh" / "config", "a") as config:
        for host in afar.ash, afar.lan.hosts[2]:
            config.write(f"Host inside-{host.name}\nHostName 127.0.0.1\nProxyJump {host.name}\n")
            config.write(f"HostKeyAlias {host.address}\n")
    assert afar.laptop.json("byway", "status", "--via", "inside-ash")["name"] == "ash"
    done = afar.laptop.byway("status", "--via", "inside-cedar", check=False)
    assert b"no daemon is running" in done.stderr


@pytest.mark.heavy
def test_a_long_outage_is_remarked_on_and_a_server_that_allows_one_session_will_do(afar):
    go = afar.lan.shared / "outage"
    script = 'echo began; until [ -e "$0" ]; do sleep 0.1; done; echo ended'
    client = afar.laptop.spawn(["delegate", *VIA, "--", "sh", "-c", script, go], bufsize=0)
    assert client.stdout.readline() == b"began\n"
    afar.sshd.stop()
    go.touch()
    assert client.stderr.readline().startswith(b"delegate: waiting: cannot use ssh://ash")
    afar.sshd.start("MaxSessions 1")
    assert client.communicate()[0] == b"ended\n"
    assert afar.laptop.json("gather", "last", *VIA)["complete"]
    afar.sshd.stop()
    afar.sshd.start()


def test_a_missing_byway_is_named(afar):
    bare = afar.lan.add()
    sshd = Sshd(bare)
    sshd.admit(afar.laptop)
    sshd.stop()
    sshd.start("SetEnv PATH=/usr/bin:/bin")
    for command in "status", "doctor":
        done = afar.laptop.byway(command, "--via", f"ssh://{bare.name}", check=False)
        assert done.returncode == 125
        assert f"Byway is not installed at ssh://{bare.name}" in done.stderr.decode()
