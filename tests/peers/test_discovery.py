"""Finding members, remembering them, and choosing a port."""

import os
import random
import socket

import psutil
import pytest
import trio

from byway.peers import multicast
from byway.peers.beacon import make_beacon
from byway.protocol.errors import BywayError


def one_error(pattern):
    return pytest.RaisesGroup(pytest.RaisesExc(BywayError, match=pattern), flatten_subgroups=True)


@pytest.mark.parametrize("interfaces", [["lo"], []])
@pytest.mark.parametrize("source", ["mdns", "multicast"])
async def test_one_source_is_enough(grove, source, interfaces):
    nodes = grove.cluster("ash", "birch", "c." * 31)
    for node in nodes:
        await node.start(discovery=[source], interfaces=interfaces)
    await grove.converge(*nodes)
    await grove.until(lambda: all(r.found_by == [source] for n in nodes for r in n.mesh.reports()))


async def test_one_address_leads_to_the_whole_cluster(grove):
    ash, birch, cedar = grove.cluster("ash", "birch", "cedar")
    await ash.start()
    await birch.start(ash)
    await cedar.start(f"localhost:{ash.mesh.port}")
    await grove.converge(ash, birch, cedar)
    assert cedar.report(ash).found_by == ["static"]
    assert cedar.report(birch).found_by == birch.report(cedar).found_by == ["peer"]


async def test_a_configured_peer_may_start_later(grove, caplog):
    ash, birch = grove.cluster("ash", "birch")
    await ash.start("127.0.0.1:7611")
    await grove.until(lambda: "cannot reach 127.0.0.1:7611: Connection refused" in caplog.text)
    await birch.start(port=7611)
    await grove.converge(ash, birch)


async def test_a_name_that_does_not_resolve_is_logged_and_holds_up_no_other(grove, caplog):
    ash, birch = grove.cluster("ash", "birch")
    await birch.start("nowhere.invalid:7477", await ash.start())
    await grove.converge(ash, birch)
    await grove.until(lambda: "the name nowhere.invalid does not resolve" in caplog.text)


async def test_two_clusters_do_not_see_each_other(grove, caplog):
    ours, theirs = grove.cluster("ash", "birch"), grove.cluster("cedar", "elm")
    for node in ours + theirs:
        await node.start(discovery=["mdns", "multicast"])
    for nodes in ours, theirs:
        await grove.converge(*nodes)
        for node in nodes:
            await grove.until(lambda n=node: n.mesh.reports()[0].found_by == ["mdns", "multicast"])
    assert [len(node.mesh.reports()) for node in ours + theirs] == [1] * 4
    assert not caplog.messages  # They did not even dial each other.


async def test_junk_datagrams_cost_nothing_but_a_few_lines(grove, caplog):
    ash, birch = grove.cluster("ash", "birch")
    await ash.start(discovery=["mdns", "multicast"])
    genuine = make_beacon(birch.identity, "127.0.0.1:9")
    dice = random.Random(1)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
        for _ in range(300):
            junk = genuine[: dice.randrange(len(genuine))] + dice.randbytes(dice.randrange(2000))
            udp.sendto(junk, multicast.GROUP)
            udp.sendto(junk, ("224.0.0.251", 5353))
            await trio.sleep(0.001)
    await birch.start(discovery=["mdns", "multicast"])
    await grove.until(lambda: ash.alive and ash.report(birch).found_by == ["mdns", "multicast"])
    assert 1 <= len(caplog.messages) <= 10


async def test_peers_are_remembered_across_a_restart(grove):
    ash, birch, cedar = grove.cluster("ash", "birch", "cedar")
    await ash.start()
    await birch.start(ash)
    await cedar.start(ash)
    await grove.converge(ash, birch, cedar)
    await cedar.stop()
    await ash.sees(cedar, "left")
    await ash.stop()
    await ash.start()  # On a new port, which only it can tell birch of.
    await grove.converge(ash, birch)
    assert ash.report(cedar).state == "left"
    assert set(ash.report(cedar).addresses) == set(cedar.mesh.addresses())
    assert set(birch.report(ash).addresses) == set(ash.mesh.addresses())


async def test_a_list_of_peers_that_cannot_be_read_or_written_is_not_fatal(grove, caplog):
    ash, birch = grove.cluster("ash", "birch")
    os.mkdir(ash.home.peers)
    with open(birch.home.peers, "wb") as file:
        file.write(b'{"peers": [\xff')
    await birch.start(await ash.start(port=None))
    await grove.converge(ash, birch)
    assert f"cannot write {ash.home.peers}" in caplog.text
    assert f"cannot read {birch.home.peers}" in caplog.text


async def test_daemons_share_a_machine_and_keep_their_ports(grove):
    ash, birch = grove.cluster("ash", "birch")
    await ash.start(port=None, interfaces=[])
    other = (await birch.start(port=None)).mesh.port
    assert ash.mesh.port == 7477 != other
    await ash.stop()
    await birch.stop()
    assert (await birch.start(port=None)).mesh.port == other


async def test_a_taken_port_is_one_error(grove):
    ash, birch = grove.cluster("ash", "birch")
    port = (await ash.start()).mesh.port
    with one_error(f"cannot listen on port {port}: it is taken"):
        await birch.start(port=port)


async def test_an_unknown_interface_is_one_error(grove):
    (ash,) = grove.cluster("ash")
    with one_error(r"no interface 'eht0' .* has lo"):
        await ash.start(interfaces=["eht0"])


@pytest.mark.parametrize("interfaces", [["lo"], []])
async def test_a_configured_peer_may_have_an_ipv6_address(grove, interfaces):
    ash, birch = grove.cluster("ash", "birch")
    address = f"[::1]:{(await ash.start(interfaces=interfaces)).mesh.port}"
    await birch.start(address)
    await grove.converge(ash, birch)
    assert birch.report(ash).addresses[0] == address


async def test_on_loopback_only_loopback_listens(grove):
    (ash,) = grove.cluster("ash")
    await ash.start(interfaces=["lo"])
    sockets = psutil.Process().net_connections("tcp")
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert {ip for ip, port in listening if port == ash.mesh.port} == {"127.0.0.1", "::1"}
