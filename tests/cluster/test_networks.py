"""LANs as they really are. No daemon is restarted to cope with any of them."""

import json

import pytest

from byway.files.home import Home
from byway.protocol.limits import PORT_DEFAULT
from lab import wait_until

CLOSED = ("ct state established,related accept", "meta l4proto ipv6-icmp accept", "drop")
VPN = (
    "link add vpn0 up type veth peer name vpn1",
    "link set vpn1 up",
    "address add 10.8.0.2/24 dev vpn0",
)
HELD = 'echo ran >> "$0/count"; until [ -e "$0/go" ]; do sleep 0.1; done; echo done'


def strangers(lan, hosts):
    """Members that remember nothing about each other, not even where they joined."""
    hosts = lan.enrol(hosts)
    for host in hosts:
        host.run(["rm", "-f", Home(str(host.home)).peers])
    return hosts


def ipv4_hosts(lan, count):
    """With a link-local address too, what happens to the other would not matter."""
    hosts = [lan.add() for _ in range(count)]
    for host in hosts:
        host.run(["sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6"])
    return hosts


def test_a_newcomer_keeps_every_address_of_its_inviter(lan):
    ash, birch = ipv4_hosts(lan, 2)  # A link-local address may or may not be ready in time.
    ash.ip("address add 198.51.100.1/24 dev eth0")
    ash.byway("init")
    ash.up("--discovery", "none")
    birch.byway("join", "-", input=ash.byway("invite").stdout)
    [inviter] = json.loads((birch.home / "peers.json").read_text())["peers"]
    assert inviter["addresses"] == [f"{ash.address}:7477", "198.51.100.1:7477"]


def readdress(host, address):
    host.ip("address flush dev eth0", f"address add {address}/24 dev eth0")
    host.address = address


def first_address(host, other):
    return host.peers().get(other.name, {}).get("addresses", [])[:1]


def runs_on(host, other):
    return host.delegate("--on", other.name, "--", "hostname").stdout.decode() == f"{other.name}\n"


def start_held(lan, owner, executor):
    task = owner.detach("--on", executor.name, "--", "sh", "-c", HELD, lan.shared)
    wait_until((lan.shared / "count").exists)
    return task


def assert_ran_once(lan, owner, task):
    (lan.shared / "go").touch()
    assert owner.byway("wait", task).stdout == b"done\n"
    assert (lan.shared / "count").read_text() == "ran\n"


def test_bridges_with_the_same_addresses_on_every_host_mislead_nobody(lan):
    ash, birch = hosts = ipv4_hosts(lan, 2)
    for host in hosts:
        for n in range(9):  # More than a node tells of.
            host.ip(
                f"link add docker{n} up type bridge",
                f"address add 172.{17 + n}.0.1/16 dev docker{n}",
                f"link add veth{n} up master docker{n} type veth peer name guest{n}",
                f"link set guest{n} up",
            )
    ash.ip(*VPN)
    ash.byway("init")
    ash.up()
    birch.byway("join", "-", input=ash.byway("invite").stdout)
    birch.up()
    lan.converge()
    told = [address.partition(":")[0] for address in birch.peers()["ash"]["addresses"]]
    assert told == [ash.address, "10.8.0.2"]
    assert ash.peers()["birch"]["addresses"] == [f"{birch.address}:{PORT_DEFAULT}"]
    assert runs_on(ash, birch)
    assert "WARNING" not in ash.log() + birch.log()


def test_with_multicast_dropped_joining_is_all_it_takes(lan):
    lan.drop_multicast()
    _, birch, cedar = lan.cluster(3)
    assert birch.peers()["cedar"]["found_by"] == ["peer"]
    assert runs_on(birch, cedar)


@pytest.mark.parametrize("source", ["mdns", "multicast"])
def test_a_task_outlasts_new_addresses_on_both_hosts(lan, source):
    ash, birch = lan.cluster(ipv4_hosts(lan, 2), "--discovery", source)
    task = start_held(lan, ash, birch)
    readdress(ash, "198.51.100.1")
    readdress(birch, "198.51.100.2")
    assert_ran_once(lan, ash, task)
    assert first_address(ash, birch) == [f"{birch.address}:{PORT_DEFAULT}"]


def test_peers_hear_of_a_further_address_over_the_link(lan):
    ash, birch = lan.cluster(ipv4_hosts(lan, 2), "--discovery", "none")
    birch.ip("address add 198.51.100.2/24 dev eth0")
    wait_until(lambda: f"198.51.100.2:{PORT_DEFAULT}" in ash.peers()["birch"]["addresses"])


@pytest.mark.parametrize("flags", [[], ["--interface", "eth0"]], ids=["any", "named"])
def test_an_interface_may_come_after_the_daemon_and_go_and_come_again(lan, flags):
    ash, birch = strangers(lan, ipv4_hosts(lan, 2))
    birch.ip("link set eth0 down")
    birch.firewall("ct state new tcp dport 7477 accept", "tcp sport 7477 drop")  # It cannot dial.
    ash.up()
    birch.up("--slots", 1, *flags)
    birch.ip("link set eth0 up")
    lan.converge()
    task = start_held(lan, ash, birch)
    birch.ip("link set eth0 down")
    wait_until(lambda: not ash.sees(birch))
    readdress(birch, "192.0.2.200")
    birch.ip("link set eth0 up")
    assert_ran_once(lan, ash, task)


def test_a_named_interface_that_has_been_seen_is_waited_for(lan):
    [ash] = lan.enrol(1)
    assert b"no interface 'vpn0'" in ash.byway("up", "--interface", "vpn0", check=False).stderr
    ash.ip(*VPN)
    ash.up("--interface", "vpn0")
    ash.down()
    ash.ip("link delete vpn0")
    ash.up()
    assert first_address(ash, ash) == []
    ash.ip(*VPN)
    wait_until(lambda: first_address(ash, ash) == [f"10.8.0.2:{PORT_DEFAULT}"])


def test_a_laptop_that_wakes_elsewhere_finds_its_task_done_once(lan):
    ash, laptop = ipv4_hosts(lan, 2)
    laptop.set_clock(0)
    lan.cluster([ash, laptop])
    task = start_held(lan, laptop, ash)
    sleepers = laptop.processes()
    for process in sleepers:
        process.suspend()
    wait_until(lambda: not ash.sees(laptop))
    laptop.set_clock(8 * 3600)
    readdress(laptop, "192.0.2.200")
    for process in sleepers:
        process.resume()
    assert_ran_once(lan, laptop, task)
    assert runs_on(ash, laptop)


@pytest.mark.parametrize("source", ["mdns", "multicast"])
def test_link_local_ipv6_alone_is_enough_to_join_and_find_each_other(lan, source):
    ash, birch = hosts = [lan.add(), lan.add()]
    for host in hosts:
        host.ip(f"address delete {host.address}/24 dev eth0")
        host.ip("link add other0 up type veth peer name other1", "link set other1 up")
    ash.byway("init")
    ash.up("--discovery", source)
    for host in hosts:
        wait_until(lambda h=host: b"tentative" not in h.run(["ip", "address"]).stdout)
    wait_until(lambda: len(ash.peers()["ash"]["addresses"]) == 3)
    birch.byway("join", "-", input=ash.byway("invite").stdout)
    birch.run(["rm", Home(str(birch.home)).peers])
    birch.up("--discovery", source)
    lan.converge()
    wait_until(lambda: source in ash.peers()["birch"]["found_by"])
    assert runs_on(ash, birch)


def test_ipv6_peers_may_be_configured_with_or_without_a_zone(lan):
    ash, birch, cedar = hosts = strangers(lan, 3)
    for number, host in enumerate(hosts, 1):
        host.ip("address flush dev eth0", f"address add fe80::{number}/64 dev eth0 nodad")
    ash.ip("address add 2001:db8::1/64 dev eth0 nodad")
    birch.ip("address add 2001:db8::2/64 dev eth0 nodad")
    ash.up("--discovery", "none")
    birch.up("--discovery", "none", "--peer", "2001:db8::1")
    cedar.up("--discovery", "none", "--peer", f"[fe80::1%eth0]:{PORT_DEFAULT}")
    lan.converge()
    assert runs_on(birch, cedar)


def test_nodes_that_accept_nothing_dial_out_and_are_queried_through_a_peer(lan):
    ash, birch, cedar, elm = lan.enrol(4)
    for host in birch, cedar:
        host.firewall(*CLOSED)
    for host in ash, birch, cedar:
        host.up()
    wait_until(lambda: ash.sees(birch) and ash.sees(cedar))
    elm.up()
    wait_until(lambda: elm.sees(birch))  # Only ash can have told birch of it.
    run = elm.json("delegate", "--on", "birch", "--", "true")["id"]

    wait_until(lambda: cedar.peers().get("birch", {}).get("through") == ["ash", "elm"])
    assert not cedar.sees(birch)
    graph = cedar.json("gather", run)
    assert graph["complete"] and {record["node"] for record in graph["records"]} == {"birch", "elm"}
