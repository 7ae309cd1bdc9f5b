"""What a sandboxed task gets through the daemon's socket."""

import hashlib
import sys

from byway.files.trees import Snapshot
from byway.protocol.trees import Entry, Kind, blob_of
from lab import wait_until
from sandbox.hosts import require

# Sends each request on a connection of its own, and prints what became of it.
ASKER = """
import json, sys
from byway.client.connection import Connection
from byway.files.home import find_home
from byway.protocol.errors import BywayError
for request in eval(sys.argv[1]):
    with Connection(find_home()) as connection:
        try:
            for step in request if isinstance(request, list) else [request]:
                answer = connection.call(step)
            print(answer)
        except BywayError as error:
            print(error.message)
"""


def test_all_that_a_task_does_with_its_own_works(one_box):
    (one_box.cwd / "sent").write_text("sent\n")
    script = """
    delegate -- cat sent
    seq 100000 >big; delegate --stdin -- cat <big | cmp - big
    delegate --send . --fetch copy --patch patch -- cp big copy; cmp big copy; grep -q copy patch
    printf 'a\\nb\\n' | delegate --each -- sh -c 'echo $0; seq 50000' | grep -x '[ab]'
    byway step once -- cat big | cmp - big
    byway sleep 0.01s; byway say topic said --to $BYWAY_TASK; byway listen topic --count 1
    saved=$(byway checkpoint -m kept); rm big; byway undo $saved >/dev/null; cmp big copy
    byway history | grep -c ' kept$'
    byway cancel $(delegate --detach -- sleep 3000) >/dev/null
    """
    done = one_box.sh(script, "--send", "sent", timeout=170)
    assert done.stdout.split() == [b"sent", b"a", b"b", b"said", b"1"]


def test_children_and_items_are_refused_what_their_parent_lacks(one_box):
    script = """
    delegate --network -- true || echo $?
    echo item | delegate --each --secret TOKEN -- true || echo $?
    echo item | delegate --each -- sh -c 'echo ${BYWAY_HOME##*/}'
    """
    done = one_box.sh(script)
    assert done.stdout.split() == [b"125", b"125", b"porch"]
    assert b"without --network" in done.stderr and b"without --secret TOKEN" in done.stderr


def test_it_gets_nothing_of_another_run_or_of_the_node(one_box):
    box, content = one_box, b"private\n" * 50_000
    (box.cwd / "private").write_bytes(content)
    other = box.detach("--send", "private", "--", "sh", "-c", "byway checkpoint -m x; sleep 3000")
    node = box.json("byway", "status")["id"]
    match = {"task": other, "run": other, "owner": node}
    blob = {"size": len(content), "blob": hashlib.sha256(content).hexdigest()}
    snapshot = Snapshot([Entry(b"private", Kind.FILE, 0o644, blob_of(content))], {})
    (page,) = next(snapshot.contents(snapshot.blobs[:1]))
    tree = {"size": snapshot.tree.size, "blob": snapshot.tree.blob, "tree": True}
    nonce, true = "1" * 24, {"argv": [b"true"]}

    def ask(kind, **fields):
        return {"kind": "ask", "node": node, "query": {"kind": kind, **fields}}

    def track(nonce, spec):
        return {"kind": "track", "requests": [{"kind": "delegate", "nonce": nonce, "spec": spec}]}

    refused = [
        *({"kind": kind} for kind in ("shutdown", "status", "last")),
        {"kind": "drain", "drained": True},
        {"kind": "invite", "uses": 1, "expires": 1.0},
        {"kind": "tunein", "topic": "any"},
        {"kind": "watch", "match": match},
        {"kind": "cancel", "match": match},
        {"kind": "cancel", "nonce": other},
        {"kind": "dissolve", "nonce": nonce, "match": match},
        {"kind": "supply", "nonce": nonce, "match": match, "start": 0, "items": []},
        {"kind": "speak", "nonce": nonce, "speech": {"topic": "t", "text": b""}, "to": match},
        {
            "kind": "sow",
            "nonce": nonce,
            "resumes": other,
            "order": nonce,
            "owner": node,
            "seeds": [],
        },
        {"kind": "delegate", "nonce": other, "spec": true},
        {"kind": "delegate", "nonce": nonce, "spec": true | {"stdin": blob}},
        {"kind": "delegate", "nonce": nonce, "spec": true | {"files": [tree]}},
        [track("2" * 24, true), *[track(nonce, true | {"stdin": blob})] * 3],
        {"kind": "download", "data": blob},
        {"kind": "deposit", "contents": [page], "root": snapshot.root},
        {
            "kind": "keep",
            "nonce": nonce,
            "key": "k",
            "value": {"outcome": {"state": "failed", "stdout": blob}},
        },
        *(ask(kind) for kind in ("listtasks", "listsecrets", "collect")),
        *(ask(kind, task=other, cursor={}) for kind in ("readoutput", "readspool")),
        *(ask(kind, task=other) for kind in ("readend", "readitems")),
        *(ask(kind, data=blob, holders=[node]) for kind in ("readblob", "pull", "recheck")),
        ask("readblobs", blobs=[blob]),
        ask("readrecords", run=other),
        ask("setsecret", name="TOKEN", value=None),
    ]
    sifted = [
        ask("find", prefix=other),
        ask("readcheckpoints", of=other),
        {"kind": "lacking", "blobs": [blob]},
        {"kind": "delegate", "nonce": nonce, "spec": true, "resumes": other},
    ]
    wait_until(lambda: box.json("byway", "history", other), "its checkpoint")
    done = box.delegate("--sandbox", "--", sys.executable, "-c", ASKER, repr(refused + sifted))
    *answers, found, checkpoints, lacking, resumed = done.stdout.decode().splitlines()
    for request, answer in zip(refused, answers, strict=True):
        assert answer.startswith("a sandboxed task may not"), request
    assert "'matches': []" in found and "'checkpoints': []" in checkpoints
    assert blob["blob"] in lacking and "cannot resume" in resumed
    assert [task["state"] for task in box.json("byway", "ps") if task["id"] == other] == ["running"]


def test_a_policy_confines_a_task_whose_children_are_owned_and_run_elsewhere(lan):
    require("bubblewrap")
    ash, birch = lan.cluster(2)
    (ash.cwd / "rules.toml").write_text('[[rule]]\nthen = "sandbox"\nwhy = "A test."\n')
    child = "echo ${BYWAY_HOME##*/}; seq 100000 >big"
    script = f"""
    delegate --on {ash.name} --fetch big -- sh -c '{child}'
    delegate --on {ash.name} --send big -- wc -l big
    """
    flags = ["--policy", "rules.toml", "--on", birch.name, "--retries", 1]
    assert ash.delegate(*flags, "--", "sh", "-ec", script).stdout == b"porch\n100000 big\n"
