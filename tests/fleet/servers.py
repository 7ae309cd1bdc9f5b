"""A fresh Debian server: systemd as process 1 and sshd, on its own overlay of the base image."""

import json
import os
import shlex
import subprocess
import uuid
from pathlib import Path

from lab import enclosure, wait_until
from lab.installing import CHECKOUT

BASE = CHECKOUT / ".venv" / "base"

# Runs in new namespaces, where it shows systemd-nspawn a machine with nothing but cgroup v2.
BOOT = """
cd "$1"
ln -sfn "$2" base
mount -t overlay overlay -o lowerdir=base,upperdir=upper,workdir=work root
ip link set lo up
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
for user in admin alice; do
    [ -d root/home/$user ] || chroot root useradd --create-home --shell /bin/bash $user
done
echo
read plugged
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
exec systemd-nspawn --boot --directory root --machine "$3" --register=no --keep-unit \
    --system-call-filter='landlock_create_ruleset landlock_add_rule landlock_restrict_self' \
    --console=pipe --link-journal=no --resolv-conf=off --timezone=off >console 2>&1
"""


def require_servers():
    enclosure.require_real_root("booting systemd")
    enclosure.require("systemd-nspawn", "findmnt", "ssh", "ssh-keygen")
    if not (BASE / "recipe").exists():
        raise enclosure.Unavailable("there is no base image: run `scripts/base-image` as root")


def _own_cgroup():
    mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True)
    if not mounts.stdout:
        raise enclosure.Unavailable("cgroup v2 is not mounted")
    path = f"\n{Path('/proc/self/cgroup').read_text()}".partition("\n0::/")[2].partition("\n")[0]
    return Path(os.fsdecode(mounts.stdout.splitlines()[0]), path)


class Server:
    """It has two users: admin, who may use sudo, and alice, who may not.

    Commands are shell text, and get there by ssh from the `client`, which is a lab `Host`.
    """

    def __init__(self, name, folder, port, client):
        self.name = name
        self.address = port.address
        self._folder = folder
        self._port = port
        self._client = client
        self._cgroup = _own_cgroup() / f"byway-test-{uuid.uuid4().hex}"
        self._keeper = None
        self._boots = 0
        files = {
            "hostname": name,
            "hosts": f"127.0.0.1 localhost {name}",
            "machine-id": uuid.uuid4().hex,
            "sudoers.d/admin": "admin ALL=(ALL) NOPASSWD: ALL",
            "ssh/sshd_config.d/lab.conf": "AuthorizedKeysFile /etc/ssh/lab.pub",
            "ssh/lab.pub": (client.cwd / "key.pub").read_text(),
        }
        for path, text in files.items():
            file = folder / "upper" / "etc" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}\n")
        (folder / "work").mkdir()
        (folder / "root").mkdir()

    def __repr__(self):
        return f"<server {self.name}>"

    # The machine

    def boot(self):
        self._cgroup.mkdir()
        enter = ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', self._cgroup]
        unshare = ["unshare", "--net", "--cgroup", "--pid", "--mount-proc", "--kill-child"]
        self._keeper = subprocess.Popen(
            [*enter, *unshare, "sh", "-ec", BOOT, "boot", self._folder, BASE, self.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._keeper.stdout.readline(), f"{self.name} did not boot"
        self._port.plug(self._keeper.pid)
        self._keeper.stdin.write(b"\n")
        self._boots += 1
        wait_until(self._is_running, f"{self.name} to boot", interval=0.2)

    def _is_running(self):
        assert self._keeper.poll() is None, (self._folder / "console").read_text()
        # On a connection of its own, since a login made before logind is up gets no session.
        state = self._ssh("admin", "systemctl is-system-running", "-Snone", check=False).stdout
        return state.strip() in (b"running", b"degraded")

    @property
    def is_on(self):
        return self._keeper is not None

    def power_off(self):
        """End every process at once. Peers hear nothing."""
        self._port.unplug()
        (self._cgroup / "cgroup.kill").write_text("1")
        keeper, self._keeper = self._keeper, None
        keeper.communicate()
        wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    # Commands

    def _ssh(self, user, command, *flags, **options):
        __tracebackhide__ = True
        shared = f"-S{self.name}-{user}-{self._boots}"
        argv = ["ssh", "-F", "ssh_config", *(flags or [shared]), f"{user}@{self.address}", command]
        return self._client.run(argv, **options)

    def run(self, command, *, user="alice", **options):
        """Gives a `CompletedProcess`. A user logs in once, with the groups that it has then."""
        __tracebackhide__ = True
        return self._ssh(user, command, **options)

    def text(self, command, **options):
        __tracebackhide__ = True
        return self.run(command, **options).stdout.decode().strip()

    def json(self, command, **options):
        __tracebackhide__ = True
        return json.loads(self.text(command, **options))

    def sudo(self, command, **options):
        __tracebackhide__ = True
        return self.text(f"sudo sh -ec {shlex.quote(command)}", user="admin", **options)

    # The system service

    def unit(self, name):
        """One of its properties."""
        return self.sudo(f"systemctl show byway --value --property={name}")

    def log(self):
        return self.sudo("journalctl -u byway -n 60", check=False) if self.is_on else ""

    def alive(self):
        """The names of the nodes that it sees. Empty while its daemon is down."""
        peers = json.loads(self.text("byway peers --json", check=False) or "[]")
        return {peer["name"] for peer in peers if peer["state"] == "alive"}
