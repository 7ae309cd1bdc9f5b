"""A worker, which runs one attempt of a program whether or not there is a daemon."""

from byway.protocol.ids import attempt_id
from byway.protocol.tasks import Data, Outcome, State
from sim.clients import Client

BLOB = Data(size=1 << 20, blob="0" * 64)


class Worker:
    def __init__(self, machine, start):
        self.machine = machine
        self.world = world = machine.world
        self.task = start.definition
        self.number = start.number
        self.attempt = attempt_id(self.task.id, start.number)
        self.program = world.program_of(self.task.spec)
        self.gpus = start.gpus
        self.deadline = None if start.deadline is None else start.deadline - machine.clock_offset
        self.synced = not start.unsynced_in
        self.began = world.agenda.now
        self.outcome = self.seconds = None
        self.stopped = None  # The state that a TERM has given it.
        self.overdue = ""
        self.dismissed = False  # Its daemon knows nothing of it.
        self._scope = machine.boot.inner()
        self._client = None
        world.tell("started", self)
        self._run(self.program.run)
        if self.task.spec.timeout is not None:
            self._scope.later(self.task.spec.timeout, self._time_out, "it ran for too long")
        if self.deadline is not None:
            left = max(0.0, self.deadline - world.agenda.now)
            self._scope.later(left, self._time_out, "its deadline passed")

    def _run(self, script):
        if self._client:
            self._client.kill()
        self._client = client = Client(self.machine, self._scope.inner(), self)

        def main():
            self._exit((yield from script(client)))

        client.scope.spawn(main())

    @property
    def waiting(self):
        """Whether one of its processes has a request that is not answered yet."""
        return self._client.waiting

    def _time_out(self, reason):
        if not self.stopped:
            self.overdue = reason
            self.stop(State.TIMED_OUT)
            self._report()

    def stop(self, state=State.CANCELLED):
        if self.outcome or self.stopped:
            return
        self.stopped = state
        self.world.tell("termed", self)
        self._scope.later(self.task.spec.grace, self._exit, 137)
        if not self.program.ignores_term:
            self._run(self.program.on_term)

    def dismiss(self):
        self.dismissed = True
        self.stop()

    def _exit(self, code):
        state = self.stopped or (State.FAILED if code else State.SUCCEEDED)
        # No two attempts print the same, so an outcome shows whose it is.
        printed = f"{self.attempt}@{self.world.agenda.now}".encode()
        outcome = Outcome(state, code, self.overdue, stdout=Data(len(printed), printed))
        if self.program.verbose:
            outcome.stderr = BLOB
        self._end(outcome)

    def vanish(self):
        """Killed, or gone with its host. All that is left is the marker of its start."""
        self._end(Outcome(State.LOST, reason="its worker is gone"))

    def _end(self, outcome):
        self.outcome, self.seconds = outcome, self.world.agenda.now - self.began
        self._client.kill()
        self._scope.close()
        self.world.tell("ended", self)
        self._report()

    def _report(self):
        if daemon := self.machine.daemon:
            daemon.hear(self)
