"""Hosts on one switch: form them into clusters, and cut the network between them."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from byway.files.home import Home, sync
from byway.peers.certificates import certify_node
from byway.peers.identity import Membership, enrol, found_cluster, load_authority, load_identity
from byway.peers.roster import remember_inviter
from byway.protocol.limits import PORT_DEFAULT
from byway.protocol.tasks import Member
from lab.host import Host
from lab.switch import Port, Switch
from lab.waiting import PATIENCE_SECONDS

NAMES = ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine"]

_enrolled = {}  # Copies of the folders that `enrol` left, by the hosts' names.


class Lan:
    """`hosts` lists them in order. `shared` is a folder that all see, for counting side effects."""

    def __init__(self, folder):
        self._folder = Path(folder).resolve()
        self._switch = Switch()
        self._ports = {}
        self.hosts = []
        self.shared = self._folder / "shared"
        self.shared.mkdir(parents=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        at_once(Host.close, self.hosts)
        self._switch.close()

    def add(self, **options):
        """Boot one more host, with no daemon. The options are those of `Host`."""
        number = len(self.hosts) + 1
        name = NAMES[number - 1] if number <= len(NAMES) else f"host{number}"
        self._ports[name] = port = Port(self._switch, number)
        self.hosts.append(Host(name, self._folder / "hosts" / name, port=port, **options))
        return self.hosts[-1]

    def cluster(self, hosts, *flags, slots=2):
        """Hosts whose daemons run with these flags and all see each other.

        `hosts` is how many to add, or a list of some that are already there.
        """
        hosts = self.enrol(hosts)
        at_once(lambda host: host.up("--slots", slots, *flags), hosts)
        self.converge(hosts)
        return hosts

    def enrol(self, hosts):
        """Like `cluster`, but leave the daemons down. The first host has the authority."""
        if isinstance(hosts, int):
            hosts = [self.add() for _ in range(hosts)]
        # Starting five programs in a row is most of what a cluster costs, so do it only once.
        # A wrong clock or a fragile disk must see the real thing, with its own fsyncs.
        names = tuple(host.name for host in hosts)
        ordinary = not any(
            host.disk or "LAB_CLOCK" in host.env or host.home.exists() for host in hosts
        )
        if ordinary and names in _enrolled:
            for host in hosts:
                _copy(Path(_enrolled[names].name, host.name), host.home)
            return hosts
        _init_invite_join(*hosts)
        if ordinary:
            _enrolled[names] = tempfile.TemporaryDirectory(prefix="lab-")
            for host in hosts:
                _copy(host.home, Path(_enrolled[names].name, host.name))
        return hosts

    def crowd(self, count):
        """Like `enrol`, for up to 254 hosts: their folders are written from here, which is quick.

        All namespaces share the kernel's table of neighbours, which by default is full at about
        30 hosts. Permanent entries do not count against it.
        """
        founder, *others = hosts = [self.add() for _ in range(count)]
        first = found_cluster(Home(str(founder.home)), founder.name)
        authority = load_authority(Home(str(founder.home)))
        inviter = Member(first.id, first.name, epoch="")
        for host in others:
            home = Home(str(host.home))
            certificate = certify_node(authority, load_identity(home).key.public_key(), host.name)
            enrol(home, Membership(certificate, first.membership.authority))
            remember_inviter(home, first.cluster, inviter, [f"{founder.address}:{PORT_DEFAULT}"])
        for host in hosts:
            ports = (port for name, port in self._ports.items() if name != host.name)
            host.ip(*(command for port in ports for command in port.as_neighbour()))
        return hosts

    def converge(self, hosts=None):
        """Wait until each of these hosts, or of all, sees as many alive as there are of them."""
        hosts = hosts or self.hosts
        wait = ["peers", "--wait", len(hosts), "--timeout", PATIENCE_SECONDS / 2]
        at_once(lambda host: host.byway(*wait), hosts)

    def cut(self, source, target, *, one_way=False):
        """Silently drop all that passes between two hosts, or only from `source` to `target`."""
        here, there = self._ports[source.name].name, self._ports[target.name].name
        self._switch.drop(
            f"iifname {here} oifname {there}",
            *([] if one_way else [f"iifname {there} oifname {here}"]),
        )

    def isolate(self, host):
        """Cut a host off from all the others."""
        port = self._ports[host.name].name
        self._switch.drop(f"iifname {port}", f"oifname {port}")

    def drop_multicast(self):
        """As many switches and VPNs do. IPv6's neighbour discovery still passes."""
        self._switch.drop("ip daddr 224.0.0.0/4", "ip6 daddr ff00::/8 meta l4proto udp")

    def lose_packets(self, percent):
        self._switch.drop(f"numgen random mod 100 < {percent}")

    def duplicate_packets(self, percent):
        """Between the hosts that are on, of which there must be two."""
        ports = [self._ports[host.name].name for host in self.hosts if host.is_on]
        self._switch.duplicate(ports, percent)

    def heal(self):
        """Undo every cut, and stop losing and duplicating packets."""
        self._switch.pass_all()


def at_once(action, hosts):
    """Call `action` for each host in parallel, and return the results."""
    with ThreadPoolExecutor(len(hosts) or 1) as pool:
        return list(pool.map(action, hosts))


def _init_invite_join(founder, *others):
    founder.byway("init", "--name", founder.name)
    if others:
        founder.byway("up", "--discovery", "none")
        token = founder.byway("invite", "--uses", len(others)).stdout
        at_once(lambda host: host.byway("join", "-", "--name", host.name, input=token), others)
        founder.down()


def _copy(source, target):
    def sockets(folder, names):
        return [name for name in names if Path(folder, name).is_socket()]

    shutil.copytree(source, target, symlinks=True, ignore=sockets)
    for path in target.parent, target, *target.rglob("*"):
        sync(str(path))  # As `init` and `join` do, or a power-off would take the keys.
