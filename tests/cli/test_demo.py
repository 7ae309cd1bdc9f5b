"""`byway demo` gets the right answer from a tree that follows its input, and leaves only a page."""

import os
import re
import signal
import sys
import sysconfig

import pytest

from byway.cli import demo_job
from byway.cli.terminal import EXIT_INTERRUPTED
from byway.protocol.errors import EXIT_REFUSED
from lab import wait_until


@pytest.fixture
def visitor(isolated, host):
    """A host with a temporary folder of its own, to see what is left there."""
    (host.cwd / "tmp").mkdir()
    host.env["TMPDIR"] = str(host.cwd / "tmp")
    return host


def assert_nothing_is_left(visitor):
    assert visitor.processes() == []
    assert os.listdir(visitor.cwd / "tmp") == []
    assert not visitor.home.exists()


def plant(folder, files, suffix, lines):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(files):
        (folder / f"{number}{suffix}").write_text("line\n" * lines)


def test_the_answer_and_the_tree_follow_the_folder(visitor):
    project = visitor.cwd / "project"
    plant(project / "big", 10, ".py", 7)
    plant(project / "big" / "nested", 10, ".py", 3)
    plant(project / os.fsdecode(b"-odd \xff\x1b[2J"), 9, ".md", 2)
    plant(project / "small", 2, ".md", 5)

    done = visitor.byway("demo", "project")
    output = done.stdout.decode()
    rows = [line.split() for line in output.splitlines()]
    assert [".py", "20", "100"] in rows
    assert [".md", "11", "28"] in rows
    assert ["all", "text", "31", "128"] in rows
    counted = re.findall(r"count (\S+?)[/ ]", output.partition("\n3.")[2])
    assert sorted(counted) == ["-odd", "big", "nested", "project"]
    assert "\x1b" not in output
    assert done.stderr == b""
    page = visitor.cwd / "byway-demo.html"
    assert page.as_uri() in output and '"name":"count nested/"' in page.read_text()
    assert_nothing_is_left(visitor)


def test_by_default_it_spreads_the_standard_library_over_the_nodes(visitor):
    output = visitor.byway("demo", "-o", "my page").stdout.decode()
    assert "count encodings/" in (visitor.cwd / "my page").read_text()
    tree = output.partition("\n3.")[2].partition("To try next")[0]
    assert "count encodings/" in tree
    assert all(name in tree for name in ("ash", "birch", "cedar"))
    assert len(output.splitlines()) < 80
    assert_nothing_is_left(visitor)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_the_middle_leaves_nothing(visitor, number):
    demo = visitor.spawn(["byway", "demo"])
    root_task = f"{sys.executable} -m {demo_job.MODULE} {sysconfig.get_path('stdlib')} "
    wait_until(lambda: len(visitor.processes(root_task)) > 1, "it and its client", interval=0.01)
    demo.send_signal(number)
    _, remarks = demo.communicate()
    assert (demo.returncode, remarks) == (EXIT_INTERRUPTED, b"")
    assert_nothing_is_left(visitor)


def test_a_failure_is_one_line_and_leaves_nothing(visitor):
    visitor.run(["ip", "address", "flush", "dev", "lo"])
    done = visitor.byway("demo", check=False)
    assert done.returncode == EXIT_REFUSED
    assert re.fullmatch(rb"byway: .* failed on ash: .*\blo\b.*\n(hint: .*\n)?", done.stderr)
    assert_nothing_is_left(visitor)


def test_a_process_that_it_inherited_is_spared(visitor):
    visitor.run(["sh", "-c", "mkdir empty; sleep 999 >/dev/null 2>&1 & exec byway demo empty"])
    assert [process.name() for process in visitor.processes()] == ["sleep"]


def test_a_missing_folder_is_named(visitor):
    done = visitor.byway("demo", "absent", check=False)
    assert (done.returncode, done.stdout) == (EXIT_REFUSED, b"")
    assert b"absent: No such file or directory\nhint:" in done.stderr


@pytest.mark.parametrize("page", ["absent/run.html", "tmp"])
def test_a_page_that_cannot_be_written_is_refused_at_once(visitor, page):
    done = visitor.byway("demo", "-o", page, check=False)
    assert (done.returncode, done.stdout) == (EXIT_REFUSED, b"")
    assert f"cannot write {page}\nhint:".encode() in done.stderr


def test_from_a_read_only_folder_the_page_goes_to_a_temporary_one(visitor):
    script = "mkdir fixed; mount -t tmpfs -o ro none fixed; cd fixed; exec byway demo ."
    output = visitor.run(["unshare", "--mount", "sh", "-ec", script]).stdout.decode()
    (page,) = visitor.cwd.glob("tmp/*/byway-demo.html")
    assert page.as_uri() in output


def test_the_job_counts_only_regular_text_files(tmp_path):
    plant(tmp_path, 2, ".TXT", 4)
    plant(tmp_path / ".git", 1, ".txt", 100)
    (tmp_path / "image.txt").write_bytes(b"\n\0\n")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.txt")
    assert demo_job.total(str(tmp_path), 0, 1) == {"files": {".txt": 2}, "lines": {".txt": 8}}
