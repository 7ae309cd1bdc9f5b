"""The playbooks, run as a sudo user against fresh servers that have no internet and no pip."""

import re
import shlex
import tomllib

import pytest

from fleet.jobs import HeldTask
from lab import wait_until

pytestmark = pytest.mark.timeout(900)

SECRET = 'hunter2 "quoted" $HOME \\ é'
POLICY = '[[rule]]\nname = "risky"\nthen = "deny"\nwhy = "Not on {{ cedar }}."\n'
VAULT = "--vault-password-file=password"


@pytest.fixture(scope="module")
def rollout(site):
    """The first run, on three servers."""
    ash, birch, cedar = map(site.boot, ["ash", "birch", "cedar"])
    site.enlist(ash, byway_may_invite=True)
    site.enlist(birch, byway_labels={"gpu": 'a"10', "rack": 7}, byway_task_path=["/bin", "/opt/x"])
    config = {"discovery": "none", "notify": ["touch", "/tmp/told"], "task": {"env": {"A": "b"}}}
    config["models"] = {"local": {"base_url": "http://127.0.0.1:8080", "input_price": 0.5}}
    config["models"]["local"]["output_price"] = 2
    (site.controller.cwd / "policy.toml").write_text(POLICY)
    site.enlist(
        cedar, byway_peers=[ash.address], byway_config=config, byway_policy_file="policy.toml"
    )
    site.variables |= {"byway_users": "alice", "byway_slots": 3}
    site.variables["byway_secrets"] = {"TOKEN": SECRET}
    return site.play("site.yml", "-vv", "--diff")


@pytest.fixture
def cluster(site, rollout):
    return [site.servers[name] for name in site.hosts]


def assert_all_see_each_other(cluster):
    names = {server.name for server in cluster}
    for server in cluster:
        wait_until(lambda server=server: server.alive() == names, f"{server} to see {names}")


def test_an_ordinary_user_delegates_and_gathers(cluster):
    ash, birch, *_ = cluster
    assert ash.text("delegate --on birch -- delegate --on cedar -- sh -c 'uname -n; id -un'") == (
        "cedar\nbyway"
    )
    graph = ash.json("gather last --json")
    assert graph["complete"]
    assert [task["node"] for task in graph["tasks"]] == ["birch", "cedar"]
    assert birch.json(f"gather {graph['run']} --json")["complete"]


def test_the_callers_name_is_recorded(cluster):
    ash = cluster[0]
    run = ash.text("delegate --detach -- true")
    records = [line for line in ash.sudo("byway journal").splitlines() if run in line]
    assert any('"user":"alice"' in line.replace(" ", "") for line in records)


def test_only_the_group_may_use_a_node_and_not_read_its_key(cluster):
    ash = cluster[0]
    assert ash.run("delegate -- true", user="admin", check=False).returncode == 125
    assert b"denied" in ash.run("cat /var/lib/byway/node.key", check=False).stderr


def test_the_variables_reach_the_nodes(cluster):
    ash = cluster[0]
    birch = next(peer for peer in ash.json("byway peers --json") if peer["name"] == "birch")
    assert (birch["slots"], birch["labels"]["gpu"], birch["labels"]["rack"]) == (3, 'a"10', "7")
    assert ash.text("delegate --on birch -- printenv PATH").endswith(":/bin:/opt/x")
    same = f'sh -c \'[ "$TOKEN" = "$0" ]\' {shlex.quote(SECRET)}'
    ash.run(f"delegate --on cedar --secret TOKEN -- {same}")


def test_a_policy_and_any_other_config_reach_their_node(cluster):
    ash, _, cedar, *_ = cluster
    refused = ash.run("delegate --on cedar --name risky -- true", check=False)
    assert refused.returncode == 125 and b"Not on {{ cedar }}." in refused.stderr
    assert cedar.text("delegate --on cedar -- printenv A") == "b"
    written = tomllib.loads(cedar.sudo("cat /var/lib/byway/config.toml"))
    assert written["models"]["local"]["input_price"] == 0.5
    wait_until(lambda: "told" in cedar.text("ls /tmp"))


def test_the_unit_leaves_the_daemon_its_view_of_the_network(cluster):
    found = {
        it["check"]: it for it in cluster[0].json("byway doctor --json", check=False)["findings"]
    }
    assert f"{cluster[0].address}, eth0 fe80:" in found["interfaces"]["detail"]
    assert [it for it in found.values() if it["state"] == "fail"] == []


def test_keys_and_secrets_stay_where_they_belong(cluster, rollout):
    assert "PRIVATE KEY" not in rollout.output and "hunter2" not in rollout.output
    holders = [it.name for it in cluster if "authority.key" in it.sudo("ls /var/lib/byway")]
    assert holders == ["ash"]
    assert cluster[0].sudo("byway invite")


def test_a_second_run_changes_nothing(site, cluster):
    daemons = [server.unit("MainPID") for server in cluster]
    assert site.play("site.yml").count("changed") == dict.fromkeys(site.hosts, 0)
    assert [server.unit("MainPID") for server in cluster] == daemons


def test_a_host_that_is_killed_and_booted_rejoins(cluster):
    ash, _, cedar, *_ = cluster
    cedar.power_off()
    wait_until(lambda: "cedar" not in ash.alive())
    cedar.boot()
    assert_all_see_each_other(cluster)
    assert ash.text("delegate --on cedar -- uname -n") == "cedar"


def test_systemd_finds_no_fault_in_the_unit(cluster):
    assert cluster[0].sudo("systemd-analyze verify byway.service 2>&1") == ""


@pytest.mark.heavy
def test_check_mode_shows_a_change_and_does_not_make_it(site, cluster):
    played = site.play("site.yml", "--check", "--diff", "--limit=birch", "-e", "byway_slots=9")
    assert played.count("changed") == {"birch": 2}  # The config, and the restart.
    assert '+slots = "9"' in played.output
    assert cluster[1].json("byway status --json")["slots"] == 3


@pytest.mark.heavy
def test_a_bad_variable_never_reaches_the_daemon(site, cluster):
    played = site.play("site.yml", "--limit=birch", "-e", "byway_slots=many", check=False)
    assert played.status and "not a whole number" in " ".join(played.output.split())
    assert "many" not in cluster[1].sudo("cat /var/lib/byway/config.toml")
    hidden = '[[rule]]\nthen = "sandbox"\n[[rule]]\ncheck = ["./maybe"]\n'
    (policy := site.controller.cwd / "bad.toml").write_text(hidden)
    played = site.play("site.yml", "--limit=cedar", f"-ebyway_policy_file={policy}", check=False)
    assert played.status and "maybe" not in cluster[2].sudo("cat /var/lib/byway/policy.toml")


@pytest.mark.heavy
def test_a_lost_authority_is_not_replaced(site, cluster):
    played = site.play("site.yml", "-e", "byway_authority_file=/tmp/lost.pem", check=False)
    assert played.count("failed") == {name: int(name == "ash") for name in site.hosts}
    assert "/tmp/lost.pem is missing" in played.output


@pytest.mark.heavy
def test_a_fourth_host_joins_by_being_added_and_leaves_by_being_removed(site, cluster):
    ash, home = cluster[0], site.controller.cwd
    dogwood = site.boot("dogwood")
    site.enlist(dogwood, byway_user="alice", byway_may_invite=True, ansible_pipelining=False)
    site.variables["ansible_pipelining"] = False
    clear = (home / "authority.pem").read_bytes()
    (home / "password").write_text("open sesame")
    site.controller.run(["ansible-vault", "encrypt", VAULT, "authority.pem"])
    try:
        rehearsed = site.play("site.yml", VAULT, "--check", "--limit=dogwood")
        assert rehearsed.count("changed")["dogwood"]
        assert dogwood.sudo("ls /opt; ! getent group byway") == ""

        played = site.play("site.yml", VAULT, "-vvv")
        assert [name for name, count in played.count("changed").items() if count] == ["dogwood"]
        assert_all_see_each_other([*cluster, dogwood])
        assert ash.text("delegate --on dogwood -- id -un") == "alice"
        on_disk = {task for task, said in played.tasks() if re.search(r"(?m)^<.*> PUT ", said)}
        assert "Look at the host" in on_disk
        assert not [task for task in on_disk if re.search("Sign|Give it|Set those", task)]

        del site.hosts["dogwood"]["byway_user"]
        site.play("site.yml", VAULT, "--limit=dogwood")
        assert dogwood.sudo("delegate --on dogwood -- id -un") == "byway"

        assert_removal_waits_for_tasks_and_leaves_nothing(site, ash, dogwood)
    finally:
        (home / "authority.pem").write_bytes(clear)
        site.variables["ansible_pipelining"] = True
        del site.hosts["dogwood"]
        dogwood.power_off()


def assert_removal_waits_for_tasks_and_leaves_nothing(site, client, server):
    task = HeldTask(client, server)
    remove = ["remove.yml", f"--limit={server.name}", "-e", "byway_purge=true"]
    assert site.play(*remove, "-e", "byway_drain_seconds=1", check=False).status
    server.sudo("systemctl stop byway")
    assert "its tasks still run" in " ".join(site.play(*remove, check=False).output.split())
    server.sudo("systemctl start byway")
    task.assert_finishes_once()
    server.sudo("byway undrain")
    HeldTask(client, server)
    site.play(*remove, "-e", "byway_drain_seconds=0")
    assert server.sudo("find /etc /opt /usr/local /var/lib -name '*byway*' -o -name gather") == ""
    assert server.sudo("pgrep -af '[b]yway|[.]starts' || true") == ""
    assert site.play(*remove).count("changed") == {server.name: 0}


@pytest.mark.heavy
def test_a_rolling_upgrade_loses_and_repeats_nothing(site, cluster):
    ash = cluster[0]
    held = [HeldTask(ash, server) for server in cluster]
    # Enough to keep every free slot busy for as long as a playbook may take.
    item = 'echo "$BYWAY_ITEM" >>/tmp/items; [ -e /tmp/hurry ] || sleep 2'
    batch = ash.text(f"seq 2000 | delegate --detach --each -- sh -c {shlex.quote(item)}")
    site.set_release("99.0.0")
    played = site.play("upgrade.yml")
    assert played.output.count("PLAY [") == len(cluster)
    for server in cluster:
        assert server.json("byway status --json")["version"] == "99.0.0"
        old = server.sudo("pgrep -af '[f]orkserver' | grep -v /99.0.0- | cut -d' ' -f2 | sort -u")
        server.run(f"{old} -c 'import byway.daemon.worker.worker'")
    assert "queued" in {task["state"] for task in ash.json("byway ps --json")}
    for server in cluster:
        server.run("touch /tmp/hurry")
    ash.run(f"byway wait {batch}", timeout=600)
    ran = [int(item) for server in cluster for item in server.text("cat /tmp/items").split()]
    assert sorted(ran) == list(range(1, 2001))
    for task in held:
        task.assert_finishes_once()


@pytest.mark.heavy
def test_an_upgrade_stops_at_the_first_host_that_does_not_come_back(site, cluster):
    ash, *others = cluster
    task, daemons = HeldTask(ash, ash), [server.unit("MainPID") for server in others]
    main = site.source / "daemon" / "main.py"
    good = main.read_text()
    main.write_text(f"{good}\nrun_daemon = None\n")
    try:
        assert site.play("upgrade.yml", check=False).count("failed") == {"ash": 1}
        assert [server.unit("MainPID") for server in others] == daemons
    finally:
        main.write_text(good)
        site.play("upgrade.yml", "--limit=ash")
    task.assert_finishes_once()
