"""The lab's faults are real. If they were not, tests of recovery would pass for nothing."""

import os
import signal
import sys
import time
from subprocess import PIPE

import pytest

from lab import Sshd, wait_until

SERVE = """
import socket
server = socket.create_server(("", 9))
print(flush=True)
kept = server.accept()
input()
"""
LISTEN = """
import socket
with socket.socket(type=socket.SOCK_DGRAM) as listener:
    listener.bind(("", 9))
    print(flush=True)
    while True:
        print(listener.recv(99).decode(), flush=True)
"""
BROADCAST = """
import socket, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
sender.sendto(sys.argv[1].encode(), ("192.0.2.255", 9))
"""


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def test_tests_have_no_route_to_anywhere(isolated):
    with open("/proc/net/route") as routes:
        assert len(routes.readlines()) <= 1


def test_hosts_have_their_own_identity_and_folders(lan):
    ash, birch = lan.add(), lan.add()
    identify = ["sh", "-c", "hostname; cat /proc/sys/kernel/random/boot_id /etc/machine-id"]
    ours, theirs = (host.run(identify).stdout.split() for host in (ash, birch))
    assert ours[0] == b"ash"
    assert not set(ours) & set(theirs)
    ash.run(["touch", "mine", lan.shared / "ours"])
    assert (ash.cwd / "mine").exists()
    assert birch.run(["ls", lan.shared]).stdout == b"ours\n"
    assert birch.run(["ls", ash.cwd], check=False).returncode != 0


def test_signals_reach_a_spawned_program(host):
    child = host.spawn(["sh", "-c", "trap 'exit 7' INT; echo $$; while :; do sleep 0.05; done"])
    assert host.process(int(child.stdout.readline())).pid == child.pid
    child.send_signal(signal.SIGINT)
    assert child.wait() == 7


def test_power_off_ends_even_escaped_processes(host):
    host.run(["sh", "-c", "setsid sleep 999 >/dev/null 2>&1 &"])
    [sleeper] = wait_until(lambda: host.processes("sleep 999"))
    host.power_off()
    wait_until(lambda: not sleeper.is_running() or sleeper.status() == "zombie")
    host.boot()
    assert host.processes() == []


def test_power_off_is_silence_to_a_peer(lan):
    ash, birch = lan.add(), lan.add()
    ash.spawn(python(SERVE), stdin=PIPE).stdout.readline()
    connect = f"import socket; s = socket.create_connection(('{ash.address}', 9)); print(); input()"
    birch.spawn(python(connect), stdin=PIPE, env={"PYTHONUNBUFFERED": "1"}).stdout.readline()
    ash.power_off()
    assert birch.run(["ss", "-Htn"]).stdout.startswith(b"ESTAB")


def test_cuts_drop_what_they_should_until_healed(lan):
    ash, birch, cedar = lan.add(), lan.add(), lan.add()
    heard = ash.spawn(python(LISTEN)).stdout
    heard.readline()

    def first_heard(*senders):
        for sender in senders:
            sender.run(python(BROADCAST, sender.name))
        return heard.readline().decode().strip()

    lan.cut(ash, birch, one_way=True)
    assert first_heard(birch) == "birch"
    lan.cut(ash, birch)
    assert first_heard(birch, cedar) == "cedar"
    lan.heal()
    lan.isolate(cedar)
    assert first_heard(cedar, birch) == "birch"


def test_a_clock_can_be_wrong_and_jump(host):
    host.set_clock(-600)
    clock = host.spawn(python("import time\nwhile True: print(time.time()); input()"), stdin=PIPE)
    assert int(host.run(["date", "+%s"]).stdout) == pytest.approx(time.time() - 600, abs=100)
    host.set_clock(7200)
    output, _ = clock.communicate(b"\n")
    assert float(output.split()[1]) == pytest.approx(time.time() + 7200, abs=100)


@pytest.mark.parametrize("disk", ["tmpfs", "ext4"])
def test_a_disk_fills_and_frees(lan, disk):
    ash = lan.add(disk=disk, megabytes=16)
    write = ["dd", "if=/dev/zero", f"of={ash.disk.path}/file", "bs=64k", "count=1"]
    ash.disk.fill()
    assert b"No space left" in ash.run(write, check=False).stderr
    ash.disk.free()
    ash.run(write)


def test_a_power_cut_keeps_only_what_was_synced(lan):
    ash = lan.add(disk="ext4")
    lan.add()
    for _ in range(2):
        ash.run(["sh", "-c", "echo 1 >> kept; sync kept .; echo 1 > lost"], cwd=ash.disk.path)
        ash.power_off()
        ash.boot()
    assert ash.run(["cat", ash.disk.path / "kept"]).stdout == b"1\n1\n"
    assert "lost" not in os.listdir(ash.disk.path)


def test_a_member_is_still_one_after_a_power_cut(lan):
    ash, _ = lan.cluster([lan.add(disk="ext4"), lan.add()])
    ash.power_off()
    ash.boot()
    ash.up()
    assert ash.delegate("--on", "ash", "--", "hostname").stdout == b"ash\n"
    lan.converge()


def test_ssh_reaches_a_host_through_a_jump_host_until_its_key_changes(lan):
    ash, birch, cedar = lan.add(), lan.add(), lan.add()
    lan.cut(cedar, ash)
    inner, gate = Sshd(ash, port=2222), Sshd(birch)
    gate.admit(cedar)
    inner.admit(cedar, jump=gate)
    said = cedar.run(["ssh", "ash", 'echo "$BYWAY_HOME"; pwd; byway --version']).stdout.split()
    assert said[:3] == [bytes(ash.home), bytes(ash.cwd), b"byway"]
    inner.change_key()
    assert b"HAS CHANGED" in cedar.run(["ssh", "ash", "true"], check=False).stderr
