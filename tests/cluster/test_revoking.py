"""`byway revoke`, and what becomes of the node's work."""

from byway.protocol.errors import EXIT_LOST, EXIT_REFUSED
from lab import wait_until


def refusal(host, *argv, **options):
    done = host.run(argv, check=False, **options)
    assert done.returncode == EXIT_REFUSED, done
    return done.stderr.decode()


def test_nothing_waits_for_a_revoked_node_and_one_that_was_off_hears_of_it(lan):
    ash, birch, cedar = lan.cluster(3, slots=1)
    cedar.down()
    running = ash.detach("--on", "birch", "--", "sleep", "1001")
    theirs = birch.detach("--on", "ash", "--", "sleep", "1002")
    wait_until(lambda: birch.processes("sleep 1001") and ash.processes("sleep 1002"))
    queued = ash.detach("--on", "birch", "--", "true")
    watcher = ash.spawn(["byway", "wait", theirs])

    said = ash.byway("revoke", "birch", "--why", "it was sold").stderr.decode()
    assert "is revoked" in said and "cedar will hear" in said
    lost = ash.byway("wait", running, check=False)
    assert lost.returncode == EXIT_LOST and b"birch was revoked" in lost.stderr
    assert "birch is no longer in the cluster" in refusal(ash, "byway", "wait", queued)
    assert watcher.wait(60) != 0
    wait_until(lambda: not birch.processes("sleep 1001") and not ash.processes("sleep 1002"))
    assert birch.byway("wait", theirs, check=False).returncode == EXIT_LOST
    assert "it was sold" in birch.peers()["birch"]["problem"] and "it was sold" in birch.log()

    birch.down()
    ash.down()
    ash.up()
    cedar.up()
    lan.converge([ash, cedar])
    for host in ash, cedar:
        assert set(host.peers()) == {"ash", "cedar"}
        assert "no node is called" in refusal(host, "delegate", "--on", "birch", "--", "true")
    assert sorted(cedar.delegate("--all", "--", "hostname").stdout.split()) == [b"ash", b"cedar"]
    assert ash.json("gather", running, check=False)["unreached"] == ["birch"]


def test_a_retryable_task_moves_off_a_revoked_node_at_once(lan):
    ash, birch, cedar = lan.enrol(3)
    ash.up("--slots", 0)
    birch.up()
    lan.converge([ash, birch])
    script = '[ "$BYWAY_NODE" = cedar ] || exec sleep 1001'
    task = ash.detach("--retries", 1, "--lost-after", "1h", "--", "sh", "-c", script)
    wait_until(lambda: ash.json("byway", "ps")[0]["state"] == "running")
    cedar.up()
    lan.converge()
    birch.power_off()
    ash.byway("revoke", "birch")
    ash.byway("wait", task)


def test_an_authority_in_a_file_revokes_and_the_name_is_then_free(lan):
    ash, birch, cedar = lan.cluster(3)
    authority = ash.byway("authority", "export", "-").stdout
    foreign = ash.byway("authority", "new", "-").stdout
    from_stdin = ["byway", "revoke", "cedar", "--authority", "-"]
    assert "--authority FILE" in refusal(birch, "byway", "revoke", "cedar")
    assert "authority of cluster" in refusal(birch, *from_stdin, input=foreign)
    assert "no node is called" in refusal(ash, "byway", "revoke", "elm")
    assert "cannot revoke itself" in refusal(ash, "byway", "revoke", "ash")
    in_task = ["delegate", "--on", "ash", "--", "byway", "revoke", "cedar"]
    assert "a task may not revoke" in refusal(ash, *in_task)
    assert ash.sees(cedar)

    birch.run(from_stdin, input=authority)
    wait_until(lambda: set(ash.peers()) == {"ash", "birch"})
    assert b"already revoked" in ash.byway("revoke", "cedar").stderr
    token = ash.byway("invite").stdout
    cedar.down()
    (cedar.home / "node.crt").unlink()
    assert "key has been revoked" in refusal(cedar, "byway", "join", "-", input=token)
    cedar.run(["rm", "-r", cedar.home])
    cedar.byway("join", "-", input=token)
    cedar.up()
    lan.converge()
    assert birch.delegate("--on", "cedar", "--", "hostname").stdout == b"cedar\n"
