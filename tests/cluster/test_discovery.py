"""Members find each other by any one source, notice who is gone, and ignore strangers."""

import pytest

from byway.files.home import Home
from byway.protocol.errors import EXIT_REFUSED
from byway.protocol.limits import PORT_DEFAULT
from lab import enclosure, require, wait_until

AVAHI = """
mount -t tmpfs tmpfs /run
mkdir /run/dbus
dbus-daemon --system --fork
avahi-daemon --daemonize --no-chroot --no-rlimits
"""


def enrol_as_strangers(lan, count):
    """Members that remember nothing about each other, not even where they joined."""
    hosts = lan.enrol(count)
    for host in hosts:
        host.run(["rm", "-f", Home(str(host.home)).peers])
    return hosts


def assert_each_runs_work_on_the_next(hosts):
    for host, other in zip(hosts, [*hosts[1:], hosts[0]], strict=True):
        done = host.delegate("--on", other.name, "--", "hostname")
        assert done.stdout.decode().strip() == other.name


def assert_refused(done, *words):
    """It exited 125 with one line that has these words, and perhaps a hint."""
    line, *hints = done.stderr.decode().splitlines()
    assert (done.returncode, done.stdout) == (EXIT_REFUSED, b"")
    assert all(word in line for word in words), line
    assert [hint.split()[0] for hint in hints] in ([], ["hint:"])


@pytest.mark.parametrize("source", ["mdns", "multicast"])
def test_one_source_is_enough(lan, source):
    hosts = enrol_as_strangers(lan, 3)
    for host in hosts:
        host.up("--discovery", source)
    lan.converge()
    ash, birch, _ = hosts
    wait_until(lambda: source in ash.peers()["birch"]["found_by"])
    peer = ash.peers()["birch"]
    assert set(peer["found_by"]) <= {source, "peer"}
    assert peer["addresses"][0] == f"{birch.address}:{PORT_DEFAULT}"
    assert_each_runs_work_on_the_next(hosts)


def test_one_configured_address_leads_to_all_the_others(lan):
    ash, birch, cedar = hosts = enrol_as_strangers(lan, 3)
    ash.up("--discovery", "none")
    birch.up("--discovery", "none", "--peer", ash.address)
    with open(cedar.home / "config.toml", "a") as config:
        config.write(f'discovery = "none"\npeers = ["{ash.address}:{PORT_DEFAULT}"]\n')
    cedar.up()
    lan.converge()
    assert "static" in cedar.peers()["ash"]["found_by"]
    assert wait_until(lambda: birch.peers()["cedar"]["found_by"]) == ["peer"]
    assert_each_runs_work_on_the_next(hosts)


def test_avahi_lists_the_service(lan):
    require("avahi-daemon", "avahi-browse", "dbus-daemon")
    enclosure.require_real_root("starting avahi")
    [ash] = lan.cluster(1)
    onlooker = lan.add()
    onlooker.run(["sh", "-ec", AVAHI])

    def listed():
        browse = ["avahi-browse", "--resolve", "--parsable", "--terminate", "_byway._tcp"]
        rows = [line.split(";") for line in onlooker.run(browse).stdout.decode().splitlines()]
        return {(row[7], int(row[8])) for row in rows if row[0] == "=" and ":" not in row[7]}

    assert wait_until(listed) == {(ash.address, PORT_DEFAULT)}


def test_two_clusters_on_one_lan_neither_see_nor_run_each_others_work(lan):
    ash, birch = lan.enrol(2)
    cedar, elm = lan.enrol(2)
    for host in cedar, elm:
        host.up("--label", "side=theirs")
    for host in ash, birch:
        host.up("--peer", cedar.address)  # Even a configured address confers no trust.
    lan.converge([ash, birch])
    lan.converge([cedar, elm])

    run = cedar.json("delegate", "--on", "elm", "--", "true")["id"]
    assert_each_runs_work_on_the_next([ash, birch])
    assert_refused(ash.delegate("--on", "cedar", "--", "true", check=False), "cedar")
    assert_refused(ash.delegate("--where", "side=theirs", "--", "true", check=False), "side")
    assert_refused(ash.gather(run, check=False), run)
    for cluster in (ash, birch), (cedar, elm):
        for host in cluster:
            assert set(host.peers()) == {member.name for member in cluster}


@pytest.mark.parametrize("fault", ["kill_daemon", "power_off", "down"])
def test_a_node_that_is_gone_is_not_alive_until_it_returns(lan, fault):
    ash, birch = lan.cluster(2)
    identity = ash.peers()["birch"]["id"]
    getattr(birch, fault)()
    wait_until(lambda: not ash.sees(birch), "birch to be missed")
    assert ash.peers()["birch"]["state"] in (["left"] if fault == "down" else ["suspect", "dead"])
    if not birch.is_on:
        birch.boot()
    birch.up()
    lan.converge()
    assert ash.peers()["birch"]["id"] == identity
    assert_each_runs_work_on_the_next([ash, birch])


def test_nodes_find_each_other_again_after_a_partition(lan):
    ash, birch = lan.cluster(2)
    lan.cut(ash, birch)
    wait_until(lambda: not ash.sees(birch) and not birch.sees(ash), "both to notice")
    lan.heal()
    lan.converge()
    assert_each_runs_work_on_the_next([ash, birch])


def test_a_token_admits_one_node(lan):
    [ash] = lan.cluster(1)
    birch, cedar = lan.add(), lan.add()
    token = ash.byway("invite").stdout.decode().strip()
    birch.byway("join", token)
    assert_refused(cedar.byway("join", token, check=False), "token", "used")
    birch.up()
    lan.converge([ash, birch])
    assert set(ash.peers()) == {"ash", "birch"}


def test_a_wrong_or_expired_token_says_so(lan):
    ash = lan.add()
    ash.set_clock(0)
    lan.cluster([ash])
    birch = lan.add()
    token = ash.byway("invite", "--expires", "15m").stdout.decode().strip()
    middle = len(token) // 2
    mistyped = token[:middle] + ("a" if token[middle] not in "aA" else "b") + token[middle + 1 :]
    for wrong in "nonsense", token[:-8], mistyped:
        assert_refused(birch.byway("join", wrong, check=False), "token")
    ash.set_clock(3600)
    assert_refused(birch.byway("join", token, check=False), "token", "expired")
    assert not Home(str(birch.home)).in_cluster
