"""The wiring: a bridge in a network namespace of its own, which leads nowhere else."""

import subprocess

from lab import enclosure

FILTER = """
add table bridge lab
add chain bridge lab forward { type filter hook forward priority 0; }
"""


class Switch:
    def __init__(self):
        enclosure.require_enclosure()
        enclosure.require("unshare", "nsenter", "ip")
        self._keeper = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._keeper.stdout.readline(), "the switch did not start"
        # With snooping on, multicast would depend on an IGMP querier, and there is none.
        self.configure("link add name switch up type bridge mcast_snooping 0")

    def configure(self, *commands):
        _ip(self._keeper.pid, commands)

    def drop(self, *matches):
        """Drop the frames that any of these nftables expressions match."""
        self._nft(FILTER + "".join(f"add rule bridge lab forward {m} drop\n" for m in matches))

    def duplicate(self, ports, percent):
        """Send this share of the frames from each of these ports to the others a second time."""
        script = "add table netdev lab\n"
        for port in ports:
            hook = f"type filter hook ingress device {port} priority 0;"
            copies = " ".join(f"dup to {other}" for other in ports if other != port)
            script += f"add chain netdev lab {port} {{ {hook} }}\n"
            script += f"add rule netdev lab {port} numgen random mod 100 < {percent} {copies}\n"
        self._nft(script)

    def pass_all(self):
        self._nft("flush ruleset")

    def _nft(self, script):
        enclosure.require("nft")
        _feed(self._keeper.pid, ["nft", "-f", "-"], script)

    def close(self):
        self._keeper.kill()
        self._keeper.communicate()


class Port:
    """One host's cable. Its addresses outlast a reboot, so peers' ARP caches stay true."""

    def __init__(self, switch, number):
        self.name = f"port{number}"
        self.address = f"192.0.2.{number}"
        self._link_local = f"fe80::ff:fe00:{number:x}"
        self._mac = f"02:00:00:00:00:{number:02x}"
        self._switch = switch

    def plug(self, pid):
        self._switch.configure(
            f"link add {self.name} type veth peer name eth0 address {self._mac} netns {pid}",
            f"link set {self.name} master switch up",
        )
        _ip(pid, [f"address add {self.address}/24 broadcast + dev eth0", "link set eth0 up"])

    def as_neighbour(self):
        """The `ip` commands that tell another host of this one for good."""
        return [
            f"neighbour replace {address} lladdr {self._mac} dev eth0 nud permanent"
            for address in (self.address, self._link_local)
        ]

    def unplug(self):
        self._switch.configure(f"link delete {self.name}")


def _ip(pid, commands):
    _feed(pid, ["ip", "-batch", "-"], "\n".join(commands))


def _feed(pid, argv, script):
    enter = ["nsenter", f"--target={pid}", "--net"]
    subprocess.run([*enter, *argv], input=f"{script}\n", text=True, check=True)
