"""`--each` and `--all`, on real daemons."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest
from daily.projects import lines, sh

from lab import Lan, wait_until

AWAIT = 'until [ -e "$0/$BYWAY_ITEM" ]; do sleep 0.05; done'
COUNT = 'echo "$BYWAY_ITEM" >> "$0/ran"'


@pytest.fixture(scope="module")
def pair(isolated, tmp_path_factory):
    """One cluster for all the tests that leave its daemons alone."""
    with Lan(tmp_path_factory.mktemp("lab")) as lan:
        ash, birch = lan.enrol(2)
        ash.up("--slots", 2)
        birch.up("--slots", 2, "--label", "disk=ssd")
        lan.converge()
        yield lan


def each(host, items, *arguments, **options):
    return host.delegate("--each", *arguments, input=lines(items), **options)


def start(host, items, *arguments, **options):
    """The list stays open for more."""
    client = host.spawn(["delegate", "--each", *arguments], stdin=subprocess.PIPE, **options)
    client.stdin.write(lines(items))
    client.stdin.flush()
    return client


def ran(shared):
    return sorted((shared / "ran").read_text().split()) if (shared / "ran").exists() else []


def states(host):
    return {item["input"]: item["state"] for item in report(host)["items"]}


def report(host):
    return host.json("byway", "wait", "last", check=False)


def test_an_item_replaces_braces_or_is_appended_and_is_never_parsed(ash):
    item = 'it\'s "a" $(b); {} *'
    assert each(ash, [item], "printf", "[%s]").stdout.decode() == f"[{item}]"
    done = each(ash, [item], "printf", "[%s]", "<{}{}>", "end")
    assert done.stdout.decode() == f"[<{item}{item}>][end]"
    assert each(ash, [item], *sh('printf %s "$BYWAY_ITEM"')).stdout.decode() == item


@pytest.mark.parametrize(
    ("options", "given", "printed"),
    [
        ([], b"\xef\xbb\xbfa b\r\n\r\n \r\ncaf\xe9\r\na b", b"[a b][caf\xe9][a b]"),
        ([], "é\r\nb\r\n".encode("utf-16"), "[é][b]".encode()),
        (["-0"], b"two\nlines\0 \0", b"[two\nlines][ ]"),
        ([], b"\n", b""),
    ],
)
def test_lists_are_read_as_they_were_meant(ash, options, given, printed):
    done = ash.delegate("--each", "--keep-order", *options, "printf", "[%s]", input=given)
    assert done.stdout == printed


def test_items_that_look_padded_get_one_remark(ash):
    done = each(ash, ["a", "b ", "c "], "--keep-order", "printf", "[%s]")
    assert done.stdout == b"[a][b ][c ]"
    assert re.findall(rb"item \d", done.stderr) == [b"item 2"]


def test_a_list_that_goes_bad_runs_up_to_there(ash):
    done = ash.delegate("--each", "echo", input=b"a\nb\0c\nd\n", check=False)
    assert (done.returncode, done.stdout) == (125, b"a\n")
    assert b"item 2 holds a NUL" in done.stderr and b"-0" in done.stderr


def test_a_batch_is_one_run_across_hosts_whose_root_runs_nothing(ash, shared):
    meet = f'{COUNT}; until [ "$(wc -l < "$0/ran")" = 4 ]; do sleep 0.05; done'
    each(ash, "abcd", "--name", "meet-{}", *sh(meet, shared))
    root, *items = ash.json("gather", "last")["tasks"]
    assert (root["attempts"], root["state"]) == ([], "succeeded")
    assert sorted((item["name"], item["parent"]) for item in items) == [
        (f"meet-{item}", root["id"]) for item in "abcd"
    ]
    assert {item["node"] for item in items} == {"ash", "birch"}


def test_work_starts_before_the_list_ends(ash):
    client = start(ash, ["first"], "echo")
    assert client.stdout.readline() == b"first\n"
    assert client.communicate(b"second\n")[0] == b"second\n"
    assert client.returncode == 0


def test_outputs_never_interleave(ash):
    script = 'for _ in 1 2 3; do yes "$0" | head -n 150000; echo "$0" >&2; sleep 0.05; done'
    done = each(ash, "abcd", *sh(script))
    order = [chr(byte) for byte in done.stderr[::6]]
    assert sorted(order) == list("abcd")
    assert done.stderr == b"".join(lines(item * 3) for item in order)
    assert done.stdout == b"".join(lines(item) * 450_000 for item in order)


def test_output_comes_as_items_end(ash, shared):
    client = start(ash, "ab", *sh(f'{AWAIT}; echo "$1"', shared))
    (shared / "b").touch()
    assert client.stdout.readline() == b"b\n"
    (shared / "a").touch()
    assert client.communicate()[0] == b"a\n"


@pytest.mark.parametrize("how", [["--keep-order"], ["--", "delegate", "--each"]])
def test_input_order_is_kept_on_request_and_inside_a_task(ash, shared, how):
    first = "--each" if len(how) == 1 else "--stdin"
    script = f'if [ "$1" = a ]; then {AWAIT}; sleep 0.3; else touch "$0/a"; fi; echo "$1"'
    assert ash.delegate(first, *how, *sh(script, shared), input=b"a\nb\n").stdout == b"a\nb\n"


def test_tag_starts_every_line_of_both_streams(ash):
    done = each(ash, ["a b"], "--tag", *sh(r"printf '1\n\n2'; echo 3 >&2"))
    assert (done.stdout, done.stderr) == (b"a b\t1\na b\t\na b\t2\n", b"a b\t3\n")


def test_jobs_bounds_the_items_at_once(ash, shared):
    each(ash, range(4), "--jobs", 1, *sh('mkdir "$0/only" && sleep 0.1 && rmdir "$0/only"', shared))
    assert set(states(ash).values()) == {"succeeded"}


def test_a_failed_item_is_named_and_the_rest_run(ash):
    done = each(ash, "030", *sh('echo "$0"; exit "$0"'), check=False)
    assert (done.returncode, sorted(done.stdout.split())) == (123, [b"0", b"0", b"3"])
    assert re.search(rb"3: task \w+ on \w+ failed: exit code 3", done.stderr)
    assert b"1 of 3 items did not succeed" in done.stderr


def test_fail_fast_stops_what_runs_and_starts_no_more(ash):
    client = start(ash, [600, "bad", 601], "--fail-fast", "--jobs", 2, "sleep")
    assert client.wait() == 123  # Although its list is still open.
    assert states(ash) == {"600": "cancelled", "bad": "failed"}


def test_options_apply_to_each_item(ash):
    options = ["--where", "disk=ssd", "--env", "X=x", "--retries", 1, "--keep-order"]
    script = 'echo "$0 $X $BYWAY_NODE"; [ "$BYWAY_ATTEMPT" = 2 ]'
    assert each(ash, "ab", *options, *sh(script)).stdout == b"a x birch\nb x birch\n"
    each(ash, [600, 0], "--timeout", "1s", "--jobs", 1, "sleep", check=False)
    assert states(ash) == {"600": "timed_out", "0": "succeeded"}


def test_counted_limits_and_the_deadline_apply_to_the_whole(ash):
    assert each(ash, "abc", "--max-tasks", 3, "true", check=False).returncode == 123
    assert states(ash) == {"a": "succeeded", "b": "succeeded", "c": "refused"}
    done = each(ash, [0.6] * 20, "--deadline", "1s", "--jobs", 1, "sleep", check=False)
    assert (done.returncode, report(ash)["state"]) == (123, "timed_out")


def test_fetched_files_go_in_a_subfolder_for_each_item(ash):
    items = ["plain", "../up", "plain", "é x"]
    each(ash, items, "--fetch", "r", "--out", "now", *sh('printf %s "$0" > r'))
    ash.byway("fetch", "last", "--out", "later")
    for out in "now", "later":
        found = {path.parent.name: path.read_text() for path in (ash.cwd / out).glob("*/r")}
        assert found == dict(zip(["plain", "%2E.%2Fup", "plain~2", "é x"], items, strict=True))


def test_each_item_has_its_own_patch(ash):
    each(ash, "ab", "--patch", "fix.patch", "--out", "patches", *sh('echo "$0" > new'))
    for item in "ab":
        assert (ash.cwd / "patches" / item / "fix.patch").read_text().endswith(f"+{item}\n")


def test_json_has_every_item_in_order_with_its_output(ash):
    done = each(ash, "10", "--json", *sh('echo "out $0"; echo err >&2; exit "$0"'), check=False)
    batch = json.loads(done.stdout)
    assert (done.returncode, batch["state"]) == (123, "failed")
    fields = [(i["input"], i["exit_code"], i["stdout"], i["stderr"]) for i in batch["items"]]
    assert fields == [("1", 1, "out 1\n", "err\n"), ("0", 0, "out 0\n", "err\n")]


def test_a_detached_batch_is_waited_for_from_another_node(pair, ash):
    batch = each(ash, "ab", "--detach", "--keep-order", "--tag", "echo").stdout.decode().strip()
    assert pair.hosts[1].byway("wait", batch).stdout == b"a\ta\nb\tb\n"
    assert ash.byway("logs", batch).stdout == b"a\ta\nb\tb\n"


def test_all_runs_once_on_each_node_that_suits(ash):
    done = ash.delegate("--all", "--tag", "--keep-order", "hostname")
    assert done.stdout == b"ash\tash\nbirch\tbirch\n"
    assert ash.delegate("--all", "--where", "disk=ssd", "echo", "{}").stdout == b"birch\n"
    assert ash.delegate("--all", "--stdin", "cat", input=b"same").stdout == b"samesame"
    assert ash.delegate("--all", "--where", "disk=tape", "true", check=False).returncode == 125


def test_a_replay_repeats_no_item_and_gives_the_same_output_and_files(ash, shared):
    script = f"""
        printf 'a\\nb\\na\\n' | delegate --each --fetch r -- sh -c '{COUNT}; echo $1 | tee r' "$0"
        cat a/r b/r a~2/r; [ "$BYWAY_ATTEMPT" = 2 ]
    """
    assert ash.delegate("--retries", 1, *sh(script, shared)).stdout == lines("abaaba")
    assert ran(shared) == list("aab")


def test_a_key_stands_for_one_list(ash, shared):
    command = ["--key", "nightly", "--keep-order", *sh(f'{COUNT}; echo "$1"', shared)]
    assert each(ash, "abc", *command).stdout == each(ash, "abc", *command).stdout == lines("abc")
    for other in "acb", "ab", "abcd":
        done = each(ash, other, *command, check=False)
        assert (done.returncode, b"same list in the same order" in done.stderr) == (125, True)
    assert ran(shared) == list("abc")


def test_ctrl_c_cancels_the_batch(pair, ash, shared):
    client = start(ash, "abcdef", *sh(f"{COUNT}; sleep 600", shared))
    wait_until(lambda: len(ran(shared)) == 4)
    client.send_signal(signal.SIGINT)
    assert client.wait() == 123
    assert report(ash)["state"] == "cancelled"
    assert not any(host.processes("sleep 600") for host in pair.hosts)
    assert len(ran(shared)) == 4


def test_a_batch_whose_client_was_killed_waits_for_more_until_cancelled(ash):
    client = start(ash, ["a"], "echo")
    client.stdout.readline()
    client.kill()
    client.wait()
    assert b"waiting for more" in ash.byway("ps").stdout
    ash.byway("cancel", "last")
    assert (report(ash)["state"], states(ash)) == ("cancelled", {"a": "succeeded"})


def test_a_terminal_shows_counts_and_time_left_and_is_left_clean(ash, shared):
    screen, terminal = pty.openpty()
    script = sh(f'{AWAIT}; echo "out $1"; [ "$1" != a ]', shared)
    client = start(ash, "ab", *script, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = bytearray()

    def read_until(pattern):
        while not re.search(pattern, shown):
            shown.extend(os.read(screen, 4096))

    read_until(rb"\[-+\] 0/2\+")
    client.stdin.close()
    (shared / "a").touch()
    read_until(rb"\[#+-+\] 1/2, 1 failed, \w+ left")
    (shared / "b").touch()
    with suppress(OSError):  # That is how a terminal says that it is closed.
        read_until(rb"(?!)")
    os.close(screen)
    assert client.wait() == 123
    left = [line.rpartition(b"\r\x1b[K")[2] for line in shown.split(b"\r\n")]
    assert [line for line in left if not line.startswith((b"delegate:", b"hint:"))] == [
        b"out a",
        b"out b",
        b"",
    ]


def test_daemons_that_die_mid_batch_lose_and_repeat_nothing(lan):
    ash, birch = lan.cluster(2)
    items = [f"{number:02}" for number in range(24)]
    script = f'{COUNT}; [ "$1" -lt 4 ] || until [ -e "$0/go" ]; do sleep 0.05; done; echo "$1"'
    client = start(ash, items[:12], *sh(script, lan.shared))
    wait_until(lambda: len(ran(lan.shared)) == 8)
    ash.kill_daemon()
    birch.kill_daemon()
    client.stdin.write(lines(items[12:]))
    client.stdin.flush()
    (lan.shared / "go").touch()
    ash.up()
    birch.up()
    assert sorted(client.communicate()[0].decode().split()) == ran(lan.shared) == items
    assert client.returncode == 0
