"""A controller with a copy of the checkout, and the servers on its switch. Nothing leads out."""

import json
import re
import subprocess
from typing import NamedTuple

from fleet.servers import BASE, Server, require_servers
from lab import Host, enclosure, installing
from lab.switch import Port, Switch

PLAYBOOK_SECONDS_MAX = 600
SSH_CONFIG = """
IdentityFile {0}/key
IdentitiesOnly yes
UserKnownHostsFile {0}/known_hosts
BatchMode yes
ConnectTimeout 20
ControlMaster auto
ControlPersist yes
"""


class Played(NamedTuple):
    status: int
    output: str

    def tasks(self):
        """Each task's name, and what was said while it ran."""
        return re.findall(r"(?ms)^TASK \[(?:byway : )?(.*?)\](.*?)(?=^TASK |\Z)", self.output)

    def count(self, what):
        """From the recap, by host: how many tasks were `ok`, `changed` or `failed`."""
        recap = self.output.rpartition("PLAY RECAP")[2]
        return {host: int(n) for host, n in re.findall(rf"(?m)^(\S+) +:.* {what}=(\d+)", recap)}


class Site:
    def __init__(self, folder):
        require_servers()
        enclosure.require("ansible-playbook")
        if not installing.WHEELS.is_dir():
            raise enclosure.Unavailable("no wheels have been downloaded: run `scripts/setup test`")
        self.servers = {}
        self.hosts = {}  # The inventory: each host's variables, by name.
        self.variables = {"ansible_user": "admin", "ansible_pipelining": True}
        self._folder = folder
        self._switch = Switch()
        self.controller = Host("controller", folder / "lab" / "host", port=Port(self._switch, 100))
        home = self.controller.cwd
        self.source = installing.copy_source(home / "byway")
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / "key"], check=True)
        host_key = (BASE / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        (home / "known_hosts").write_text(f"* {host_key}")
        (home / "ssh_config").write_text(SSH_CONFIG.format(home))
        self.controller.env |= {
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": installing.WHEELS.as_uri(),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "ANSIBLE_SSH_ARGS": f"-F {home}/ssh_config",
            "ANSIBLE_SSH_CONTROL_PATH": "ansible-%%h",  # Relative, as a socket's path is short.
            "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
            "ANSIBLE_LOCAL_TEMP": f"{home}/.ansible/tmp",
            "ANSIBLE_REMOTE_TEMP": "/tmp",
            "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for server in self.servers.values():
            if server.is_on:
                server.power_off()
        self.controller.close()
        self._switch.close()

    def boot(self, name):
        port = Port(self._switch, len(self.servers) + 1)
        server = self.servers[name] = Server(name, self._folder / name, port, self.controller)
        server.boot()
        return server

    def enlist(self, server, **variables):
        self.hosts[server.name] = {"ansible_host": server.address, **variables}

    def play(self, playbook, *flags, check=True):
        __tracebackhide__ = True
        inventory = {"byway": {"hosts": self.hosts, "vars": self.variables}}
        (self.controller.cwd / "inventory.json").write_text(json.dumps(inventory))
        argv = ["ansible-playbook", "-i", "inventory.json", f"byway/ansible/{playbook}", *flags]
        done = self.controller.run(argv, check=check, timeout=PLAYBOOK_SECONDS_MAX)
        return Played(done.returncode, (done.stdout + done.stderr).decode())

    def set_release(self, version):
        path = self.source / "protocol" / "versions.py"
        path.write_text(re.sub(r'RELEASE = ".*"', f'RELEASE = "{version}"', path.read_text()))
