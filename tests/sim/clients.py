"""`delegate`, `step`, `sleep`, `say`, `listen` and `cancel`, with what service.py does for each.

Like the real ones, they send a request again under the same nonce until it is answered.
"""

from byway.daemon.core.events import Called, Delivered, Left, Napping
from byway.daemon.core.rows import Owned
from byway.protocol.cells import STEP_BEGUN, STEP_DONE, TIMER
from byway.protocol.codec import Decoder
from byway.protocol.messages import Heard, Noted, Recall, Refuse
from byway.protocol.queries import Match
from byway.protocol.records import Shelf
from byway.protocol.requests import Cancel, Delegate, Keep, Listen, Speak, Supply
from byway.protocol.tasks import Cell, Outcome, Speech, State
from sim.agenda import Flag

PAUSE_SECONDS = 0.4

_decode_owned = Decoder(Owned)


class Client:
    """The processes of one script, inside a worker's task or outside any."""

    def __init__(self, machine, scope, worker=None):
        self.machine = machine
        self.scope = scope
        self.worker = worker
        self.world = machine.world
        self._napping_at = None
        self._listening = None  # The nonce.
        self._calls = 0
        self._subprocesses = []

    @property
    def waiting(self):
        return self.scope.alive and (self._calls > 0 or any(p.waiting for p in self._subprocesses))

    def subprocess(self):
        self._subprocesses.append(client := Client(self.machine, self.scope.inner(), self.worker))
        return client

    def kill(self):
        self.scope.close()
        if self._listening and self._napping_at:
            self._napping_at.post(Left(self._listening))
        self._end_nap()
        for client in self._subprocesses:
            client.kill()

    def _call(self, request, nonce=None):
        """Gives the Respond, or None to a task that its daemon has disowned."""
        caller = self.worker and self.worker.attempt
        is_child = caller and isinstance(request, Delegate)
        while not (self.worker and self.worker.dismissed):
            daemon = self.machine.daemon
            if self.machine.serving and not (is_child and daemon.disk_state() != "ok"):
                call = Called(nonce or self.world.new_id(), request, "user", caller)
                if self._listening:
                    self._begin_nap(daemon)
                self._calls += 1
                response = yield daemon.call(call)
                self._calls -= 1
                if self._listening:
                    self._end_nap()
                if response:
                    return response
                self.world.tally["path: request sent again"] += 1
            yield PAUSE_SECONDS
        return None

    def delegate(self, program, owner="", nonce=None):
        """Gives the outcome, or None if it was refused or detached."""
        nonce = nonce or self.world.new_id()
        self.world.tell("asked", self.worker, program)
        response = yield from self._call(Delegate(nonce, program.spec, owner), nonce)
        if response is None or isinstance(response.answer, Refuse):
            self.world.tell("refused", self.worker, program, response and response.answer.reason)
            return None
        match = Match(response.answer.task, response.answer.run, response.owner)
        self.world.tell("admitted", self.worker, program, match)
        if program.items and not (yield from self._supply(match, program.items)):
            return None
        return None if program.spec.detach else (yield from self._watch(match))

    def _supply(self, match, items):
        """In pieces that differ each time, as from a pipe. Gives False if it was refused."""
        world, start = self.world, 0
        world.tell("feeding", self, match)
        while True:
            piece, nonce = (
                items[start : start + world.random.randint(1, len(items))],
                world.new_id(),
            )
            response = yield from self._call(Supply(nonce, match, start, piece, not piece), nonce)
            answer = response and response.answer
            start += len(piece)
            world.tell("fed", self, match, start, not piece, answer)
            if not isinstance(answer, Noted) or answer.enough or not piece:
                return isinstance(answer, Noted)
            yield world.random.choice((0.0, 0.1, 1.0))

    def say(self, topic, text, to=None):
        """A task speaks to its run, and a person to the task with this story."""
        nonce, speech = self.world.new_id(), Speech(topic, text)
        match = to and Match(to.match.task, to.match.run, list(to.line())[-1].match.owner)
        self.world.tell("saying", self.worker, speech, to)
        response = yield from self._call(Speak(nonce, speech, match), nonce)
        if response and isinstance(response.answer, Noted):
            self.world.tell("said", self.worker, speech, to)

    def listen(self, topic, timeout):
        self._listening = nonce = self.world.new_id()
        self.world.tell("listening", self, topic, timeout)
        response = yield from self._call(Listen(nonce, topic, timeout), nonce)
        if response and isinstance(response.answer, Heard):
            self.world.tell("heard", self, topic, response.answer.speech)

    def _watch(self, match):
        owner = self.world.machines[match.owner]
        while True:
            if not self.world.network.connects(self.machine, owner):
                yield PAUSE_SECONDS
            elif (row := owner.disk.shelves[Shelf.TASKS].get(match.task)) and row.open:
                yield self.world.bells.setdefault(match.task, Flag())
            else:
                outcome = row and _decode_owned(row.body).outcome
                owner.daemon.post(Delivered(self.world.new_id(), match.task))
                self.world.tell("delivered", match, outcome)
                return outcome

    def cancel(self, match=None, nonce=None):
        self.world.tell("cancel_asked", match.task if match else nonce)
        response = yield from self._call(Cancel(match, nonce))
        self.world.tell("cancelled", self.machine, nonce, response.answer)

    def _keep(self, key, value, counted=False):
        nonce = self.world.new_id()
        response = yield from self._call(Keep(nonce, key, value, counted), nonce)
        if response is None or not isinstance(response.answer, Recall):
            return None
        self.world.tell("recalled", self.worker, response.answer)
        return response.answer

    def step(self, key, seconds):
        done = yield from self._keep(STEP_DONE + key, None)
        if done is None or done.value:
            return
        begun = yield from self._keep(STEP_BEGUN + key, Cell(key))
        if begun and begun.fresh:
            self.world.tell("stepped", self.worker, key)
            yield seconds
            outcome = Outcome(State.SUCCEEDED, reason=self.worker.attempt)
            yield from self._keep(STEP_DONE + key, Cell(key, outcome))

    def sleep(self, seconds):
        timer = yield from self._keep(f"{TIMER}{seconds}", Cell(), counted=True)
        if timer is None:
            return
        agenda = self.world.agenda
        due = agenda.now + seconds - timer.age
        self.world.tell("slept", self.worker, timer.key, due)
        while due > agenda.now + 1e-9 and not self.worker.dismissed:
            if not self.machine.serving:
                yield PAUSE_SECONDS
                continue
            self._begin_nap(daemon := self.machine.daemon)
            daemon.connections.append(over := Flag())
            self.scope.later(due - agenda.now, over.set)
            yield over
            self._end_nap()

    def _begin_nap(self, daemon):
        self._napping_at = daemon
        daemon.post(Napping(self.worker.attempt, asleep=True))

    def _end_nap(self):
        daemon, self._napping_at = self._napping_at, None
        if daemon:
            daemon.post(Napping(self.worker.attempt, asleep=False))
