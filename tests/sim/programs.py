"""The workload: small made-up scripts, and the people who start and cancel them.

To cover a new feature, add an action or an option here, a method to `Client`, and a judge.
"""

from dataclasses import dataclass, field

from byway.protocol.tasks import Spec
from sim.clients import Client

SUBMITTING_SECONDS = 6.0
LONG_SECONDS = 20.0  # Outlasts the faults, so that it shows if nobody stops it.


@dataclass
class Work:
    seconds: float

    def run(self, client):
        yield self.seconds


@dataclass
class Step:
    key: str
    seconds: float

    def run(self, client):
        yield from client.step(self.key, self.seconds)


@dataclass
class Sleep:
    seconds: float

    def run(self, client):
        yield from client.sleep(self.seconds)


@dataclass
class Fork:
    """`delegate … &` for each child, in an order that differs each time, and perhaps `wait`."""

    children: list
    wait: bool = True

    def run(self, client):
        random = client.world.random
        jobs = [
            client.scope.spawn(client.delegate(child), after=random.uniform(0, 0.02))
            for child in self.children
        ]
        if self.wait:
            while jobs:
                yield jobs.pop()
        else:
            yield 0.05


@dataclass(eq=False, repr=False)
class Program:
    spec: Spec
    actions: list = field(default_factory=list)
    trap: list = field(default_factory=list)  # What it does on TERM.
    ignores_term: bool = False
    failures: int = 0  # So many attempts exit with an error.
    verbose: bool = False  # Its output is a blob.
    copies: int = 1  # How many tasks one parent should get by asking for it.

    def __repr__(self):
        return self.spec.argv[0].decode()

    def run(self, client):
        for action in self.actions:
            yield from action.run(client)
        return int(client.worker.number <= self.failures)

    def on_term(self, client):
        for action in self.trap:
            yield from action.run(client)
        return 143


class Author:
    """Writes a seed's programs. Each seed leaves some features out, so that others go deep."""

    FEATURES = (
        *("retries", "failures", "timeout", "deadline", "start_within", "max_depth", "max_tasks"),
        *("slots", "on", "where", "key", "detach", "background", "steps", "sleeps", "undo"),
        *("ignores_term", "verbose", "long", "owner", "cancel", "interrupt"),
    )

    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self._features = {name for name in self.FEATURES if random.random() < 0.6}
        self._machines = list(world.machines.values())

    def uses(self, feature, chance):
        return feature in self._features and self._random.random() < chance

    def root(self):
        shapes = (
            *[self._tree] * 3,
            *[self._workflow] * 2,
            self._chain,
            self._recursion,
            self._crowd,
        )
        return self._random.choice(shapes)(self._random.randint(1, 3))

    def _options(self):
        choice, uses = self._random.choice, self.uses
        options = {"grace": choice((0.5, 2.0)), "lost_after": choice((0.5, 2.0, 4.0, None))}
        if uses("retries", 0.5):
            options["retries"] = choice((1, 2))
            options["retry_on"] = choice(("any", "any", "lost", "failure"))
        for name, chance, values in (
            ("timeout", 0.15, (0.1, 1.0, 4.0)),
            ("deadline", 0.15, (0.1, 1.0, 5.0)),
            ("start_within", 0.15, (0.0, 0.5, 3.0)),
            ("max_depth", 0.15, (1, 2, 3)),
            ("max_tasks", 0.25, (1, 3, 5)),
            ("slots", 0.2, (2, 2, 3)),
            ("on", 0.3, [machine.name for machine in self._machines]),
            ("where", 0.1, ({"gpu": "yes"},)),
            ("key", 0.25, (f"key{len(self._world.programs)}",)),
            ("detach", 0.25, (True,)),
        ):
            if uses(name, chance):
                options[name] = choice(values)
        return options

    def _work(self):
        short = self._random.choice((0.01, 0.1, 0.5, 1.0, 3.0))
        return Work(LONG_SECONDS if self.uses("long", 0.08) else short)

    def _tree(self, height):
        random, uses = self._random, self.uses
        program = self._world.program([self._work()], **self._options())
        for _ in range(random.randint(1, 2) if height > 1 else height):
            program.actions.append(self._fork(height))
        if uses("steps", 0.3):
            program.actions.append(Step("step", random.choice((0.01, 1.0))))
        if uses("sleeps", 0.2):
            program.actions += [Sleep(random.choice((0.5, 2.0)))] * random.randint(1, 2)
        random.shuffle(program.actions)
        if uses("undo", 0.3):
            undo = self._world.program([self._work()], undoes="something", grace=0.5)
            if random.random() < 0.3:
                undo.actions.append(Fork([self._tree(0)]))
            program.trap = [Fork([undo, *([self._tree(0)] if random.random() < 0.3 else [])])]
        program.ignores_term = uses("ignores_term", 0.2)
        program.failures = random.randint(1, 2) if uses("failures", 0.35) else 0
        program.verbose = uses("verbose", 0.3)
        return program

    def _fork(self, height):
        random = self._random
        children = [self._tree(random.randrange(height)) for _ in range(random.randint(1, 2))]
        first = children[0]
        if random.random() < 0.3:
            children.append(first)
            first.copies = 1 if first.spec.key else 2
        if first.spec.key and random.random() < 0.2:
            children.append(self._world.program([self._work()], key=first.spec.key))
        return Fork(children, wait=not self.uses("background", 0.25))

    def _workflow(self, size):
        """It is likely to run again, and then has much to replay."""
        program = self._tree(max(2, size))
        program.actions[:0] = [Step("first", 0.1), Sleep(0.5)][: size - 1]
        program.spec.retries, program.spec.retry_on, program.spec.lost_after = 2, "any", 1.0
        program.failures = self._random.randint(0, 2)
        return program

    def _chain(self, size):
        """From host to host, down to a leaf that will have to be stopped."""
        random = self._random
        program = self._world.program([Work(LONG_SECONDS + 10)], **self._options())
        for _ in range(size):
            actions = [Fork([program], wait=random.random() < 0.4), Work(random.choice((0.5, 2.0)))]
            options = self._options() | {"on": random.choice(self._machines).name}
            program = self._world.program(actions, **options)
        return program

    def _recursion(self, size):
        """It always delegates more of itself, so only a limit ends it."""
        options = self._options() | {"key": "", "max_depth": None, "max_tasks": None}
        program = self._world.program([Work(0.05)], **options)
        if self._random.random() < 0.5:
            program.copies, program.spec.max_tasks = size, 3 * size
        else:
            program.copies, program.spec.max_depth = (2, 3) if size > 1 else (1, 5)
        program.actions.append(Fork([program] * program.copies))
        return program

    def _crowd(self, size):
        """More waiting parents than a lane holds."""
        leaf = self._world.program([Work(0.3)], on=self._random.choice(self._machines).name)
        parent = self._world.program([Fork([leaf])], retries=self._random.randint(0, 1))
        parent.copies = 2 + 2 * size
        return self._world.program([Fork([parent] * parent.copies)], **self._options())


def people(world):
    """Yields (when, machine, script) for all that is done from outside any task."""
    author, random, machines = Author(world), world.random, list(world.machines.values())

    def someone(script, *arguments, latest=SUBMITTING_SECONDS):
        return random.uniform(0.6, latest), random.choice(machines), script, arguments

    for _ in range(random.randint(1, 3)):
        program = author.root()
        owner = random.choice(machines).name if author.uses("owner", 0.5) else ""
        if author.uses("interrupt", 0.2):
            yield someone(_interrupt, program, owner, random.choice((0.0, 0.003, 0.5, 2.0)))
            continue
        for _ in range(2 if program.spec.key else 1):
            yield someone(Client.delegate, program, owner)
        if author.uses("cancel", 0.7):
            yield someone(_cancel_something, latest=2 * SUBMITTING_SECONDS)


def _interrupt(client, program, owner, seconds):
    """Ctrl-C, perhaps before the request has been answered or has even arrived."""
    nonce, foreground = client.world.new_id(), client.scope.inner()
    client.world.tell("interruptible", nonce, program)
    foreground.spawn(client.delegate(program, owner, nonce), after=0.001)
    yield seconds
    client.scope.later(0.002, foreground.close)
    yield from client.cancel(nonce=nonce)


def _cancel_something(client):
    tasks = list(client.world.facts.tasks.values())
    if tasks := [task for task in tasks if not task.outcome] or tasks:
        yield from client.cancel(client.world.random.choice(tasks).match)
