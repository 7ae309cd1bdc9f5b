"""One life of a daemon: what engine.py, runner.py and mirror.py do, around the real core."""

from dataclasses import dataclass

from byway.daemon.core import events
from byway.daemon.core.backlog import Backlog
from byway.daemon.core.node import Node
from byway.protocol.ids import attempt_id
from byway.protocol.tasks import Outcome, State
from sim.agenda import Flag
from sim.convoy import Convoy
from sim.worker import Worker

RECOMMIT_SECONDS = 0.25
CRASH_POINTS = ("before the commit", "after the commit", "among the effects")


@dataclass
class Trap:
    """A crash that waits for one of the next steps that change anything."""

    point: str
    power_cut: bool
    sprung: Flag


@dataclass
class Job:
    start: events.Start
    stop: bool = False
    overdue: bool = False
    exited: bool = False
    convoy: Convoy | None = None


class Daemon:
    def __init__(self, machine, member):
        self.machine = machine
        self.member = member
        self.world = world = machine.world
        self.scope = machine.boot.inner()
        self.backlog = Backlog(machine.disk)
        life, restored = world.new_id()[:6], machine.restored
        now, wall, self.boot = machine.clock(), machine.wall(), str(machine.power_cuts)
        self.node = Node(member, life, self.backlog, now, wall, restored=restored, boot=self.boot)
        self.ready = False  # For peers and clients.
        self.links = {}
        self.jobs = {}
        self.following = {}
        self.connections = []  # Flags, to be set when this life ends.
        self._inbox = []
        self._callers = {}
        self._alarm = None
        self._life_saved = False
        self._recommit_at = None
        world.tell("began", machine)
        self._step_within(0)

    def die(self):
        self.scope.close()
        for flag in self.connections:
            flag.set()

    # The engine

    def post(self, event):
        if isinstance(event, events.Called | events.Napping):
            caller = event.caller if isinstance(event, events.Called) else event.attempt
            if (job := self.jobs.get(caller)) and job.convoy:
                job.convoy.on_call(caller)
        if not self._inbox:
            self._step_within(self.world.random.choice((0.0, 0.001, 0.001, 0.02)))
        self._inbox.append(event)

    def call(self, event):
        """A Flag for the Respond. It holds None if the client has to ask again."""
        self._callers.setdefault(event.nonce, []).append(flag := Flag())
        self.connections.append(flag)
        self.post(event)
        return flag

    def disk_state(self):
        if self._recommit_at is not None:
            return "full"
        return "ok" if self.machine.disk.room == "ok" else "low"

    def _step_within(self, seconds):
        due = self.world.agenda.now + seconds
        if self._alarm is None or due < self._alarm:
            self._alarm = due
            self.scope.later(seconds, self._on_alarm, due)

    def _on_alarm(self, due):
        if due == self._alarm:
            self._alarm = None
            self._step()

    def _step(self):
        machine, world = self.machine, self.world
        batch, self._inbox = self._inbox, []
        if (disk := self.disk_state()) != self.node.context.disk:
            batch.insert(0, events.Disk(disk))
        step = self.node.handle(batch, machine.clock(), machine.wall())
        self.backlog.add(step)
        if step.records:
            world.tell("decided", machine, step.records)
        trapped = machine.traps and step.rows and world.random.random() < 0.3
        point = machine.traps[0].point if trapped else None
        if point == "before the commit":
            return self._spring_trap()
        committed = self._commit()
        if point == "after the commit":
            return self._spring_trap()
        effects = self.backlog.committed() if committed else self.backlog.refused()
        if point:
            # The real effects only enqueue, so any of them may be the ones that happen.
            effects = [effect for effect in effects if world.random.random() < 0.6]
        for effect in effects:
            self._perform(effect, hurried=bool(point))
        if point:
            return self._spring_trap()
        if not committed:
            for event in batch:
                if isinstance(event, events.Called):
                    self._respond(event.nonce, None)
        if not self.ready and machine.epoch:
            self._survey()
        # A microsecond late, or rounding could leave the alarm not quite due.
        return self._step_within(max(0.0, self.node.next_due() - machine.clock()) + 1e-6)

    def _spring_trap(self):
        machine, trap = self.machine, self.machine.traps.pop(0)
        self.world.tell("fault", f"crash {trap.point}", [machine])
        (machine.power_off if trap.power_cut else machine.crash)()
        trap.sprung.set()

    def _commit(self):
        backlog, machine, now = self.backlog, self.machine, self.world.agenda.now
        if self._life_saved and not (backlog.records or backlog.rows):
            return True
        if self._recommit_at is not None and now < self._recommit_at:
            return False
        if machine.disk.room == "full":
            self.world.tally["path: commit refused"] += 1
            self._recommit_at = now + RECOMMIT_SECONDS
            return False
        machine.disk.commit(backlog.records, backlog.rows.values())
        machine.epoch, machine.restored = self.member.epoch, False
        self._life_saved, self._recommit_at = True, None
        if backlog.records:
            self.world.tell("committed", machine, backlog.records)
        for record in backlog.records:
            if record.kind == "settle":
                self.world.ring(record.task)
        return True

    def _respond(self, nonce, response):
        for flag in self._callers.pop(nonce, ()):
            flag.set(response)

    def _perform(self, effect, hurried):
        match effect:
            case events.Transmit():
                self.world.network.send(self, effect.peer, effect.traffic)
            case events.Respond():
                self._respond(effect.nonce, effect)
            case events.Start():
                attempt = attempt_id(effect.definition.id, effect.number)
                self.jobs[attempt] = Job(effect)
                if effect.unsynced_in and not effect.recovered:
                    self._join_convoy(attempt, effect)
                elif hurried and not effect.recovered:
                    self._conduct(attempt)
                else:
                    self.scope.later(self.world.random.uniform(0, 0.03), self._conduct, attempt)
            case events.Signal(attempt):
                if job := self.jobs.get(attempt):
                    job.stop = True
                    self.world.tell("signalled", job.start)
                    if worker := self.machine.workers.get(attempt):
                        worker.stop()
                    if job.convoy:
                        job.convoy.close()
            case events.Retire(attempt) if not hurried:
                del self.jobs[attempt]
                self.machine.workers.pop(attempt, None)
            case events.Follow():
                self.following[effect.task, effect.number] = effect
                if effect.outcome:
                    self.scope.spawn(self._collect(effect))
            case events.Unfollow():
                self.following.pop((effect.task, effect.number), None)

    # The runner and the mirror

    def _survey(self):
        self.ready = True
        for attempt, worker in list(self.machine.workers.items()):
            if attempt not in self.jobs:
                del self.machine.workers[attempt]
                worker.dismiss()
            elif self.jobs[attempt].start.unsynced_in and not worker.outcome:
                self.post(events.Lingering(attempt))

    def _join_convoy(self, attempt, start):
        ahead = self.jobs.get(start.after)
        convoy = (ahead and ahead.convoy) if start.after else Convoy(self)
        self.jobs[attempt].convoy = convoy
        if convoy:
            convoy.join(start)
        else:
            self.give_back(attempt)

    def give_back(self, attempt):
        self.world.tally["path: returned from a convoy"] += 1
        del self.jobs[attempt]
        self.post(events.Returned(attempt))

    def _conduct(self, attempt):
        job, workers = self.jobs.get(attempt), self.machine.workers
        if job is None:
            return
        if job.start.recovered and attempt in workers:
            self.world.tally["path: worker adopted"] += 1
            self.hear(workers[attempt])
        elif job.start.unsynced_in == self.boot:
            self.give_back(attempt)
        elif job.start.unsynced_in:
            self.world.tell("written_off", job.start)
            self.world.tally["path: convoy lost to a power cut"] += 1
            self.post(events.Exited(attempt, Outcome(State.LOST, reason="its node went down")))
        elif job.stop:
            self.post(events.Exited(attempt, Outcome(State.CANCELLED)))
        else:
            workers[attempt] = Worker(self.machine, job.start)

    def hear(self, worker):
        job = self.jobs.get(worker.attempt)
        if job is None or job.exited or worker.dismissed:
            return
        if worker.outcome:
            job.exited = True
            if job.convoy:
                job.convoy.on_end(worker)
            self.post(events.Exited(worker.attempt, worker.outcome, seconds=worker.seconds))
        elif worker.overdue and not job.overdue:
            job.overdue = True
            self.post(events.Overdue(worker.attempt, worker.overdue))

    def _collect(self, follow):
        yield self.world.random.choice((0.01, 0.5))
        while self.following.get((follow.task, follow.number)) is follow:
            if self.world.network.connects(self.machine, self.world.machines[follow.node]):
                self.world.tally["path: output collected"] += 1
                self.post(events.Collected(follow.task, follow.number))
                return
            yield 0.5
