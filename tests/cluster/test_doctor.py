"""`byway doctor` names the layer that fails, its cause and the fix."""

import sys

from lab import enclosure, wait_until

NEWER = """
from byway.protocol import versions
versions.PROTOCOL, versions.PROTOCOL_OLDEST, versions.RELEASE = 9, 8, "9.0.0"
from byway.cli.main import main
main()
"""
# The interpreter may lie where only root can read, so all is loaded before root is given up.
AS_A_MEMBER = """
import os, sys, byway.daemon.checkup, byway.client.calls, byway.cli.main, json
os.chdir(os.environ["BYWAY_HOME"])
os.environ["BYWAY_HOME"] = f"/proc/self/fd/{os.open('.', os.O_PATH)}"
byway.cli.main.build_parser()
os.setgroups([])
os.setgid(65534)
os.setuid(65534)
byway.cli.main.main()
"""


def faults(host, *program):
    """What is not ok, as text by check, once the exit code is seen to agree."""
    argv = [*(program or ["byway"]), "doctor"]
    report = host.json(*argv, check=False)
    found = {}
    for each in report["findings"]:
        if each["state"] != "ok":
            text = f"{each['state']}: {each['detail']}; {each['fix']}\n"
            found[each["check"]] = found.get(each["check"], "") + text
    assert report["ok"] == ("fail: " not in "".join(found.values()))
    return found


def test_a_sound_cluster_passes_and_with_the_daemon_down_only_that_fails(lan):
    ash, birch = lan.cluster(2)
    rows = [line.split()[:2] for line in ash.byway("doctor").stdout.decode().splitlines()]
    checks = "folder daemon certificate interfaces multicast mdns port port version clock"
    assert rows == [["ok", check] for check in [*checks.split(), "sandbox", "disk"]]
    assert birch.log().count("is alive") == 1  # A probe replaces no link.
    ash.down()
    done = ash.byway("doctor", check=False)
    assert done.returncode == 1 and done.stdout.count(b"FAIL") == 1
    assert b"byway up" in done.stdout and b"birch answers" in done.stdout
    assert faults(birch) == {"port": "warn: ash was stopped; run `byway up` there\n"}


def test_blocked_multicast_is_laid_on_the_network_or_on_this_host(lan):
    ash, birch = lan.cluster(2)
    lan.drop_multicast()
    birch.firewall("udp dport { 5353, 7477 } drop")
    for host, cause in (ash, "from birch, up on the same network"), (birch, "a firewall here"):
        found = faults(host)
        assert set(found) == {"multicast", "mdns"}
        assert all(cause in text and "--peer" in text for text in found.values())
        assert "UDP port 5353" in found["mdns"] and "UDP port 7477" in found["multicast"]


def test_a_blocked_port_is_named_from_both_sides_and_with_no_daemon(lan):
    ash, birch = lan.cluster(2)
    birch.firewall("tcp dport 7477 ct state new drop", "tcp dport 7477 tcp flags == syn drop")
    assert "it is up, so a firewall blocks the port; allow TCP port 7477" in faults(ash)["port"]
    here = "a firewall blocks the port, so it links only by dialling out; allow TCP port 7477"
    assert here in faults(birch)["port"]
    birch.down()
    assert here in faults(birch)["port"]


def test_another_protocol_a_wrong_clock_and_a_stranger_are_named(lan):
    ash, birch, cedar = hosts = [lan.add() for _ in range(3)]
    lan.enrol(hosts)
    [stranger] = lan.cluster(1)
    cedar.set_clock(3600)
    cedar.up()
    ash.up("--peer", stranger.address)
    birch.spawn([sys.executable, "-c", NEWER, "daemon"])
    lan.converge([ash, cedar])
    both = "protocols 8 to 9 (Byway 9.0.0), and this node speaks protocol 1 (Byway "
    wait_until(lambda: both in ash.peers().get("birch", {}).get("problem", ""))
    assert both in ash.log() and both in ash.byway("peers").stderr.decode()
    found = faults(ash)
    assert both in found["version"] and "upgrade Byway on this node" in found["version"]
    assert "cedar" in found["clock"] and "ahead" in found["clock"]
    assert f"{stranger.address}:7477: a certificate that is not from" in found["certificate"]

    cedar.down()
    ash.byway("revoke", "cedar", "--why", "it was sold")
    assert "this node was revoked by the cluster's authority: it was sold" in str(faults(cedar))


def test_faults_in_the_folder_and_a_full_disk_are_named(lan):
    ash = lan.add(disk="tmpfs")
    assert "is not a folder" in faults(ash)["folder"]
    assert not ash.home.exists()
    ash.byway("init")
    (ash.home / "config.toml").write_text("slotz = 4\n")
    (ash.home / "node.key").chmod(0o644)
    ash.disk.fill()
    found = faults(ash)
    assert "did you mean 'slots'" in found["folder"]
    assert "chmod 600" in found["certificate"]
    assert "is full" in found["disk"]


def test_a_bad_policy_and_a_missing_bubblewrap_are_named(host):
    host.home.mkdir(mode=0o700)
    (host.home / "policy.toml").write_text('[[rule]]\nthen = "maybe"\n')
    assert "policy.toml, line 2" in faults(host)["folder"]
    argv = "env", "PATH=/nowhere", sys.executable, "-m", "byway.cli.main", "doctor"
    findings = host.json(*argv, check=False)["findings"]
    [sandbox] = [each for each in findings if each["check"] == "sandbox"]
    assert "bubblewrap is not installed" in sandbox["detail"] and sandbox["state"] != "fail"


def test_a_member_of_the_group_gets_the_daemons_findings_and_is_told_what_needs_the_owner(lan):
    enclosure.require_real_root("being another user")
    ash, _ = lan.enrol(2)
    (ash.home / "config.toml").write_text('group = "nogroup"\n')
    for host in lan.hosts:
        host.up()
    lan.converge()
    ash.run(["sh", "-c", 'chgrp nogroup "$0"; chmod 710 "$0"', ash.home])
    member = sys.executable, "-c", AS_A_MEMBER
    assert b"birch answers" in ash.run([*member, "doctor"]).stdout
    (ash.home / "config.toml").chmod(0o600)
    for command in ["journal"], ["service", "check"]:
        assert b"may read" in (said := ash.run([*member, *command], check=False).stderr)
        assert b"use sudo" in said
    ash.down()
    found = faults(ash, *member)
    assert set(found) == {"folder", "daemon"} and "sudo -u root" in found["folder"]
