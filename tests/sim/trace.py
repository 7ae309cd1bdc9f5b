"""What a seed did, for people: line by line, or as counts."""

from msgspec.structs import asdict

from byway.protocol.records import decode_body
from byway.protocol.tasks import Spec

_USUAL = asdict(Spec([b""]))


class Tally:
    def __init__(self, world):
        self._tally = world.tally

    def on_fault(self, name, machines):
        self._tally[f"fault: {name}"] += 1

    def on_committed(self, machine, records):
        for record in records:
            if record.direction != "in":
                self._tally[f"record: {record.kind}"] += 1

    def on_settled(self, task):
        self._tally[f"outcome: {task.outcome.state}"] += 1
        if task.parent and task.parent.outcome and task.outcome.exit_code == 0:
            self._tally["path: detached child outlived its parent"] += task.spec.detach

    def on_started(self, worker):
        self._tally["path: attempt started"] += 1
        self._tally["path: later attempt started"] += worker.number > 1
        self._tally["path: undo started"] += bool(worker.task.spec.undoes)

    def on_cancelled(self, machine, nonce, answer):
        self._tally["path: cancel" if answer.recorded else "path: cancel on a full disk"] += 1


class Trace:
    def __init__(self, world):
        self._world = world
        self.lines = []

    def __str__(self):
        world = self._world
        cast = [
            f"{m.name}: {m.slots} slots, {m.gpus} GPUs, {m.memory} bytes, {m.labels}, {m.secrets}"
            for m in world.machines.values()
        ]
        return "\n".join([*cast, *map(_listing, world.programs.values()), *self.lines])

    def _say(self, machine, text):
        self.lines.append(
            f"{self._world.agenda.now:8.3f} {machine.name if machine else '':8}{text}"
        )

    def _task(self, task_id, attempt=0):
        task = self._world.facts.tasks.get(task_id)
        return f"{task.program if task else '?'}:{task_id[:6]}{f'.{attempt}' if attempt else ''}"

    def _by(self, worker, text):
        who = self._task(worker.task.id, worker.number) if worker else "a person"
        self._say(worker and worker.machine, f"{who} {text}")

    def _record(self, record):
        body = decode_body(record.body)
        about = self._task(record.task, record.attempt)
        if record.kind == "submit":
            about = f"{body.definition.spec.command}:{record.task[:6]}"
        words = [record.kind, about]
        if record.peer:
            arrow = "from" if record.direction == "in" else "to"
            words.append(f"{arrow} {self._world.machines[record.peer].name}")
        detail = getattr(body, "outcome", body)
        words += [getattr(detail, name, "") for name in ("verb", "key", "state", "reason")]
        return " ".join(filter(None, words))

    def on_committed(self, machine, records):
        for record in records:
            self._say(machine, f"  {self._record(record)}")

    def on_decided(self, machine, records):
        if machine.disk.room == "full":
            for record in records:
                self._say(machine, f"  (not yet durable) {self._record(record)}")

    def on_fault(self, name, machines):
        self._say(None, f"FAULT {name} {' '.join(machine.name for machine in machines)}")

    def on_healed(self, victim):
        self._say(None, f"HEALED, but for {victim.name}" if victim else "HEALED")

    def on_began(self, machine):
        self._say(machine, "daemon starts")

    def on_woke(self, machine, seconds):
        self._say(machine, "wakes")

    def on_link_up(self, machine, peer):
        self._say(machine, f"links with {peer.name}")

    def on_link_down(self, machine, peer):
        self._say(machine, f"loses {peer.name}")

    def on_started(self, worker):
        self._by(worker, f"STARTS on GPUs {worker.gpus}" if worker.gpus else "STARTS")

    def on_termed(self, worker):
        self._by(worker, f"gets TERM {worker.overdue}")

    def on_ended(self, worker):
        self._by(worker, f"ENDS, {worker.outcome.state}")

    def on_stepped(self, worker, key):
        self._by(worker, f"runs its {key}")

    def on_said(self, worker, speech, to):
        self._by(worker, f"has said {speech.text} on {speech.topic}{f' to {to}' if to else ''}")

    def on_heard(self, client, topic, speech):
        what = f"{speech.text} from {self._task(speech.sender)}" if speech else "nothing"
        self._by(client.worker, f"hears {what} on {topic}")

    def on_admitted(self, worker, program, match):
        self._by(worker, f"is given {self._task(match.task)}")

    def on_refused(self, worker, program, reason):
        self._by(worker, f"is refused {program}: {reason}")

    def on_cancelled(self, machine, nonce, answer):
        what = self._task(answer.match.task) if answer.match else "nothing"
        self._say(machine, f"a person has cancelled {what}")


def _listing(program):
    options = asdict(program.spec)
    del options["argv"]
    words = [f"{name}={value}" for name, value in options.items() if value != _USUAL[name]]
    words += [
        f"{name}={value}" for name, value in vars(program).items() if value and name != "spec"
    ]
    return f"{program}: {' '.join(words)}"
