import json

import pytest

from lab import wait_until


def test_messages_keep_their_order_reach_late_listeners_and_are_causal_edges(lan):
    ash, _, _ = lan.cluster(3)
    script = """
    for node in ash birch; do
        delegate --on $node -- sh -c 'for n in 1 2 3; do byway say news $BYWAY_NODE$n; done' &
    done
    wait
    delegate --on cedar -- sh -c 'byway listen news --count 2; byway listen news --count 4'
    """
    heard = ash.delegate("--on", "birch", "--", "sh", "-c", script).stdout.decode().split()
    for node in ("ash", "birch"):
        assert [word for word in heard if node in word] == [f"{node}{n}" for n in (1, 2, 3)]
    records = {record["id"]: record for record in ash.json("gather", "last")["records"]}
    deliveries = [r for r in records.values() if (r["kind"], r["direction"]) == ("heard", "out")]
    said = [c for r in deliveries for c in r["causes"] if records[c]["kind"] == "say"]
    assert len(deliveries) == len(set(said)) == 6


def test_a_topic_belongs_to_its_run(node):
    node.delegate("--", "byway", "say", "news", "old")
    done = node.delegate("--", "byway", "listen", "news", "--timeout", "0", check=False)
    assert (done.returncode, done.stdout) == (124, b"")


@pytest.mark.slots(1)
def test_listeners_hold_no_slot_and_one_can_be_signalled_across_a_restart(node):
    listen = "byway listen go --count 1 --json"
    script = f"for n in a b c; do delegate --name $n -- {listen} & done; wait"
    node.detach("--", "sh", "-c", script)

    def all_running():
        tasks = {task["name"]: task for task in node.json("byway", "ps")}
        return all(tasks.get(name, {}).get("state") == "running" for name in "abc") and tasks

    tasks = wait_until(all_running)
    node.delegate("--", "true")
    node.kill_daemon()
    node.up()
    for name in "bca":
        node.byway("say", "go", f"for {name}", "--to", tasks[name]["id"][:10])
        heard = json.loads(node.byway("wait", tasks[name]["id"]).stdout)
        assert heard == {"topic": "go", "text": f"for {name}", "from": None}


def test_a_replay_hears_the_same_and_says_nothing_twice(node):
    script = """
    byway listen t --timeout 100ms; echo "first: $?" >&2
    byway say t one; byway say t one; byway say t "attempt $BYWAY_ATTEMPT"
    byway listen t --count 1 >&2
    [ "$BYWAY_ATTEMPT" = 2 ] && delegate -- byway listen t --timeout 0
    """
    done = node.delegate("--retries", 1, "--", "sh", "-c", script)
    assert done.stderr.count(b"first: 124\none\n") == 2
    assert done.stdout == b"one\none\nattempt 1\nattempt 2\n"


def test_a_listener_that_is_killed_uses_up_no_message(node):
    script = """
    byway listen t --count 1 &
    until byway journal | grep -q '"kind": "hear"'; do sleep 0.05; done
    kill $!
    until byway journal | grep -q '"kind": "unhear"'; do sleep 0.05; done
    byway say t kept; byway listen t --count 1
    """
    assert node.delegate("--", "sh", "-c", script).stdout == b"kept\n"


def test_outside_a_run_a_message_reaches_whoever_listens_on_any_node(lan):
    ash, birch = lan.cluster(2)
    assert b"nobody is listening" in ash.byway("say", "news", "too early").stderr
    listener = birch.spawn(["byway", "listen", "news", "--count", "2"])
    wait_until(lambda: not ash.byway("say", "news", b"odd \xff bytes").stderr)
    ash.byway("say", "other", "topic")
    birch.byway("say", "news", "second")
    assert listener.communicate()[0] == b"odd \xff bytes\nsecond\n"
    assert listener.returncode == 0
    assert ash.byway("listen", "news", "--timeout", "50ms", check=False).returncode == 124


def test_an_oversized_message_and_an_unknown_task_are_refused(node):
    assert b"over the limit" in node.byway("say", "t", "x" * 70_000, check=False).stderr
    assert b"no task has" in node.byway("say", "t", "x", "--to", "abc", check=False).stderr
