"""Storage stays bounded, and nothing that is still needed goes."""

import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from byway.client.bulk import send_tree
from byway.client.calls import exchange
from byway.client.connection import Connection
from byway.client.session import Session
from byway.files.blobs import Blobs
from byway.files.home import Home
from byway.files.scan import scan_folder
from byway.files.trees import read_entries
from byway.journal.writer import WAL_BYTES_KEPT
from byway.protocol.errors import EXIT_REFUSED
from byway.protocol.queries import Page, ReadRecords
from byway.protocol.requests import Ask
from lab import wait_until

MEGABYTE = 1 << 20
HOUR = 3600
GATE = 'until [ -e "$0" ]; do sleep 0.05; done'


def gc(host, *rules):
    return host.json("byway", "gc", *(rules or ("--older-than", "0s")))


def finished(host, *arguments, **options):
    task = host.detach(*arguments, **options)
    host.byway("wait", task)
    return task


def noise(host, size, *options):
    return finished(host, *options, "--", "head", "-c", size, "/dev/urandom")


def is_kept(host, task):
    logs = host.byway("logs", task, check=False)
    assert logs.returncode == 0 or b"was collected" in logs.stderr, logs.stderr
    return logs.returncode == 0


def names(host, folder):
    return sorted(os.listdir(host.home / folder))


def age(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def project(host, name, **files):
    (folder := host.cwd / name).mkdir()
    for file, text in files.items():
        (folder / file).write_text(text)
    return folder


def configure(host, text):
    host.home.mkdir(exist_ok=True)
    (host.home / "config.toml").write_text(text)


def select(host, sql):
    with closing(sqlite3.connect(f"file:{host.home}/journal.db?mode=ro", uri=True)) as journal:
        return journal.execute(sql).fetchone()[0]


def bulky(host, count):
    """A run with a few megabytes of records for each child."""
    script = f'for n in $(seq {count}); do delegate -- true $n "$0" "$0" "$0"; done'
    return finished(host, "--", "sh", "-c", script, "x" * 100_000)


def test_a_collected_run_says_so_and_its_key_does_not_run_again(node):
    once = ["--key", "once", "--", "sh", "-c", 'echo ran >> "$0"; seq 9000', node.cwd / "count"]
    impossible = ["--key", "free", "--where", "no=where", "--", "true"]
    assert node.delegate(*impossible, check=False).returncode == EXIT_REFUSED
    task = finished(node, *once)
    assert node.json("byway", "gc")["runs"] == 0
    dry = gc(node, "--older-than", "0s", "--dry-run")
    assert (dry["runs"], dry["blobs"]) == (2, 1) and is_kept(node, task)
    assert node.byway("gc", "--older-than", "0s").stdout.startswith(b"took 2 runs, 1 blob on ash")
    assert names(node, "blobs") == node.json("byway", "ps", "--all") == []
    for _ in range(2):  # The refusal is journalled, and collected in its turn.
        node.kill_daemon()
        node.up()
        for command in (["wait", "last"], ["wait", task[:8]], ["fetch", task]):
            refused = node.byway(*command, check=False)
            assert refused.returncode == EXIT_REFUSED
            assert f"run {task[:8]} was collected on ash".encode() in refused.stderr
        assert b"use a new --key" in node.delegate(*once, check=False).stderr
        assert gc(node)["runs"] == 1
    assert node.byway("resume", task, "--force", check=False).returncode == EXIT_REFUSED
    assert (node.cwd / "count").read_text() == "ran\n"
    node.delegate("--key", "free", "--", "true")


def test_size_takes_the_oldest_and_counts_shared_files_once(node):
    sent = project(node, "sent", shared="s" * 4 * MEGABYTE)
    tasks = [noise(node, MEGABYTE, "--send", sent) for _ in range(4)]
    assert gc(node, "--keep-size", "9M")["runs"] == 0
    done = gc(node, "--keep-size", "6.6M")
    assert 6 * MEGABYTE < done["size"] < 6.6 * MEGABYTE
    assert [is_kept(node, task) for task in tasks] == [False, False, True, True]


def test_an_open_run_keeps_its_finished_children_its_files_and_its_setup(node):
    sent = project(node, "sent", shared="shared\n", own="first\n")
    setup = ["--send", ".", "--setup", "pwd > origin"]
    node.delegate(*setup, "--", "true", cwd=sent)
    (sent / "own").write_text("second\n")
    child = "delegate --key child -- head -c 9000 /dev/urandom | cksum"
    script = f'{child}; touch "$0.in"; {GATE}; {child}; delegate -- cat shared "$(cat origin)/own"'
    task = node.detach(*setup, "--", "sh", "-c", script, node.cwd / "gate", cwd=sent)
    wait_until((node.cwd / "gate.in").exists)
    age([*(node.home / "blobs").iterdir(), *(node.home / "setups").iterdir()], 48 * HOUR)
    done = gc(node)
    assert (done["runs"], done["kept_open"], done["setups"], done["blobs"]) == (1, 1, 1, 3)
    (node.cwd / "gate").touch()
    before, after, *files = node.byway("wait", task).stdout.splitlines()
    assert before == after and files == [b"shared", b"second"]
    wait_until(lambda: names(node, "work") == [])
    gc(node)
    assert names(node, "blobs") == names(node, "setups") == []
    assert node.delegate(*setup, "--", "cat", "own", cwd=sent).stdout == b"second\n"


def test_files_on_their_way_to_a_record_stay_and_abandoned_ones_go(node):
    home, sent = Home(str(node.home)), project(node, "sent", file="content\n")
    node.delegate("--send", ".", "--", "true", cwd=sent)
    age((node.home / "blobs").iterdir(), 48 * HOUR)
    time.sleep(0.02)  # File times are coarser than those of records.
    tree = send_tree(Session(home, print), scan_folder(str(sent)))  # It asks only for the root.
    scraps = [node.home / name for name in ("spool/a.part", "spool/b.upload", "blobs/c.tmp")]
    for path in (*scraps, node.home / "spool" / f"{'d' * 24}.1.stdout"):
        path.write_text("scrap")
    done = gc(node)
    assert (done["runs"], done["blobs"], done["leftovers"]) == (1, 0, 1) and done["pending"]
    (entry,) = read_entries([tree], Blobs(home))
    assert Blobs(home).read(entry.content, 0) == b"content\n"
    age([*(node.home / "blobs").iterdir(), *scraps], 2 * HOUR)
    assert node.json("byway", "gc")["freed"] == 0
    (sealed := node.home / "spool" / "e.upload").write_text("content\n")
    gc(node)
    assert names(node, "blobs") == [entry.content.blob]
    sealed.unlink()
    gc(node)
    assert names(node, "blobs") == names(node, "spool") == []


def test_a_run_stays_while_a_peer_is_at_work_on_it_or_away(lan):
    ash, birch, cedar = lan.cluster(3)
    gate, inner = lan.shared / "gate", f"delegate --detach -- sh -c '{GATE}; echo late' \"$0\""
    script = ["delegate", "--on", "cedar", "--", "sh", "-c", inner, gate]
    task = ash.json("delegate", "--on", "birch", "--", *script)  # Only birch knows of cedar's part.
    alone = finished(ash, "--on", "ash", "--", "true")
    done = gc(ash)
    assert (done["runs"], done["kept_open"]) == (1, 1) and not is_kept(birch, alone)
    cedar.down()
    wait_until(lambda: not ash.sees(cedar))
    wait_until(lambda: gc(ash)["kept_for"] == {"cedar": 1})
    gate.touch()
    cedar.up()
    lan.converge()
    assert ash.byway("wait", task["stdout"].strip()).stdout == b"late\n"
    wait_until(lambda: gc(ash)["runs"] == 1)
    assert not is_kept(cedar, task["id"])
    assert ash.gather(task["id"], check=False).returncode == 3


def test_the_daemon_collects_by_itself(host):
    configure(host, 'keep_for = "1s"')
    host.up()
    host.detach("--", "seq", 9000)
    wait_until(lambda: not is_kept(host, "last") and names(host, "blobs") == [])


def test_a_full_disk_sets_off_a_collection_and_does_not_prevent_one(lan):
    host = lan.add(disk="tmpfs", megabytes=32)
    configure(host, 'keep_size = "1M"')
    host.set_clock(0)
    host.up()
    old = noise(host, 3 * MEGABYTE)
    host.set_clock(HOUR)
    new = noise(host, 3 * MEGABYTE)
    host.disk.fill()
    wait_until(lambda: "gc took 1 runs" in host.log() and (host.home / "spare").exists())
    assert (is_kept(host, old), is_kept(host, new)) == (False, True)
    host.disk.free()
    host.disk.fill()
    assert gc(host)["freed"] >= 3 * MEGABYTE
    host.delegate("--", "true")


def test_a_result_too_large_to_copy_is_linked_or_fails_the_task(lan):
    host = lan.add(disk="tmpfs", megabytes=48)
    host.up()
    make = ["--fetch", "big", "--out", lan.shared, "--", "sh", "-c"]
    failed = host.delegate(*make, "head -c 26M /dev/zero > big; ln big twin", check=False)
    assert failed.returncode and b"they need 26M, and" in failed.stderr
    wait_until(lambda: names(host, "work") == [])
    host.delegate(*make, "head -c 26M /dev/zero > big")
    assert (lan.shared / "big").stat().st_size == 26 * MEGABYTE


def test_a_crash_in_the_middle_loses_nothing_and_the_next_gc_finishes(node):
    bulky(node, 6)
    sent = project(node, "sent", **{f"f{number}": str(number) for number in range(1500)})
    node.delegate("--send", ".", "--", "true", cwd=sent)
    kept = project(node, "kept", f7="7")
    script = f"{GATE}; delegate -- cat f7"
    task = node.detach("--send", ".", "--", "sh", "-c", script, node.cwd / "gate", cwd=kept)
    age((node.home / "blobs").iterdir(), 48 * HOUR)
    blobs, records = len(names(node, "blobs")), select(node, "SELECT count(*) FROM records")
    for has_begun in (
        lambda: len(names(node, "blobs")) < blobs,
        lambda: select(node, "SELECT count(*) FROM records") < records,
    ):
        daemon, client = node.daemon(), node.spawn(["byway", "gc", "--older-than", "0s"])
        wait_until(has_begun, interval=0.001)
        daemon.kill()
        client.wait()
        node.up()
        assert [found["id"] for found in node.json("byway", "ps", "--all")] == [task]
    gc(node)
    assert len(names(node, "blobs")) == 3
    assert (node.home / "journal.db").stat().st_size < MEGABYTE
    (node.cwd / "gate").touch()
    assert node.byway("wait", task).stdout == b"7"


def back_up(host):
    with closing(sqlite3.connect(host.home / "journal.db")) as journal:
        journal.execute("VACUUM INTO ?", [str(host.cwd / "backup")])


def restore(host):
    host.down()
    for path in host.home.glob("journal.db*"):
        path.unlink()
    shutil.copy(host.cwd / "backup", host.home / "journal.db")


def test_a_journal_from_before_a_collection_is_refused(node):
    noise(node, 9000)
    back_up(node)
    gc(node)
    restore(node)
    assert b"older than the rest" in node.byway("up", check=False).stderr


def test_a_tombstone_refuses_a_late_offer(lan):
    ash, birch = lan.cluster(2)
    once = ["--key", "k", "--on", "birch", "--", "sh", "-c", 'echo ran >> "$0"', lan.shared / "n"]
    back_up(ash)
    ash.delegate(*once)
    wait_until(lambda: gc(birch)["runs"])
    restore(ash)
    ash.up("--restored")
    lan.converge()
    assert b"has been collected on birch" in ash.delegate(*once, check=False).stderr
    assert (lan.shared / "n").read_text() == "ran\n"


def test_the_wal_stays_bounded_while_slow_readers_hold_their_place(node):
    run = bulky(node, 2)
    printer = node.spawn(["byway", "journal"])
    assert printer.stdout.read(1)  # It goes on until the pipe is full.
    with Connection(Home(str(node.home))) as gatherer:
        me = node.json("byway", "status")["id"]
        page = exchange(gatherer, Ask(me, ReadRecords(run)), Page)
        bulky(node, 20)
        assert (node.home / "journal.db").stat().st_size > WAL_BYTES_KEPT
        assert (node.home / "journal.db-wal").stat().st_size <= WAL_BYTES_KEPT
        assert page.more and not page.collected and printer.poll() is None
        gc(node)
        assert exchange(gatherer, Ask(me, ReadRecords(run, page.position)), Page).collected


def test_output_past_the_cap_fails_the_task_and_is_not_stored(node):
    assert node.delegate("--max-output", "4", "--", "echo", "abc").stdout == b"abc\n"
    flood = node.delegate("--max-output", "1M", "--", "yes", check=False)
    assert flood.returncode and flood.stdout == b"y\n" * (MEGABYTE // 2)
    assert b"more than its --max-output of 1M" in flood.stderr
    assert [path.stat().st_size for path in (node.home / "blobs").iterdir()] == [MEGABYTE]
    script = "echo abc; echo abc >&2"
    both = node.json("delegate", "--max-output", "6", "--", "sh", "-c", script, check=False)
    assert both["state"] == "failed" and len(both["stdout"] + both["stderr"]) == 6


@pytest.mark.parametrize(
    ("argv", "line"),
    [
        (["delegate", "--", "byway", "gc"], b"a task may not run gc"),
        (["byway", "gc", "--keep-size", "lots"], b"'lots' is not a size"),
    ],
)
def test_gc_refuses_clearly(node, argv, line):
    refused = node.run(argv, check=False)
    assert refused.returncode == EXIT_REFUSED and line in refused.stderr
