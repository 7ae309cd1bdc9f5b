"""One host: run programs on it, and break it in the ways that real ones break."""

import hashlib
import json
import os
import shlex
import struct
import subprocess
import uuid
from pathlib import Path

import psutil

from lab import enclosure
from lab.disks import DISKS
from lab.machine import Machine, SharedMachine
from lab.waiting import PATIENCE_SECONDS, wait_until

SHOWN_BYTES_MAX = 8000  # Of a log or a failed command's output.


class Host:
    """A machine with its own processes, network, name and machine id. It starts switched on.

    `home` is its BYWAY_HOME, and `cwd` is where commands start and its user's HOME. The test
    sees both, and other hosts see neither. Commands get the variables in `env`.

    With `disk="tmpfs"` or `"ext4"`, `home` lies on a disk of `megabytes`: see disks.py.
    """

    def __init__(self, name, folder, *, disk=None, megabytes=64, port=None):
        self.name = name
        self.address = port and port.address
        self.cwd = folder / "user"
        self.home = folder / "disk" / "byway"
        self.cwd.mkdir(parents=True)
        self.home.parent.mkdir()
        self.disk = disk and DISKS[disk](self.home.parent, megabytes)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.cwd),
            "LANG": "C.UTF-8",
            "BYWAY_HOME": str(self.home),
        }
        self._folder = folder
        self._port = port
        self._flags = ()
        self._children = []
        self._machine = None
        self.set_machine_id(hashlib.sha256(name.encode()).hexdigest()[:32])
        self.boot()

    def __repr__(self):
        return f"<host {self.name}>"

    # Programs

    def spawn(self, argv, *, env=None, cwd=None, **options):
        """Start a program in a session of its own, and return its `Popen`. Output is piped."""
        assert self.is_on, f"{self.name} is off"
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        words = [word if isinstance(word, bytes) else str(word) for word in argv]
        child = self._machine.popen(
            ["env", "--default-signal", f"--chdir={cwd or self.cwd}", *words],
            env=self.env | (env or {}),
            start_new_session=True,
            **streams | options,
        )
        self._children.append(child)
        return child

    def run(self, argv, *, check=True, input=None, timeout=PATIENCE_SECONDS, **options):
        """Run a program to its end, and return a `CompletedProcess` with output in bytes."""
        __tracebackhide__ = True
        if input is not None:
            options["stdin"] = subprocess.PIPE
        child = self.spawn(argv, **options)
        try:
            stdout, stderr = child.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            child.kill()
            raise self._failure(argv, f"took over {timeout} s", late.stdout, late.stderr) from None
        if check and child.returncode:
            raise self._failure(argv, f"exited {child.returncode}", stdout, stderr)
        return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)

    def _failure(self, argv, what, *outputs):
        said = "".join(_tail(output) for output in outputs if output)
        return AssertionError(f"on {self.name}, `{shlex.join(map(str, argv))}` {what}\n{said}")

    def byway(self, *arguments, **options):
        return self.run(["byway", *arguments], **options)

    def delegate(self, *arguments, **options):
        return self.run(["delegate", *arguments], **options)

    def gather(self, *arguments, **options):
        return self.run(["gather", *arguments], **options)

    def detach(self, *arguments, **options):
        """Run `delegate --detach`, and return the task's id."""
        return self.delegate("--detach", *arguments, **options).stdout.decode().strip()

    def json(self, *argv, **options):
        """Run a command with `--json` and parse its output, as in `json("gather", "last")`."""
        end = argv.index("--") if "--" in argv else len(argv)
        return json.loads(self.run([*argv[:end], "--json", *argv[end:]], **options).stdout)

    def peers(self):
        """What `byway peers` says, by name."""
        return {peer["name"]: peer for peer in self.json("byway", "peers")}

    def sees(self, other):
        """Whether that host is `alive` to this one."""
        return self.peers().get(other.name, {}).get("state") == "alive"

    def processes(self, containing=""):
        """Each `psutil.Process` here whose command line has this text.

        Their pids are the test's. A pid that a task prints goes through `process` first.
        """
        found = self._machine.processes() if self.is_on else []
        return [process for process in found if containing in _command_line(process)]

    def process(self, pid):
        """The `psutil.Process` that has this pid on the host."""
        return psutil.Process(self._machine.outer_pid(pid))

    def listen(self, port):
        """A socket of the test's own, which listens on this host's loopback until it is off."""
        return enclosure.listen_among(self._machine.init.pid, port)

    # The daemon

    def up(self, *flags, env=None):
        """Start the daemon. Given no flags, it gets those that it had last time."""
        self._flags = flags or self._flags
        self.byway("up", *self._flags, env=env)

    def down(self):
        self.byway("down")

    def daemon(self):
        """The running daemon's `psutil.Process`."""
        return self.process(self.json("byway", "status")["pid"])

    def kill_daemon(self):
        """SIGKILL the daemon and nothing else, so that its tasks live on."""
        daemon = self.daemon()
        daemon.kill()
        wait_until(lambda: _is_gone(daemon), "the daemon to die", interval=0.005)

    def log(self):
        """The end of what the daemon has logged."""
        path = self.home / "daemon.log"
        return _tail(path.read_bytes()) if path.exists() else ""

    # The machine

    @property
    def is_on(self):
        return self._machine is not None

    def boot(self):
        """Switch on, with the same address and folders. Starting the daemon is left to `up`."""
        assert not self.is_on, f"{self.name} is on"
        kind = Machine if enclosure.MARK in os.environ else SharedMachine
        self._machine = kind(self.name, self._folder)
        if self._port:
            self._port.plug(self._machine.init.pid)

    def power_off(self):
        """End every process at once. Peers hear nothing, not even a TCP reset."""
        self._halt()
        if self.disk:
            self.disk.lose_power()

    def _halt(self):
        if self._port:
            self._port.unplug()
        machine, self._machine = self._machine, None
        machine.halt(self._children)

    def set_clock(self, seconds):
        """Put the wall clock this far ahead, for the daemon and clients but not inside tasks.

        Processes that started after an earlier call, even one with 0, see their clocks jump.
        """
        offset, shim = self._folder / "clock", self._folder / "clock.so"
        if not shim.exists():
            enclosure.require("gcc")
            source = Path(__file__).with_name("clock.c")
            subprocess.run(["gcc", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
            offset.touch()
        with open(offset, "r+b") as file:
            file.write(struct.pack("q", seconds))
        self.env |= {"LD_PRELOAD": str(shim), "LAB_CLOCK": str(offset)}

    def ip(self, *commands):
        """Change the network, as in `ip("link set eth0 down")`. A reboot undoes it."""
        self.run(["ip", "-batch", "-"], input="\n".join([*commands, ""]).encode())

    def firewall(self, *rules):
        """Filter what arrives by these nftables rules, in place of any earlier ones."""
        enclosure.require("nft")
        script = [
            "flush ruleset",
            "add table inet lab",
            "add chain inet lab input { type filter hook input priority 0; }",
            *(f"add rule inet lab input {rule}" for rule in rules),
        ]
        self.run(["nft", "-f", "-"], input="\n".join([*script, ""]).encode())

    def set_machine_id(self, text=None):
        """Change /etc/machine-id, as if the node's folder had been copied to another machine."""
        (self._folder / "machine-id").write_text(f"{text or uuid.uuid4().hex}\n")

    def close(self):
        if self.is_on:
            self._halt()
        for child in self._children:
            for stream in child.stdout, child.stderr:
                if stream:
                    stream.close()
        if self.disk:
            self.disk.remove()


def _tail(output):
    return output[-SHOWN_BYTES_MAX:].decode(errors="backslashreplace")


def _command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def _is_gone(process):
    """Until its last thread has ended, a process keeps its locks and ports."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True
