"""`byway approvals`, `approve` and `deny`. Each works from any node, for the whole cluster."""

from argparse import Namespace

import msgspec

from byway.cli.parsing import Commands, add_command, add_json
from byway.cli.terminal import print_json, remark
from byway.client.bulk import request
from byway.client.calls import exchange, find_task, on_every_node
from byway.client.connection import Connection
from byway.client.session import Session, new_nonce
from byway.files.home import Home, find_home
from byway.protocol.codec import encode
from byway.protocol.errors import BywayError
from byway.protocol.ids import short
from byway.protocol.limits import WHY_CHARS_MAX
from byway.protocol.messages import Noted
from byway.protocol.operating import PeerReport
from byway.protocol.queries import GateReport, Gates, ListGates, Match
from byway.protocol.readable import body_as_json
from byway.protocol.requests import Ask, Judge
from byway.protocol.text import printable


def register(commands: Commands) -> None:
    add_json(add_command(commands, "approvals", approvals, "list the tasks that wait for a person"))
    for name, summary in ("approve", "let a held task run"), ("deny", "refuse a held task"):
        parser = add_command(commands, name, answer, summary)
        parser.set_defaults(approved=name == "approve")
        parser.add_argument("ids", nargs="+", metavar="ID", help="a gate's, or a task's")
        parser.add_argument(
            "-m", "--why", default="", metavar="WHY", help="the reason, for the record"
        )


def _open_gates(home: Home) -> list[GateReport]:
    def visit(connection: Connection, peer: PeerReport) -> list[GateReport]:
        found: list[GateReport] = []
        while True:
            after = found[-1].id if found else ""
            page = exchange(connection, Ask(peer.id, ListGates(after)), Gates)
            found += page.gates
            if not page.more:
                return found

    answers = on_every_node(home, visit)
    if away := [peer.name for peer, gates in answers if gates is None]:
        remark(f"not seen: the gates of tasks that are owned by {', '.join(away)}")
    return sorted((gate for _, gates in answers for gate in gates or ()), key=lambda g: g.since)


def approvals(options: Namespace) -> int:
    from byway.cli.particulars import Particulars

    home = find_home()
    gates = _open_gates(home)
    if options.json:
        print_json([_as_json(gate) for gate in gates])
        return 0
    if not gates:
        remark("no task is waiting for approval")
    particulars = Particulars(home)
    for gate in gates:
        task, rule = gate.definition, gate.rule
        print(f"{short(gate.id)}  {printable(rule.why or rule.text)}")
        rows = [
            ("task", f"{short(task.id)} in run {short(task.run)}, since {gate.since[:19]}Z"),
            ("asked by", f"{task.user}, from {' through '.join(task.origins)}"),
            ("rule", f"{rule.text} ({rule.source}{gate.node and f' on {gate.node}'})"),
            *particulars.of(task),
        ]
        for heading, text in rows:
            print(f"    {heading:<10}{printable(text)}")
    return 0


def _as_json(gate: GateReport) -> dict[str, object]:
    task = gate.definition
    return {
        "id": gate.id,
        "task": task.id,
        "node": gate.node or gate.owner,
        "rule": gate.rule.text,
        "why": gate.rule.why,
        "source": gate.rule.source,
        "run": task.run,
        "name": task.name,
        "command": task.spec.command,
        "user": task.user,
        "since": gate.since,
        "spec": body_as_json(encode(msgspec.structs.replace(task.spec, policies=[]))),
    }


def answer(options: Namespace) -> int:
    session, why = Session(find_home(), remark), printable(options.why)
    if len(why) > WHY_CHARS_MAX:
        raise BywayError(f"the reason is over the limit of {WHY_CHARS_MAX} characters")
    waiting = _open_gates(session.home)
    chosen = {gate.id: gate for text in options.ids for gate in _named(session.home, waiting, text)}
    denied: set[str] = set()
    for gate in chosen.values():
        task = gate.definition
        if task.id in denied:
            continue
        match = Match(task.id, task.run, task.owner)
        request(session, Judge(new_nonce(), match, gate.rule.id, options.approved, why), Noted)
        if not options.approved:
            denied.add(task.id)
        remark(f"{'approved' if options.approved else 'denied'} {short(task.id)}: {task.name}")
    return 0


def _named(home: Home, waiting: list[GateReport], text: str) -> list[GateReport]:
    """A task's id stands for all the gates that it waits at now."""
    prefix = find_task(home, text).task if text == "last" else text.strip().lower()
    by_gate = [gate for gate in waiting if prefix and gate.id.startswith(prefix)]
    by_task = [gate for gate in waiting if prefix and gate.definition.id.startswith(prefix)]
    if len(by_gate) + len({gate.definition.id for gate in by_task}) > 1:
        raise BywayError(f"{text!r} is the start of several ids", "give more of the id")
    below = [gate for gate in waiting if prefix and gate.definition.run.startswith(prefix)]
    if below and not (by_gate or by_task):
        hint = f"see `byway approvals`, and name a gate, such as {short(below[0].id)}"
        raise BywayError(f"{text!r} is a run, and it is a task below it that is held", hint)
    if not (by_gate or by_task):
        raise BywayError(f"no gate or held task has the id {text!r}", "see `byway approvals`")
    return by_gate or by_task
