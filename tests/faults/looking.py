"""What the fault tests ask of a host: how a task stands, and which processes run it."""

import json

from byway.files.home import WORKER_MODULE
from lab import wait_until
from lab.waiting import PATIENCE_SECONDS


def tasks(host, run):
    """The run's tasks, the root first, whether or not the graph has gaps."""
    return host.json("gather", run, check=False)["tasks"]


def states(host, run):
    return {task["name"]: task["state"] for task in tasks(host, run)}


def attempts(host, run):
    """Those of the root, as (node, state)."""
    return [(each["node"], each["state"]) for each in tasks(host, run)[0]["attempts"]]


def whole(host, run):
    """The run's tasks, once all have ended and the graph has no gap."""

    def settled():
        graph = host.json("gather", run, check=False)
        is_open = any(task["state"] in ("queued", "running") for task in graph["tasks"])
        return graph["complete"] and not is_open and graph["tasks"]

    return wait_until(settled, "a whole graph")


def ending(host, task):
    """The exit status and stdout of `byway wait`."""
    waited = host.byway("wait", task, check=False)
    return waited.returncode, waited.stdout


def finish(client):
    """The exit status and stdout of a spawned client."""
    stdout, _ = client.communicate(timeout=PATIENCE_SECONDS)
    return client.returncode, stdout


def running(host, task):
    """Wait until the task's owner has recorded its start."""

    def started():
        listed = json.loads(host.byway("ps", "--json").stdout)
        return any(each["id"] == task and each["state"] == "running" for each in listed)

    wait_until(started, "the owner to hear of the start")


def worker_of(host, command):
    """The worker above a process that has this in its command line."""
    process = wait_until(lambda: host.processes(command), command)[0]
    return next(each for each in process.parents() if WORKER_MODULE in each.cmdline())


def reboot(host):
    host.power_off()
    host.boot()
    host.up()
