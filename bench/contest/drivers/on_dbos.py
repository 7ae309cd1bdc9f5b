"""DBOS on SQLite in WAL mode. A task is a queued workflow, in a thread of this process.

The queue has no limit, since a tree would deadlock on two slots.
"""

import sqlite3
import subprocess
from contextlib import closing

from dbos import DBOS
from serving import halves, serve

POLL_SECONDS = 0.01  # Its default is 1.
QUEUE = "tasks"


@DBOS.workflow()
def echo(number):
    return number


@DBOS.workflow()
def true(number):
    return subprocess.call(["/bin/true", str(number)])


@DBOS.workflow()
def tree(size):
    return 1 + sum(run_all(tree, halves(size)))


def run_all(workflow, items):
    handles = [DBOS.enqueue_workflow(QUEUE, workflow, item) for item in items]
    return [handle.get_result(polling_interval_sec=POLL_SECONDS) for handle in handles]


with closing(sqlite3.connect("dbos.db")) as database:
    database.execute("PRAGMA journal_mode=WAL")
DBOS(config={"name": "versus", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})
DBOS.launch()
DBOS.register_queue(QUEUE, polling_interval_sec=POLL_SECONDS)
serve(
    commands=lambda size: run_all(true, range(size)),
    calls=lambda size: run_all(echo, range(size)),
    call=lambda size: run_all(echo, [size])[0],
    tree=lambda size: run_all(tree, [size])[0],
)
