"""Each task hears all of a topic, once and in each sender's order, and a replay hears the same.

A `listen` that is killed may have used up a message. For a task that has had one, only the order
is judged.
"""

from collections import Counter, defaultdict

from byway.protocol.records import decode_body
from sim.judges.facts import Broken

NEWS_SECONDS = 0.5  # In a calm cluster.


class Bus:
    def __init__(self, world):
        self._world = world
        self._facts = world.facts
        self._scripts = defaultdict(list)  # By sending task and topic: all that it tries to say.
        self._tried = Counter()  # By worker and topic.
        self._signals = {}  # By text: whom a person addressed.
        self._durable = defaultdict(dict)  # By run and topic, then (sender, place): since when.
        self._say_records = set()
        self._pending = {}  # By worker: its client that listens, to what, and since when.
        self._heard = defaultdict(list)  # By worker and topic. None is a time-out.
        self._story = defaultdict(list)  # By task and topic: what any of its attempts heard,
        self._asked = {}  # and, also by ordinal, when it first asked and for how long.
        self._gapped = set()

    def on_saying(self, worker, speech, to):
        if worker is None:
            self._signals[speech.text] = to.match.task
            return
        script = self._scripts[worker.task.id, speech.topic]
        self._tried[worker, speech.topic] += 1
        if self._tried[worker, speech.topic] > len(script):
            script.append(speech.text)

    def on_said(self, worker, speech, to):
        if worker:
            run, which = worker.task.run, (worker.task.id, self._tried[worker, speech.topic])
        else:
            run, which = to.match.run, (speech.text, 1)
        self._durable[run, speech.topic].setdefault(which, self._world.agenda.now)

    def on_committed(self, machine, records):
        for record in records:
            if record.kind == "say":
                self._say_records.add(record.id)
            elif record.kind == "heard" and record.direction != "in":
                delivers = decode_body(record.body).speech is not None
                if delivers and self._say_records.isdisjoint(record.causes):
                    raise Broken(8, f"the delivery {record.id} names no `say` as its cause")

    def on_listening(self, client, topic, timeout):
        worker = client.worker
        if worker in self._pending:
            self._gapped.add(worker.task.id)
        self._pending[worker] = (client, topic, self._world.agenda.now)
        ordinal = len(self._heard[worker, topic])
        self._asked.setdefault((worker.task.id, topic, ordinal), (self._world.agenda.now, timeout))

    def on_heard(self, client, topic, speech):
        worker, task = client.worker, client.worker.task
        del self._pending[worker]
        (heard := self._heard[worker, topic]).append(speech)
        if task.run in self._facts.voided:
            return
        self._world.tally["path: message heard" if speech else "path: listen timed out"] += 1
        if speech:
            self._check_order(worker, topic, speech)
        if task.id in self._gapped:
            return
        story, ordinal = self._story[task.id, topic], len(heard) - 1
        if ordinal < len(story):
            self._world.tally["path: listen replayed"] += 1
            if story[ordinal] != speech:
                raise Broken("the bus", f"{worker.attempt} heard {speech}, not {story[ordinal]}")
            return
        story.append(speech)
        if speech is None:
            asked_at, timeout = self._asked[task.id, topic, ordinal]
            if timeout is None or self._world.agenda.now < asked_at + timeout - 1e-3:
                raise Broken("the bus", f"{worker.attempt} was told too early that time was up")
            self._check_nothing_missed(worker, topic, asked_at)

    def _check_order(self, worker, topic, speech):
        heard = [other for other in self._heard[worker, topic] if other]
        if not speech.sender:
            if self._signals[speech.text] != worker.task.id or heard.count(speech) > 1:
                raise Broken("the bus", f"{worker.attempt} should not have heard {speech}")
            return
        texts = [other.text for other in heard if other.sender == speech.sender]
        script = self._scripts[speech.sender, topic]
        rest = iter(script if worker.task.id in self._gapped else script[: len(texts)])
        if not all(text in rest for text in texts):
            raise Broken("the bus", f"{worker.attempt} heard {texts} from one who said {script}")

    def _check_nothing_missed(self, worker, topic, before):
        heard = Counter(s.sender or s.text for s in self._heard[worker, topic] if s)
        for (sender, place), when in self._durable[worker.task.run, topic].items():
            meant = self._signals.get(sender, worker.task.id) == worker.task.id
            if meant and when < before and heard[sender] < place:
                raise Broken("the bus", f"{worker.attempt} missed a message on {topic}")

    def on_sweep(self):
        facts, now = self._facts, self._world.agenda.now
        if not facts.calm or facts.down:
            return
        for worker, (client, topic, since) in self._pending.items():
            task = worker.task
            judged = task.run not in facts.voided and task.id not in self._gapped
            if judged and client.scope.alive and since < now - NEWS_SECONDS:
                self._check_nothing_missed(worker, topic, now - NEWS_SECONDS)
