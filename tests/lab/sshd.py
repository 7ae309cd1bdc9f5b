"""Real OpenSSH on lab hosts.

    sshd = Sshd(ash)
    sshd.admit(birch)
    birch.run(["ssh", "ash", "byway", "status"])

A session gets the server's `env`. Both sides must be set up again after a `power_off`.
"""

import shutil
import subprocess
from contextlib import suppress

import psutil

from lab import enclosure
from lab.waiting import wait_until

# ssh takes the home folder from passwd and not from $HOME. The mounts are the host's alone.
MOVE_IN = """
awk -F: -v OFS=: '$3 == 0 { $6 = ENVIRON["HOME"]; $7 = "/bin/sh" } 1' /etc/passwd > .ssh/passwd
mount --bind .ssh/passwd /etc/passwd
"""
SERVE = """
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd
exec "$0" -D -f "$1" -E "$2"
"""


class Sshd:
    """A running server on `host`, which lets root in by key."""

    def __init__(self, host, port=22):
        enclosure.require("sshd", "ssh", "ssh-keygen")
        enclosure.require_real_root("starting sshd")
        self.host = host
        self.port = port
        self._folder = _ssh_folder(host)
        self._key = self._folder / "host_key"
        self._log = self._folder / "sshd.log"
        _make_key(self._key)
        self.start()

    def admit(self, client, *, known=True, jump=None):
        """Let `client` in. Its ~/.ssh/config calls this server by its host's name.

        Unless `known`, it lacks the host key. `jump` is an Sshd that it must go through.
        """
        folder = _ssh_folder(client)
        if not (folder / "id_ed25519").exists():
            _make_key(folder / "id_ed25519")
        _append(self._folder / "authorized_keys", (folder / "id_ed25519.pub").read_text())
        entry = f"Host {self.host.name}\nHostName {self.host.address}\nPort {self.port}\n"
        _append(folder / "config", entry + (f"ProxyJump {jump.host.name}\n" if jump else ""))
        if known:
            name = self.host.address if self.port == 22 else f"[{self.host.address}]:{self.port}"
            _append(folder / "known_hosts", f"{name} {self._key.with_suffix('.pub').read_text()}")

    def start(self, *settings):
        """`settings` are further lines of sshd_config."""
        variables = " ".join(f'"{name}={value}"' for name, value in self.host.env.items())
        lines = [
            *settings,
            f"Port {self.port}",
            f"HostKey {self._key}",
            f"SetEnv {variables}",
            "PermitRootLogin prohibit-password",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "StrictModes no",
            "PidFile none",
        ]
        config = self._folder / "sshd_config"
        config.write_text("".join(f"{line}\n" for line in lines))
        self._log.write_text("")
        argv = ["unshare", "--mount", "sh", "-ec", SERVE, shutil.which("sshd"), config, self._log]
        self._process = self.host.spawn(argv)
        wait_until(lambda: "listening" in self.log() or self._process.poll() is not None, "sshd")
        assert self._process.poll() is None, self.log() or self._process.stderr.read()

    def stop(self):
        """Also ends every connection."""
        self._process.kill()
        self._process.wait()
        self.drop_connections()

    def drop_connections(self):
        for process in self.host.processes("sshd"):
            with suppress(psutil.NoSuchProcess):
                if process.pid != self._process.pid and process.name().startswith("sshd"):
                    process.kill()

    def change_key(self):
        """Come back as a reinstalled machine would."""
        self.stop()
        self._key.unlink()
        _make_key(self._key)
        self.start()

    def log(self):
        return self._log.read_text()


def _ssh_folder(host):
    folder = host.cwd / ".ssh"
    folder.mkdir(mode=0o700, exist_ok=True)
    if str(host.cwd).encode() not in host.run(["getent", "passwd", "root"]).stdout:
        host.run(["sh", "-ec", MOVE_IN])
    return folder


def _make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)


def _append(path, text):
    with open(path, "a") as file:
        file.write(text)
