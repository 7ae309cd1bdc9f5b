"""Journals written line by line, for histories that real daemons seldom produce on cue."""

import hashlib
import itertools
import os
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from byway.graph.merge import merge
from byway.graph.sources import open_file
from byway.journal.writer import Journal, Life
from byway.protocol.codec import encode, kind_of
from byway.protocol.ids import child_id, content_digest
from byway.protocol.messages import Accept, Admit, Feed, Noted, Offer, Refuse, Result, Say, Submit
from byway.protocol.records import Record, Request, Row, Settle, Shelf, Spawn
from byway.protocol.tasks import Ancestor, Data, Member, Outcome, Spec, Speech, State, Task
from lab import require

NAMES = ("ash", "birch", "cedar")


def id_of(text):
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Story:
    """The journals of ash, birch and cedar. Each record takes a second, on every node's clock."""

    def __init__(self, folder):
        self.folder = folder
        self.ids = {name: id_of(name) for name in NAMES}
        self.names = {node: name for name, node in self.ids.items()}
        self.skew = dict.fromkeys(NAMES, 0.0)
        self.time = 1_800_000_000.0
        self.run = id_of("run")
        self.last = dict.fromkeys(NAMES, "")
        self._counter = itertools.count(1)
        self._pending = {name: [] for name in NAMES}
        self._journals, self._lives = {}, {}
        members = [
            Row(Shelf.MEMBERS, node, encode(Member(node, name, "epoch")), open=True)
            for name, node in self.ids.items()
        ]
        for name in NAMES:
            (folder / name).mkdir()
            self._journals[name] = Journal(str(folder / name / "journal.db"))
            self.restart(name)
            self.shelve(name, *members)

    def close(self):
        for journal in self._journals.values():
            journal.close()

    def restart(self, node):
        self._lives[node] = life = id_of(f"life {next(self._counter)}")[:16]
        self.commit(node)
        started = Life(life, self.ids[node], node, "epoch", "boot", 0, 0, self.time, "0")
        self._journals[node].commit([], [], started)

    def shelve(self, node, *rows):
        self._journals[node].commit([], rows, None)

    def commit(self, *nodes):
        for node in nodes or NAMES:
            self._journals[node].commit(self._pending[node], [], None)
            self._pending[node] = []

    def write(self, node, body, *causes, direction="local", peer=None):
        self.time += 1
        causes = [cause for cause in (*causes, self.last[node]) if cause]
        record = Record(
            *(self._lives[node], next(self._counter), body.run, body.task, body.attempt),
            *(kind_of(body), direction, peer and self.ids[peer], causes),
            *(self.time + self.skew[node], encode(body)),
        )
        self._pending[node].append(record)
        self.last[node] = record.id
        return record.id

    def send(self, sender, receiver, body, *, arrives=True):
        if sender == receiver:
            return self.write(sender, body)
        sent = self.write(sender, body, direction="out", peer=receiver)
        if arrives:
            self.write(receiver, body, sent, direction="in", peer=sender)
        return sent

    def define(self, key, parent=None, *, owner="ash", resumes="", order="", **options):
        spec = Spec(**{"argv": [b"work", key.encode()], "key": key} | options)
        task = child_id(parent.id, key) if parent else self.run
        ancestors = [*parent.ancestors, Ancestor(parent.id)] if parent else []
        return Task(
            task, self.run, self.ids[owner], spec, "pat", key, ancestors, 16, [], resumes, order
        )

    def about(self, task, attempt=0):
        return {"run": task.run, "task": task.id, "attempt": attempt}

    def submit(self, key, parent=None, *, client=None, **options):
        task = self.define(key, parent, **options)
        owner, nonce = self.names[task.owner], id_of(f"nonce {next(self._counter)}")
        client = client or owner
        self.write(client, Request(**self.about(task), verb="delegate", user="pat"), direction="in")
        self.send(client, owner, Submit(**self.about(task), nonce=nonce, definition=task))
        self.send(owner, client, Admit(**self.about(task), nonce=nonce))
        return task

    def offer(self, task, on, attempt=1, *, root=None, arrives=True):
        offer = Offer(**self.about(task, attempt), definition=task, root=root)
        self.send(self.names[task.owner], on, offer, arrives=arrives)

    def start(self, task, on=None, attempt=1, *, root=None):
        on = on or self.names[task.owner]
        self.offer(task, on, attempt, root=root)
        self.send(on, self.names[task.owner], Accept(**self.about(task, attempt)))
        return task

    def outcome(self, state="succeeded", **fields):
        code = {"succeeded": 0, "failed": 1}.get(state)
        return Outcome(State(state), **{"exit_code": code} | fields)

    def blob(self, text):
        return Data(5000, blob=hashlib.sha256(text.encode()).hexdigest())

    def result(self, task, on, state="succeeded", attempt=1, *, arrives=True, **fields):
        result = Result(**self.about(task, attempt), outcome=self.outcome(state, **fields))
        self.send(on, self.names[task.owner], result, arrives=arrives)

    def settle(self, task, state="succeeded", *, seed=None, **fields):
        settle = Settle(**self.about(task), outcome=self.outcome(state, **fields), seed=seed)
        self.write(self.names[task.owner], settle)

    def end(self, task, state="succeeded", *, on=None, attempt=1, **fields):
        self.result(task, on or self.names[task.owner], state, attempt, **fields)
        self.settle(task, state, **fields)

    def begin(self, key, parent=None, *, on=None, **options):
        return self.start(self.submit(key, parent, **options), on)

    def leaf(self, key, parent, state="succeeded", *, on=None, **options):
        task = self.begin(key, parent, on=on, **options)
        self.end(task, state, on=on)
        return task

    def ask(self, kind, task, *, client="ash", refused=False, **fields):
        """A message to the task's owner that is Noted, or refused."""
        owner, nonce = self.names[task.owner], id_of(f"nonce {next(self._counter)}")
        about = self.about(task) | {"nonce": nonce}
        self.send(client, owner, kind(**about, **fields))
        self.send(owner, client, Refuse(**about, reason="no") if refused else Noted(**about))

    def feed(self, batch, start, items, **options):
        self.ask(Feed, batch, start=start, items=[item.encode() for item in items], **options)

    def item(self, batch, item, state="succeeded", *, copy=1, on=None, **fields):
        task = self.define(f"{item}#{copy}", batch, item=item.encode())
        self.write("ash", Spawn(**self.about(task), definition=task))
        self.end(self.start(task, on), state, on=on, **fields)
        return task

    def say(self, task, text, *, to="", copy=1, sender=None, **options):
        key = f"{content_digest('news', text.encode(), to)}#{copy}"
        speech = Speech("news", text.encode(), task.id if sender is None else sender, key, to)
        self.ask(Say, task, speech=speech, **options)

    def collect(self, node):
        """What `gc` leaves of the run."""
        self.commit()
        with closing(sqlite3.connect(self.folder / node / "journal.db")) as journal, journal:
            journal.execute("DELETE FROM records")
        self.shelve(node, Row(Shelf.TOMBSTONES, self.run, encode(self.time)))

    def spread(self):
        """Three levels over the three nodes, with one failure."""
        root = self.begin("root")
        middle = self.begin("middle", root, on="birch")
        self.leaf("good", middle, on="cedar", owner="birch")
        bad = self.begin("bad", middle, on="ash", owner="birch")
        self.end(bad, "failed", on="ash", error="no such file\nmore")
        self.end(middle, on="birch")
        self.end(root)
        self.commit()

    def graph(self, *sources):
        """Gather from these nodes or files in the folder, or else from all three nodes."""
        self.commit()
        with ExitStack() as stack:
            paths = [str(self.folder / source) for source in sources or NAMES]
            return merge(self.run, [stack.enter_context(closing(open_file(p))) for p in paths])

    def gather(self, *arguments, home="nowhere", **options):
        """Run the real program, with no daemon."""
        self.commit()
        env = os.environ | {"BYWAY_HOME": str(self.folder / home)}
        options = {"capture_output": True, "text": True} | options
        return subprocess.run(["gather", *arguments], cwd=self.folder, env=env, **options)


@pytest.fixture
def story(tmp_path):
    with closing(Story(tmp_path)) as story:
        yield story


@pytest.fixture(scope="module")
def browser(isolated):
    """The system's Chromium, which is shut in with the tests like everything else."""
    from playwright.sync_api import sync_playwright

    require("chromium-headless-shell")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))
