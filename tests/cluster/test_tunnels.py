"""`--peer ssh://HOST`, and the ssh session beneath it, against real OpenSSH."""

import sys

from lab import Sshd, wait_until

ONLY_SSH = ("iif lo accept", "tcp dport 22 accept", "drop")
SESSION = """
import os, threading
from byway.client.ssh_session import SshSession
from byway.protocol.errors import Unreachable
from byway.protocol.via import parse_ssh

content = os.urandom(8 << 20)
with SshSession(parse_ssh("ssh://root@ash:2222")) as session:
    command = session.run("cat; head -c 3000000 /dev/zero >&2; echo sorry >&2; exit 7")
    threading.Thread(target=lambda: (command.stdin.write(content), command.stdin.close())).start()
    assert command.stdout.read() == content
    code, stderr = command.wait()
    assert (code, stderr[-6:]) == (7, b"sorry\\n")

    command = session.run("echo started; kill -9 $PPID; sleep 5")
    assert command.stdout.read() in (b"", b"started\\n")
    try:
        command.wait()
    except Unreachable as error:
        print(error)
"""


def test_a_distant_node_works_with_every_member_through_one_tunnel_that_mends_itself(lan):
    ash, birch, distant = lan.enrol(3)
    sshd = Sshd(ash)
    sshd.admit(distant)
    lan.cut(distant, birch)
    ash.firewall(f"ip saddr {birch.address} accept", *ONLY_SSH)
    ash.up()
    birch.up()
    distant.up("--peer", "ssh://ash", "--discovery", "none")
    lan.converge()
    wait_until(lambda: distant.peers()["ash"]["found_by"] == ["static"])
    content = bytes(range(256)) * 20_000
    assert birch.delegate("--on", "cedar", "--stdin", "--", "cat", input=content).stdout == content
    assert b"birch is linked through an ssh tunnel" in distant.byway("doctor").stdout

    script = 'echo ran >> "$0/count"; until [ -e "$0/go" ]; do sleep 0.1; done'
    task = distant.detach("--on", "birch", "--", "sh", "-c", script, lan.shared)
    wait_until((lan.shared / "count").exists)
    sshd.stop()
    wait_until(lambda: not distant.sees(birch))
    (lan.shared / "go").touch()
    sshd.start()
    distant.byway("wait", task)
    assert (lan.shared / "count").read_text() == "ran\n"
    distant.down()
    wait_until(lambda: birch.peers()["cedar"]["state"] == "left")


def test_a_tunnel_finds_another_port_and_outlives_a_silent_drop(lan):
    ash, birch = lan.enrol(2)
    Sshd(ash).admit(birch)
    ash.firewall(*ONLY_SSH)
    ash.up("--port", 7600, "--interface", "eth0")
    birch.up("--peer", "ssh://ash")
    lan.converge()
    # The old connection never answers again, as when a NAT has forgotten it.
    near = birch.run(["ss", "-Htn", "dport", "22"]).stdout.split()[3].decode()
    ash.firewall(f"tcp sport {near.partition(':')[2]} drop", *ONLY_SSH)
    wait_until(lambda: not birch.sees(ash))
    lan.converge()


def test_an_unknown_or_changed_host_key_or_a_refused_login_is_named(lan):
    ash, birch = lan.enrol(2)
    sshd = Sshd(ash)
    sshd.admit(birch, known=False)
    ash.firewall(*ONLY_SSH)
    ash.up()
    birch.up("--peer", "ssh://ash", "--discovery", "none")
    wait_until(lambda: f"the host key of {ash.address} is unknown" in birch.log())
    assert "Accepted" not in sshd.log()
    sshd.admit(birch)
    lan.converge()

    sshd.stop()
    sshd.start("AllowTcpForwarding no")
    assert b"AllowTcpForwarding" in birch.byway("doctor", check=False).stdout
    (ash.cwd / ".ssh" / "authorized_keys").write_text("")
    assert b"ssh refused the login" in birch.byway("doctor", check=False).stdout
    sshd.change_key()
    wait_until(lambda: f"the host key of {ash.address} has changed" in birch.log())
    assert not birch.sees(ash)


def test_a_command_has_binary_streams_and_a_broken_connection_is_no_exit_code(lan):
    ash, birch, gate = lan.add(), lan.add(), lan.add()
    lan.cut(birch, ash)
    jump = Sshd(gate)
    jump.admit(birch)
    Sshd(ash, port=2222).admit(birch, jump=jump)
    done = birch.run([sys.executable, "-c", SESSION])
    assert (done.stdout, done.stderr) == (b"the ssh connection broke\n", b"")
