"""After the faults: hold the ledger, the clients' answers and the graphs against each other."""

import time
from collections import Counter, defaultdict

from byway.files.home import WORKER_MODULE
from lab.waiting import PATIENCE_SECONDS

OPEN = ("queued", "running")
ENDINGS = {
    "by itself": {"succeeded", "lost"},
    "cancelled": {"cancelled", "lost"},
    "at its deadline": {"timed_out", "lost"},
}


def broken_promises(trial, patience=PATIENCE_SECONDS):
    """A line for each, and all the gathered tasks."""
    hosts = trial.lan.hosts
    if dead := [host for host in hosts if host.byway("status", check=False).returncode]:
        return [f"the daemon on {host.name} ended by itself:\n{host.log()}" for host in dead], []
    broken = _eventually(lambda: _unfinished(hosts), patience)
    entries, tasks = defaultdict(list), []
    for entry in trial.entries():
        entries[entry.name.partition(".")[0]].append(entry)
    for number, order in enumerate(trial.orders):
        broken += _answers(order)
        broken += _side_effects(order, entries[order.job.name])
        if order.id:
            host = hosts[number % len(hosts)]
            broken += _graph(host, order, entries[order.job.name], tasks)
    for host in hosts:
        fresh = hosts[0].delegate("--on", host.name, "--start-within", "30s", "true", check=False)
        if fresh.returncode:
            broken.append(f"{host.name} takes no new work: {fresh.stderr.decode()}")
        if b"Traceback" in (host.home / "daemon.log").read_bytes():
            broken.append(f"there is a traceback in the log of {host.name}")
    return broken, tasks


def _eventually(complaints, patience):
    give_up_at = time.monotonic() + patience
    while (found := list(complaints())) and time.monotonic() < give_up_at:
        time.sleep(0.5)
    return found


def _unfinished(hosts):
    for task in hosts[0].json("byway", "ps"):
        yield f"{task['name']} is still {task['state']}: {task['reason']}"
    for host in hosts:
        if running := host.json("byway", "status")["running"]:
            yield f"{host.name} still runs {running} attempts"
        ours = {host.daemon(), *host.processes(WORKER_MODULE)}
        for process in set(host.processes()) - ours:
            yield f"a process is left on {host.name}: {process}"


def _answers(order):
    """Acknowledged work ends, and as it should."""
    name, verdict = order.job.name, order.verdict
    if not verdict:
        yield f"{name} was never {'finished' if order.id else 'accepted'}"
    elif verdict["state"] not in ENDINGS[order.ends] - ({"lost"} if order.job.retryable else set()):
        yield f"{name} should end {order.ends}, and is {verdict['state']}: {verdict['reason']}"
    elif verdict["state"] == "succeeded" and verdict["stdout"] != order.job.output:
        yield f"the output of {name} is not what it printed"


def _side_effects(order, entries):
    """Nothing is repeated, and limits hold."""
    jobs = {job.name: job for job in order.job.tree()}
    counts = Counter(
        (each.event, each.name, each.attempt if jobs[each.name].retryable else "")
        for each in entries
        if each.event == "start"
    )
    counts.update((each.event, each.name, "") for each in entries if each.event == "step")
    for (event, name, attempt), count in counts.items():
        if count > 1:
            which = f"attempt {attempt} of {name}" if attempt else name
            yield f"the {event} of {which} happened {count} times"
    for name, count in Counter(name for name, _ in {(e.name, e.task) for e in entries}).items():
        if count > 1:
            yield f"{name} ran as {count} different tasks"
    for entry in entries:
        if entry.event == "garbled":
            yield f"{entry.name} got output that its child did not print"
        if entry.run != order.id:
            yield f"{entry.name} ran outside its run"
    if order.max_tasks and (count := len({entry.task for entry in entries})) > order.max_tasks:
        yield f"{count} tasks of {order.job.name} started under --max-tasks {order.max_tasks}"


def _graph(host, order, entries, tasks):
    """The graph is whole, shows all that happened, and shows nothing that did not."""
    name = order.job.name
    try:
        graph = host.json("gather", order.id, check=False)
    except ValueError:
        yield f"{name} was acknowledged, and is forgotten"
        return
    tasks += graph["tasks"]
    for gap in graph["gaps"]:
        yield f"the graph of {name} has a gap: {gap['detail']}"
    if order.verdict and graph["tasks"][0]["state"] != order.verdict["state"]:
        yield f"the graph of {name} contradicts what its client was told"
    shown = {
        (task["id"], str(attempt["number"]), attempt["node"]): attempt["state"]
        for task in graph["tasks"]
        for attempt in task["attempts"]
    }
    for entry in entries:
        if (entry.task, entry.attempt, entry.node) not in shown:
            yield f"attempt {entry.attempt} of {entry.name} is missing from the graph"
    ended = {(entry.task, entry.attempt, entry.node) for entry in entries if entry.event == "end"}
    for attempt, state in shown.items():
        if state == "succeeded" and attempt not in ended:
            yield f"attempt {attempt} in {name} is shown as succeeded, and never reached its end"
    for task in graph["tasks"]:
        if task["state"] in OPEN:
            yield f"the graph shows {task['name']} as {task['state']}"
        if any(attempt["state"] == "succeeded" for attempt in task["attempts"][:-1]):
            yield f"{task['name']} ran again after it had succeeded"
