"""A journal that cannot be believed is reported and left alone, until a person says --restored."""

import shutil

import pytest
from faults.looking import ending, running, tasks

from byway.protocol.errors import EXIT_LOST, EXIT_REFUSED
from lab import wait_until


def journal_files(host):
    """The -shm file is only an index of the -wal file, which any reader may rebuild."""
    paths = [host.home / "journal.db", host.home / "journal.db-wal"]
    return {
        path.name: content for path in paths if path.exists() and (content := path.read_bytes())
    }


def back_up(host, folder):
    """Copy the folder as a snapshot of its disk would."""
    daemon = host.daemon()
    daemon.suspend()
    shutil.copytree(host.home, folder, ignore=shutil.ignore_patterns("*socket"))
    daemon.resume()


def restore(host, folder):
    host.power_off()
    shutil.rmtree(host.home)
    shutil.copytree(folder, host.home)
    host.boot()
    host.byway("up", "--restored")


def work_then_crash(node):
    bulk = [f"--env=V{number}={'x' * 100_000}" for number in range(8)]
    for _ in range(2):  # Enough to move pages from the -wal file to the journal itself.
        node.delegate(*bulk, "--", "true")
    node.delegate("--", "true")
    node.kill_daemon()


def spoil_a_page(journal):
    with open(journal, "r+b") as file:
        file.seek(40 * 4096)
        file.write(b"\xa5" * 4096)


DAMAGE = {
    "page": spoil_a_page,
    "overwritten": lambda journal: journal.write_bytes(b"\xa5" * journal.stat().st_size),
    "truncated": lambda journal: journal.write_bytes(journal.read_bytes()[: 40 * 4096]),
    "emptied": lambda journal: journal.write_bytes(b""),
    "missing": lambda journal: journal.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_journal_is_reported_and_left_as_it_is(node, damage):
    work_then_crash(node)
    DAMAGE[damage](node.home / "journal.db")
    before = journal_files(node)
    for command in ["byway", "daemon"], ["byway", "up"], ["delegate", "--", "true"]:
        refused = node.run(command, check=False)
        assert refused.returncode == EXIT_REFUSED
        assert b"journal.db is damaged" in refused.stderr and b"--restored" in refused.stderr
        assert b"Traceback" not in refused.stderr
        assert journal_files(node) == before
    for name in before:
        (node.home / name).unlink()
    node.byway("up", "--restored")
    assert node.delegate("--", "echo", "afresh").stdout == b"afresh\n"


def test_a_journal_that_has_lost_its_latest_commits_is_refused_until_they_are_back(node):
    work_then_crash(node)
    wal = node.home / "journal.db-wal"
    content = wal.read_bytes()
    wal.write_bytes(content[:1000])
    assert b"older than the rest of its folder" in node.byway("up", check=False).stderr
    wal.write_bytes(content)
    node.up()
    assert ending(node, "last")[0] == 0


def test_a_journal_from_before_the_last_start_is_refused(node, stage):
    back_up(node, backup := stage.folder / "backup")
    node.down()
    node.up()
    node.delegate("--", "true")
    node.down()
    for path in node.home.glob("journal.db*"):
        path.unlink()
    for path in backup.glob("journal.db*"):
        shutil.copy(path, node.home)
    before = journal_files(node)
    assert b"older than the rest of its folder" in node.byway("up", check=False).stderr
    assert journal_files(node) == before


def test_a_folder_from_another_machine_is_refused_until_it_is_called_restored(lan):
    ash = lan.add()
    ash.up()
    task = ash.detach("--", "echo", "kept")
    ending(ash, task)
    ash.set_machine_id()
    ash.down()
    refused = ash.byway("up", check=False)
    assert refused.returncode == EXIT_REFUSED
    assert b"copied from another machine" in refused.stderr
    ash.byway("up", "--restored")
    assert ending(ash, task) == (0, b"kept\n")
    ash.down()
    ash.up()


def test_a_restored_owner_loses_its_open_work_and_runs_nothing_twice(lan, stage):
    ash, birch = lan.cluster(2, slots=1)
    token = ash.byway("invite").stdout
    here = ash.detach("--on", "ash", "--retries", 3, "--", "work", "here")
    there = ash.detach("--on", "birch", "--grace", "0s", "--", "linger", "there")
    queued = ash.detach("--on", "ash", "--", "mark", "queued")
    stage.reached("here", "there")
    back_up(ash, backup := stage.folder / "backup")
    stage.open("here")
    assert ending(ash, queued)[0] == 0
    restore(ash, backup)
    assert [ending(ash, task)[0] for task in (here, there, queued)] == [EXIT_LOST] * 3
    stage.cleared(birch)
    assert ash.delegate("--on", "birch", "--", "hostname").stdout == b"birch\n"
    assert birch.delegate("--on", "ash", "--", "hostname").stdout == b"ash\n"
    assert stage.marks == {"here": 1, "there": 1, "queued": 1}
    joining = lan.add().byway("join", "-", input=token, check=False)
    assert b"the token is void" in joining.stderr


def test_peers_give_up_what_they_had_on_a_restored_executor(lan, stage):
    ash, birch = lan.cluster(2)
    back_up(birch, backup := stage.folder / "backup")
    once = ash.detach("--on", "birch", "--", "work", "once")
    again = ash.detach("--on", "birch", "--retries", 1, "--", "work", "again")
    stage.reached("once", "again")
    running(ash, again)
    restore(birch, backup)
    stage.open("once", "again")
    assert (ending(ash, once)[0], ending(ash, again)) == (EXIT_LOST, (0, b"again\n"))
    assert stage.marks == {"once": 1, "again": 2}
    assert "birch was restored" in tasks(ash, once)[0]["reason"]


def test_restored_stops_the_tasks_that_are_still_running_there(node, stage):
    task = node.detach("--grace", "0s", "--", "linger", "a")
    stage.reached("a")
    node.down()
    node.byway("up", "--restored")
    assert ending(node, task)[0] == EXIT_LOST
    wait_until(lambda: not stage.lingering(node))
