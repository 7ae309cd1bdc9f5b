"""`byway top`, in a real terminal and out of one."""

import signal
import termios

import psutil
import pytest

from byway.cli.board import cells, draw
from byway.cli.survey import Survey
from byway.protocol.operating import PeerReport
from byway.protocol.queries import TaskReport
from byway.protocol.tasks import State
from lab import wait_until

LEAVE = rb"\x1b\[\?25h\x1b\[\?1049l"


def frame(terminal, containing="", footer="q leaves"):
    """The lines of the next whole screen that has this text."""
    while True:
        text = terminal.expect(rb"\x1b\[H((?:(?!\x1b\[H).)*" + footer.encode() + rb")")[1].decode()
        if containing in text:
            return [line.rstrip("\r\n") for line in text.split("\x1b[2K")[1:]]


@pytest.mark.slots(1)
def test_it_follows_the_tasks_and_the_size_and_q_leaves(node, terminal):
    before = termios.tcgetattr(terminal.theirs)
    top = terminal.start(node, ["byway", "top"])
    assert "no open tasks" in frame(terminal)[0]
    node.detach("--name", "a\x1b[2J\x07\x9b" + "世界" * 50, "--", "sleep", "600")
    waiter = node.detach("--name", "second", "--", "true")
    lines = frame(terminal, "1 queued, 1 running")
    assert len(lines) == 24 and max(map(cells, lines)) <= 100
    assert all(line.isprintable() for line in lines) and "a\\x1b[2J" in "".join(lines)
    assert ["ash", "alive", "0/1", "1"] in [line.split()[:4] for line in lines]
    assert "waiting for" in next(line for line in lines if line.startswith(waiter[:8]))
    terminal.resize(30, 6)
    wait_until(lambda: len(lines := frame(terminal)) == 6 and max(map(cells, lines)) <= 30)
    terminal.type("xq")
    terminal.expect(LEAVE)
    assert top.wait() == 0 and termios.tcgetattr(terminal.theirs) == before


def test_it_outlasts_the_daemon_and_gives_the_terminal_back_on_any_signal(node, terminal):
    before = termios.tcgetattr(terminal.theirs)
    top = terminal.start(node, ["byway", "top"])
    frame(terminal)
    node.down()
    frame(terminal, footer="out of date: no daemon")
    node.up()
    frame(terminal)
    terminal.type("\x1a")
    wait_until(lambda: psutil.Process(top.pid).status() == psutil.STATUS_STOPPED)
    assert termios.tcgetattr(terminal.theirs) == before
    top.send_signal(signal.SIGCONT)
    terminal.expect(LEAVE + rb".*\x1b\[\?1049h")
    node.daemon().suspend()
    top.terminate()
    terminal.expect(LEAVE)
    assert top.wait() == 143 and termios.tcgetattr(terminal.theirs) == before


def test_without_a_terminal_it_prints_one_snapshot(node):
    task = node.detach("--name", "nap\x1b", "--", "sleep", "600")
    assert [one["id"] for one in node.json("byway", "top")["tasks"]] == [task]
    text = node.byway("top").stdout.decode()
    assert task[:8] in text and text.replace("\n", "").isprintable()


def test_a_crowd_fits_any_screen_and_leaves_room_for_why_tasks_wait():
    def task(state, reason):
        facts = dict.fromkeys(TaskReport.__struct_fields__)
        known = {"id": "0" * 24, "name": "世é" * 40, "state": state, "reason": reason}
        return TaskReport(**facts | known | {"attempts": []})

    nodes = [PeerReport("", f"n{n}", False, "alive", [], [], 1, 0, {}, "") for n in range(50)]
    tasks = [task(State.RUNNING, None)] * 100 + [task(State.QUEUED, "waiting for a GPU")] * 100
    survey = Survey(nodes, tasks, ["birch"], True)
    for columns, rows in (1, 0), (1, 1), (2, 9), (33, 12), (80, 23), (300, 90):
        lines = draw(survey, columns, rows)
        assert len(lines) == rows and all(cells(line) <= columns for line in lines)
    text = "\n".join(draw(survey, 80, 23))
    assert "waiting for a GPU" in text and "… 45 more nodes" in text and "… 190 more tasks" in text
